//! Memory: which pages and blocks become samples, what is kept of them until they are freed, and kills
//! for want of it.

use bytemuck::{Pod, Zeroable};

use crate::wait::{Budget, Lottery};
use crate::{Header, Task};

/// At most one sample is taken in 2 to the power of this many bytes.
pub const LEAST_INTERVAL_BITS: u32 = 18;

/// The same for an allocator's blocks, of which few may be live among very many.
pub const LEAST_BLOCK_INTERVAL_BITS: u32 = 16;

/// The length of the array that says which keys cannot be followed.
pub const FOLLOWED_COUNTS: u32 = 1 << 16;

/// Chooses among the pages or blocks that one CPU allocates, as among a thread's waits.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MemorySampler {
    pub lottery: Lottery,
    pub budget: Budget,
    /// How often the interval has been doubled, as of the last one that was chosen.
    pub doublings: u64,
}

/// What is kept for a sample until it is freed. A page's key is the address of its `struct page`.
///
/// A run of several pages may be split before it is freed. So it has a second entry, for one of
/// its pages chosen at random, and the first of the two that is freed at its own size ends both.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Followed {
    pub id: u64,
    pub order: u64,
    /// The key of the other entry, or 0.
    pub partner: u64,
    /// For an allocator's block, the kernel's id of its process. For a page, 0.
    pub process: u64,
}

/// What a probed function does. It is the uprobe's cookie.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Probe {
    /// See [`effect`].
    pub effects: u8,
    /// Which argument is the size, counting from 0.
    pub size_argument: u8,
    /// How far into the function the probe is.
    pub skipped: u16,
    pub function_len: u32,
}

pub mod effect {
    /// It frees its first argument.
    pub const FREES: u8 = 1;
    pub const ALLOCATES: u8 = 2;
    /// The argument before the size is a number of items.
    pub const MULTIPLIES: u8 = 4;
    /// It never throws, so that a return probe may fetch the block's address.
    pub const IS_FOLLOWED: u8 = 8;
    /// It puts that address where its first argument points.
    pub const STORES_RESULT: u8 = 16;
    /// It may call another probed function for the same block.
    pub const DELEGATES: u8 = 32;
    /// Its first argument is a runtime's description of the type that it allocates.
    pub const HAS_TYPE: u8 = 64;
}

/// A sample of memory. It comes after its chain.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MemoryHead {
    pub kind: u32,
    /// Nonzero if the last chain in the ring is its user stack.
    pub has_chain: u32,
    /// What it stands for, or 0 if it is of the request that led to a kill.
    pub bytes: u64,
    /// A [`FreedRecord`] has it too. It is 0 if the memory is not followed.
    pub id: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FreedRecord {
    pub header: Header,
    pub id: u64,
    /// Nonzero if a task has freed it as it exited.
    pub is_at_exit: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct KillRecord {
    pub header: Header,
    /// That of the cgroup which was full, or 0 if none was.
    pub limit_bytes: u64,
}

/// What follows a [`KillRecord`].
pub type Victim = Task;
