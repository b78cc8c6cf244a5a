//! Working memory that is too large for the stack, or that the verifier would trace there.

use bytemuck::{Pod, Zeroable};
use perfns_common::memory::MemoryHead;
use perfns_common::runtime::Walk;
use perfns_common::unwind::{ChainRecord, PageRecord, ResumeRecord, Rule};
use perfns_common::wait::{Budget, WaitRecord, WaitingThread};
use perfns_common::{FileIntroduction, FileVersion, MappingRecord};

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

pub const REGION_SLOTS: usize = 512;
pub const PAGE_SLOTS: usize = 128;
pub const WINDOW_WORDS: usize = 128;

/// An executable mapping.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Region {
    /// The version of the address space that has it.
    pub space: u64,
    pub start: u64,
    pub len: u64,
    /// Its key in the store of rules.
    pub code: u64,
    /// Where offset 0 of the code would be. For anonymous code, which has only that offset, `u64::MAX`.
    pub bias: u64,
}

/// The stretch of the user's stack that was read last.
#[repr(C)]
pub struct Window {
    pub start: u64,
    pub words: [u64; WINDOW_WORDS],
}

/// Finds the mapping that an address is in.
#[repr(C)]
pub struct RegionFinder {
    pub mm: Address,
    pub space: u64,
    pub anonymous_code: u64,
    pub found: Region,
    pub tree: Cursor,
    pub file: FileVersion,
}

/// The state of one sample's way down its stack.
#[repr(C)]
pub struct Unwinding {
    pub regions: RegionFinder,
    pub rule: Rule,
    pub resume: ResumeRecord,
    pub window: Window,
    /// How far up the stack perf would copy.
    pub end_of_fallback: u64,
    pub copy_end: u64,
    /// The page at which the copy jumps to the stack's outer end, or 0.
    pub skip_from: u64,
    pub page: PageRecord,
    /// A hash of the page that was sent last for each slot.
    pub sent_pages: [u64; PAGE_SLOTS],
    pub chain: ChainRecord,
}

/// What one sample takes from the program that unwinds it to the runtimes' walkers, and back.
#[repr(C)]
pub struct Handover {
    /// One of [`stage`].
    pub stage: u32,
    /// Nonzero if a walker has just handed the sample back.
    pub has_returned: u32,
    /// A bit for each walker of frames in the heap that has yet to run.
    pub pending: u32,
    /// How many walkers have sent frames, and how many of those were in the heap.
    pub walks: u32,
    pub heap_walks: u32,
    /// How many spans the unwinder has stepped over.
    pub spans_passed: u32,
    pub walk: Walk,
}

pub mod stage {
    /// The walkers of frames in the heap run, before the native stack is looked at.
    pub const IN_HEAP: u32 = 0;
    /// The process has no runtime that keeps frames on the stack.
    pub const NO_SPANS: u32 = 1;
    /// The unwinder is on its way to the first span.
    pub const BEFORE_SPANS: u32 = 2;
    /// That runtime's walker has run.
    pub const AMONG_SPANS: u32 = 3;
}

/// The records of one sample that have yet to be written.
#[repr(C)]
pub struct Batch {
    /// How many bytes are in use. The first four are kept for the batch's kind.
    pub len: u32,
    /// Nonzero if a record of this sample did not fit the ring.
    pub has_failed: u32,
    pub bytes: [u8; 2 * BATCH_BYTES + 8],
}

/// A batch is written once it has this many bytes, and a longer record is written by itself.
pub const BATCH_BYTES: usize = 4096;

/// A wait that has just ended on this CPU and is to be a sample.
#[repr(C)]
pub struct Resumption {
    /// One of [`resumption_stage`].
    pub stage: u64,
    /// A hash of where the thread is in its own code.
    pub place: u64,
    /// When our programs began and ended their work on the last such wait.
    pub work_began_at: u64,
    pub work_ended_at: u64,
    pub budget: Budget,
    pub wait: WaitRecord,
    /// If its kind is not 0, this is being unwound in place of a wait.
    pub memory: MemoryHead,
    pub request: MemoryRequest,
}

/// A sample of memory that the next interrupt is to unwind. Its hook runs with interrupts on, and so
/// cannot use the wait's fields.
#[repr(C)]
pub struct MemoryRequest {
    /// The kernel's id of the thread, or 0 if there is no request. It is written last.
    pub tid: u64,
    pub place: u64,
    pub head: MemoryHead,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct AllocatorCall {
    pub function_start: u64,
    pub function_len: u64,
    pub sp: u64,
    pub return_address: u64,
    pub first_argument: u64,
    /// If it is a sample that awaits the function's return, what it stands for. Otherwise 0.
    pub bytes: u64,
    pub sampled_at: u64,
}

pub mod resumption_stage {
    pub const NONE: u64 = 0;
    /// The CPU is about to interrupt the thread.
    pub const DUE: u64 = 1;
    /// It has the sample program's working memory.
    pub const UNWINDING: u64 = 2;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ListedWait {
    pub thread: WaitingThread,
    pub wait: WaitRecord,
}
