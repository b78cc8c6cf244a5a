//! Time that a thread spends off the CPU.

use perfns_common::unwind::Cursor;
use perfns_common::wait::{Lengths, WaitHead};

use super::raw_sample::WaitReason;
use crate::model::{Address, Addresses, Identity, Ids, RawSample, Waking};
use crate::sys::Pid;
use crate::sys::clock::{SECOND, Time};

/// A wait as a whole, or as far as it has gone. If its sample wakes a thread, it only says which
/// of that one's waits ends.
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
        sample.waking = (head.woken != 0).then_some(Waking::Wakes(Pid(head.woken as i32)));
        Some(Self { since: head.since, lengths: head.lengths, sample })
    }

    /// One for each reason that has time beyond what has been `counted`. The wait had ended by `end`.
    pub fn samples(
        &self,
        event: usize,
        counted: Lengths,
        end: Time,
    ) -> impl Iterator<Item = RawSample> {
        // A sleep comes before the time in the queue, as the reasons do.
        let mut next_at = counted.iter().fold(self.since, |sum, &part| sum.saturating_add(part));
        WaitReason::ALL.into_iter().filter_map(move |reason| {
            let period = self.lengths[reason as usize].saturating_sub(counted[reason as usize]);
            let began_at = next_at.min(end.saturating_sub(period));
            next_at = next_at.saturating_add(period);
            (period > 0).then(|| RawSample {
                event,
                period,
                wait: Some(reason),
                // One that counts for more than it lasted is a moment, like a sample on the CPU.
                wait_began_at: if began_at < self.since { 0 } else { began_at },
                waking: self.sample.waking.filter(|_| reason == WaitReason::Sleep),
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
    /// For how long at least the thread has not run, which may be since before it was watched.
    pub idle_for: Time,
}

impl ListedWait {
    /// Between two listings.
    pub const LONGEST_PAUSE: Time = 60 * SECOND;
    /// A moment of a wait is in the stream this much later at most: it is listed after one pause,
    /// counted within the next, and may await its stack.
    pub const LONGEST_DELAY: Time = 2 * Self::LONGEST_PAUSE + 5 * SECOND;

    pub fn ids(&self) -> Ids {
        self.wait.sample.ids
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_part_of_a_wait_has_its_own_stretch_of_time() {
        let stretches = |lengths, counted, end| {
            let wait = Wait { since: 1000, lengths, sample: RawSample::default() };
            Vec::from_iter(wait.samples(1, counted, end).map(|it| (it.wait_began_at, it.period)))
        };
        assert_eq!(stretches([500, 0, 70, 0], [300, 0, 0, 0], 1570), [(1300, 200), (1500, 70)]);
        assert_eq!(stretches([64, 0, 0, 0], [0; 4], 1010), [(0, 64)]);
    }
}
