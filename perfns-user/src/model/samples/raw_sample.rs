//! A sample as the kernel gives it, before its stack is finished.

use std::ops::Range;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::model::{Address, CgroupId, Ids, RuntimeFrames, SampledWalks, UserStack};
use crate::sys::Pid;
use crate::sys::clock::Time;

/// Without frame pointers, or without call graphs, most stacks are this short.
pub const SHORT_STACK: usize = 4;

pub type Addresses = SmallVec<[Address; SHORT_STACK]>;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RawSample {
    pub ids: Ids,
    pub cpu: u32,
    /// An index into the recording's events.
    pub event: usize,
    /// The id of the perf event that took the sample. 0 for a shared one, and for a wait.
    pub perf_event: u64,
    /// For a wait that goes on, when it began, if its stack is to be kept for its later parts.
    pub keeps_stack_for: Option<Time>,
    pub period: u64,
    pub wait: Option<WaitReason>,
    /// For a wait, when the time that its period counts began. 0 for a short one that stands for others.
    pub wait_began_at: Time,
    pub waking: Option<Waking>,
    /// For a sample of memory whose end is followed, what tells it from others. Otherwise 0.
    pub memory_id: u64,
    /// For a runtime's new object, where that describes its type.
    pub object_type: Option<Address>,
    pub cgroup: CgroupId,
    pub in_kernel: bool,
    /// Leaf first. The first `kernel_frames` of them are the kernel's.
    pub frames: Addresses,
    pub kernel_frames: usize,
    pub runtime_frames: Option<RuntimeFrames>,
    /// The unwinder reached the thread's first function.
    pub unwound_fully: bool,
    /// What the unwinder has yet to turn into frames.
    pub user_stack: Option<Box<UserStack>>,
    /// What has yet to become `runtime_frames`.
    pub walks: Option<Box<SampledWalks>>,
}

impl RawSample {
    pub fn user_frames(&self) -> Range<usize> {
        self.kernel_frames..self.frames.len()
    }
}

/// A sample's part in the end of a sleep.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Waking {
    /// Its thread is waking this one.
    Wakes(Pid),
    /// It is a sleep, which the last sample that wakes its thread has ended.
    WasWoken,
}

/// In the order of [`Lengths`].
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum, Serialize, Deserialize,
)]
pub enum WaitReason {
    /// Asleep until something happens: a lock, a timer, a socket or a pipe
    Sleep,
    /// In an uninterruptible sleep, which is mostly for a disk
    Io,
    /// Ready to run, while others had the CPU
    Runqueue,
    /// Ready to run, while a cgroup's CPU quota was used up
    Throttled,
}

impl WaitReason {
    pub const ALL: [Self; 4] = [Self::Sleep, Self::Io, Self::Runqueue, Self::Throttled];

    pub fn name(self) -> &'static str {
        ["sleep", "io", "runqueue", "throttled"][self as usize]
    }
}
