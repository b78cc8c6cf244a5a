//! Memory: which pages become samples, what is kept of them until they are freed, and kills for want of it.

use bytemuck::{Pod, Zeroable};

use crate::wait::{Budget, Lottery};
use crate::{Header, Task};

/// At most one sample is taken in 2 to the power of this many bytes.
pub const LEAST_INTERVAL_BITS: u32 = 18;

/// Chooses among the pages that one CPU allocates, as among a thread's waits.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PageSampler {
    pub lottery: Lottery,
    pub budget: Budget,
    /// How often the interval has been doubled, as of the last page that was chosen.
    pub doublings: u64,
}

/// What is kept for a sampled page, by the address of its `struct page`.
///
/// A block of several pages may be split before it is freed. So it has a second entry, for one of
/// its pages chosen at random, and the first of the two that is freed at its own size ends both.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct SampledPage {
    pub id: u64,
    pub order: u64,
    /// The key of the other entry, or 0.
    pub partner: u64,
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
    /// A [`FreedRecord`] has it too. It is 0 if the page is not followed.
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
