//! Time that a thread spends off the CPU.

use clap::ValueEnum;
use perfns_common::unwind::Cursor;
use perfns_common::wait::{Lengths, WaitHead};

use super::{Address, Addresses, Identity, Ids, RawSample};
use crate::sys::clock::Time;

/// In the order of [`Lengths`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum)]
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

/// A wait as a whole, or as far as it has gone.
#[derive(Clone, Debug, PartialEq)]
pub struct Wait {
    /// When it began, which tells it from the thread's others.
    pub since: Time,
    pub lengths: Lengths,
    /// Its thread and its stack.
    pub sample: RawSample,
}

impl Wait {
    /// Reads a `WaitRecord` off the start of `bytes`. Its frames take the place of any of the kernel's
    /// that `sample` has.
    pub fn read(bytes: &mut &[u8], mut sample: RawSample) -> Option<Self> {
        let head: WaitHead =
            bytemuck::pod_read_unaligned(bytes.split_off(..size_of::<WaitHead>())?);
        let (words, _) = bytes.split_off(..8 * head.kernel_len as usize)?.as_chunks();
        let mut frames: Addresses =
            words.iter().map(|word| Address(u64::from_le_bytes(*word))).collect();
        frames.extend_from_slice(&sample.frames[sample.user_frames()]);
        (sample.kernel_frames, sample.in_kernel) = (words.len(), !words.is_empty());
        if frames.is_empty() {
            frames.push(Address(0));
        }
        sample.frames = frames;
        Some(Self { since: head.since, lengths: head.lengths, sample })
    }

    /// One for each reason that has time beyond what has been `counted`.
    pub fn samples(&self, event: usize, counted: Lengths) -> impl Iterator<Item = RawSample> {
        WaitReason::ALL.into_iter().filter_map(move |reason| {
            let period = self.lengths[reason as usize].saturating_sub(counted[reason as usize]);
            (period > 0).then(|| RawSample {
                event,
                period,
                wait: Some(reason),
                ..self.sample.clone()
            })
        })
    }
}

/// A wait that goes on, with what it takes to read its thread's stack from outside.
pub struct ListedWait {
    /// Its sample has no user frames yet.
    pub wait: Wait,
    pub identity: Identity,
    /// At the innermost user frame.
    pub cursor: Cursor,
    pub thread_pointer: u64,
    /// Where the main thread's stack began.
    pub stack_start: u64,
}

impl ListedWait {
    pub fn ids(&self) -> Ids {
        self.wait.sample.ids
    }
}
