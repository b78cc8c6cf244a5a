//! Where a file's threads have their labels, and what the walker sends of them.

use bytemuck::{Pod, Zeroable};

/// More labels than this are left out, and longer texts are cut.
pub const MAX_LABELS: u32 = 16;
pub const MAX_TEXT_BYTES: usize = 128;
/// OpenTelemetry asks writers to keep a whole record within 640 bytes.
pub const MAX_ATTRIBUTE_BYTES: usize = 1024;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Layout {
    /// One of [`shape`].
    pub shape: u8,
    /// One of [`access`].
    pub access: u8,
    /// Nonzero if the thread's table of modules is musl's, and not glibc's.
    pub is_musl: u8,
    pub unused: u8,
    /// An offset from the thread pointer, or that of an entry in the GOT from the landmark.
    pub place: i32,
    /// That of `g.labels`, or of the variable among its module's thread-local ones.
    pub offset: u32,
}

/// What the thread-local variable leads to, and so what a `CodeRecord` has.
pub mod shape {
    /// A goroutine, whose labels are a map up to Go 1.23, and then a list. The record has a key and a
    /// value for each, as an address, a length, and the text if the address is 0.
    pub const GO_MAP: u8 = 0;
    pub const GO_LIST: u8 = 1;
    /// OpenTelemetry's thread context. The record has the key of a `KEY_NAMES`, a `ContextHead`, and the attributes.
    pub const THREAD_CONTEXT: u8 = 2;
    /// It is empty, and stands for the names of one process's attributes, which are read later.
    pub const KEY_NAMES: u8 = 3;
}

/// How the thread-local variable is found.
pub mod access {
    pub const AT_FIXED_OFFSET: u8 = 0;
    /// The GOT has its offset, its TLS descriptor, or its module's number.
    pub const BY_OFFSET: u8 = 1;
    pub const BY_DESCRIPTOR: u8 = 2;
    pub const BY_MODULE: u8 = 3;
    /// There is none, and the walker is given a goroutine in place of a thread pointer.
    pub const GIVEN: u8 = 4;
}

/// The start of OpenTelemetry's record.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ContextHead {
    pub trace_id: [u8; 16],
    pub span_id: [u8; 8],
    /// It is 1 unless the record is being changed.
    pub valid: u8,
    pub flags: u8,
    pub attribute_bytes: u16,
}
