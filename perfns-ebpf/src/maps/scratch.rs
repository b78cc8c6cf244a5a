//! Working memory that is too large for the stack, or that the verifier would trace there.

use perfns_common::{FileIntroduction, MappingRecord};

use crate::kernel::Address;
use crate::kernel::maple::Cursor;

/// The state of one sample's part of a walk.
#[repr(C)]
pub struct Scan {
    pub cursor: Cursor,
    /// The mapping that was found before the cursor's.
    pub before: Address,
    /// The walk ends with the mapping that has this address.
    pub until: u64,
    pub mnt_ns_id: u64,
    pub has_ended: u32,
    pub has_skipped: u32,
    pub record: MappingRecord,
}

/// A record, and the part after it that is too large for the stack.
#[repr(C)]
pub struct Long<R, T> {
    pub record: R,
    pub tail: T,
}

pub type Scratch = Long<MappingRecord, FileIntroduction>;
