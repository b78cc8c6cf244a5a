//! What the sample program writes, as raw data, to the perf ring of its CPU.
//!
//! A sample is one `ChainRecord`. If its stack is unfinished, a `ResumeRecord` and the rest of the
//! stack's pages come just before it. Most of a stack stays the same between samples, so both sides
//! remember the page that was sent last for each slot, until the end of the epoch.

use bytemuck::{Pod, Zeroable};

use super::{Cursor, MAX_CHAIN};

pub const STACK_PAGE: usize = 4096;
/// The most that is copied for one sample.
pub const MAX_STACK_COPY: usize = 512 << 10;
/// What perf copies for a sample that the sample program cannot write, as when its ring is full.
pub const FALLBACK_STACK_BYTES: u32 = 1 << 10;

/// Each lasts an eighth of a second.
#[inline(always)]
pub fn epoch_of(nanoseconds: u64) -> u64 {
    nanoseconds >> 27
}

/// The first word of each record.
pub mod stack_kind {
    // A `ChainRecord`.
    pub const WHOLE: u32 = 1;
    pub const CUT: u32 = 2;
    pub const UNFINISHED: u32 = 3;

    pub const RESUME: u32 = 4;
    pub const PAGE: u32 = 5;
    /// A `PageRecord` without its bytes, which are those in its slot.
    pub const SAME_PAGE: u32 = 6;

    // The records of `runtime`.
    pub const RUNTIME_CODE: u32 = 7;
    pub const RUNTIME_FRAMES: u32 = 8;
    pub const POINTERS: u32 = 9;
    pub const SPANS: u32 = 10;

    /// A `WaitRecord`. It is the sample, and comes after its chain.
    pub const WAIT: u32 = 11;

    /// A `PageRecord` with the generated code at the cursor. It has no slot.
    pub const CODE_PAGE: u32 = 12;

    /// Several records, each after its length in four bytes.
    pub const BATCH: u32 = 13;
    /// A `MemoryHead`. It is the sample, and comes after its chain.
    pub const MEMORY: u32 = 14;
    /// The same, for an allocator's block.
    pub const ALLOCATION: u32 = 15;
    /// The same, for a runtime's object. Its id is the address of its type.
    pub const OBJECT: u32 = 16;
}

/// What made the unwinder read a stack.
pub mod taken_by {
    /// The end of a wait, or a request for memory, whose own record follows.
    pub const WAIT: u16 = 0;
    /// A perf event, which writes the sample itself if we do not.
    pub const PERF_EVENT: u16 = 1;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ChainHead {
    pub kind: u32,
    pub len: u32,
    /// The id of the perf event that took the sample.
    pub perf_event: u64,
    pub period: u64,
    /// How many of the last `FramesRecord`s, with the spans and the pointers after them, are this sample's.
    pub walks: u32,
    /// Nonzero if the sample fell due while our programs were recording a wait.
    pub is_of_own_work: u16,
    /// One of [`taken_by`].
    pub taken_by: u16,
}

/// Only the entries that are in use are sent.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ChainRecord {
    pub head: ChainHead,
    pub entries: [u64; MAX_CHAIN],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ResumeRecord {
    pub kind: u64,
    /// The code that had no rule, by its key in the store, and the offset in it. The key is 0 if no
    /// rule would have helped.
    pub code: u64,
    pub offset: u64,
    /// The key of the rule for the generated instructions there, if that is what it lacked, or 0.
    pub instructions: u64,
    pub epoch: u64,
    /// At the chain's last frame.
    pub cursor: Cursor,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PageRecord {
    pub kind: u32,
    pub slot: u32,
    pub address: u64,
    pub words: [u64; STACK_PAGE / 8],
}
