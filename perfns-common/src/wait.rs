//! Time off the CPU: what is kept of a thread's wait, which waits become samples, and their records.
//!
//! A wait lasts from the switch away from a thread to the switch back. It has a length for each reason.

use bytemuck::{Pod, Zeroable};

use crate::Task;

/// The places in [`Lengths`].
pub mod reason {
    pub const SLEEP: usize = 0;
    pub const IO: usize = 1;
    pub const RUNQUEUE: usize = 2;
    pub const THROTTLED: usize = 3;
}

/// Nanoseconds, by reason.
pub type Lengths = [u64; 4];

/// The kernel's own default limit.
pub const MAX_KERNEL_FRAMES: usize = 127;
/// The interval doubles with each 2 to the power of this many samples that a CPU is ahead. With
/// fewer, the samples that a crowd of threads still owes at the old interval make it overshoot.
const BURST_BITS: u32 = 8;
const MAX_DOUBLINGS: u64 = 16;

/// A thread's part of the thread map. The scheduler's hooks write it under the run queue's lock.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Waiting {
    /// When it left its CPU, which tells this wait from its others. Or one of the constants below.
    pub since: u64,
    /// When it could run again, or 0.
    pub woken_at: u64,
    /// Nonzero if it is, or was, in an uninterruptible sleep.
    pub is_in_io: u32,
    /// Nonzero if a listing found it off its CPU, which may have been just as it came back.
    pub is_inferred: u32,
    /// The `cfs_rq` that a quota may hold it back in, or 0.
    pub queue: u64,
    /// That queue's total of throttled time at `woken_at`.
    pub throttled_before: u64,
    /// The `since` of the last wait that the recorder has listed. It counts on hearing of its end.
    pub listed: u64,
    /// By reason.
    pub lotteries: [Lottery; 4],
}

impl Waiting {
    pub const NOT_WATCHED: u64 = 0;
    pub const RUNNING: u64 = 1;

    /// For a thread that is running: whether it came back unseen from a wait that may have been as
    /// long as an interval of 2 to the power of `bits` nanoseconds.
    #[inline(always)]
    pub fn has_missed_an_end(&self, now: u64, bits: u32) -> bool {
        self.since > Self::RUNNING
            && self.is_inferred == 0
            && now.saturating_sub(self.since) >> bits != 0
    }

    /// `throttled` is how long its queue has been so since the wake-up.
    #[inline(always)]
    pub fn lengths(&self, now: u64, throttled: u64) -> Lengths {
        let woken_at = if self.woken_at == 0 { now } else { self.woken_at };
        let (asleep, queued) = (woken_at.saturating_sub(self.since), now.saturating_sub(woken_at));
        let (io, throttled) = (if self.is_in_io == 0 { 0 } else { asleep }, throttled.min(queued));
        [asleep - io, io, queued - throttled, throttled]
    }
}

/// Lays a thread's short waits for one reason end to end, cuts that time into intervals, and takes a
/// sample at a random point in each. An interval's size is fixed before its point is drawn, so sizes
/// may change without biasing the total.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Lottery {
    to_point: u64,
    /// From that point to its interval's end.
    rest: u64,
    interval: u64,
}

impl Lottery {
    /// Whether [`Self::weigh`] would make a sample of a wait that is at least this long.
    #[inline(always)]
    pub fn would_choose(&self, length: u64, bits: u32) -> bool {
        length >> bits != 0 || length > self.to_point
    }

    /// What a wait counts for, with new intervals of 2 to the power of `bits` nanoseconds. A longer
    /// wait counts exactly.
    #[inline(always)]
    pub fn weigh(&mut self, mut length: u64, bits: u32, mut random: impl FnMut() -> u64) -> u64 {
        if length >> bits != 0 {
            return length;
        }
        let mut weight = 0;
        // It is too short to have a third point.
        for _ in 0..2 {
            if length <= self.to_point {
                break;
            }
            (length, weight) = (length - self.to_point, weight + self.interval);
            self.interval = 1 << bits;
            let point = random() & (self.interval - 1);
            (self.to_point, self.rest) = (self.rest + point, self.interval - point);
        }
        self.to_point = self.to_point.saturating_sub(length);
        weight
    }
}

/// Holds one CPU to a sample in each shortest interval, however many threads wait there.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Budget {
    spent_until: u64,
}

impl Budget {
    /// The `bits` for [`Lottery::weigh`].
    #[inline(always)]
    pub fn interval_bits(&self, now: u64, least_bits: u32) -> u32 {
        let doublings = self.spent_until.saturating_sub(now) >> (least_bits + BURST_BITS);
        least_bits + doublings.min(MAX_DOUBLINGS) as u32
    }

    #[inline(always)]
    pub fn spend(&mut self, now: u64, least_bits: u32) {
        self.spent_until = self.spent_until.max(now) + (1 << least_bits);
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct WaitHead {
    pub kind: u32,
    pub kernel_len: u32,
    /// Nonzero if the last chain in the ring is this wait's user stack.
    pub has_chain: u32,
    /// Nonzero if this is no wait, but the thread that ends one. It is then the tid of the thread
    /// that waited, `since` is of that one's wait, and `lengths` begins with the time of its end.
    pub woken: u32,
    pub since: u64,
    pub lengths: Lengths,
}

/// Only the frames that are in use are sent.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct WaitRecord {
    pub head: WaitHead,
    pub kernel_frames: [u64; MAX_KERNEL_FRAMES],
}

/// A thread that has yet to come back. A [`WaitRecord`] follows it.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct WaitingThread {
    pub task: Task,
    pub cpu: u64,
    pub thread_pointer: u64,
    /// Where the main thread's stack began.
    pub stack_start: u64,
    /// For how long at least it has not run, by the scheduler's clock, or 0.
    pub idle_for: u64,
    /// The first words of `pt_regs`.
    pub registers: [u64; 34],
}

#[cfg(test)]
mod tests {
    use super::*;

    const BITS: u32 = 20;

    fn random() -> impl FnMut() -> u64 {
        let mut count = 0;
        move || {
            count += 1;
            crate::mix(crate::mix(1, &count), &count) >> 24
        }
    }

    #[test]
    fn short_waits_add_up_to_within_one_interval_and_long_ones_count_exactly() {
        let (mut lottery, mut random) = (Lottery::zeroed(), random());
        let lengths = (1..5000).map(|index| index * 7919 % 1_000_000);
        let weights = lengths.clone().map(|length| lottery.weigh(length, BITS, &mut random));
        assert!(weights.sum::<u64>().abs_diff(lengths.sum()) < 1 << BITS);
        assert_eq!(lottery.weigh(3_000_001, BITS, random), 3_000_001);
    }

    #[test]
    fn only_a_long_wait_that_surely_began_can_have_missed_its_end() {
        let is_missed = |since, is_inferred, now| {
            Waiting { since, is_inferred, ..Waiting::zeroed() }.has_missed_an_end(now, BITS)
        };
        assert!(is_missed(100, 0, 2 << BITS));
        assert!(!is_missed(100, 0, 1 << BITS) && !is_missed(100, 1, 2 << BITS));
        assert!(!is_missed(Waiting::RUNNING, 0, 2 << BITS));
        assert!(!is_missed(Waiting::NOT_WATCHED, 0, 2 << BITS));
    }

    #[test]
    fn threads_that_wait_once_add_up_to_their_total() {
        let (threads, length, mut random) = (100_000, 50_000, random());
        let weights = (0..threads).map(|_| Lottery::zeroed().weigh(length, BITS, &mut random));
        assert!(weights.sum::<u64>().abs_diff(threads * length) < threads * length / 20);
    }

    #[test]
    fn waits_that_repeat_with_the_interval_each_get_their_share() {
        let (mut lottery, mut random, mut shorter) = (Lottery::zeroed(), random(), 0);
        for _ in 0..10_000 {
            shorter += lottery.weigh(1 << (BITS - 2), BITS, &mut random);
            lottery.weigh(3 << (BITS - 2), BITS, &mut random);
        }
        assert!((2300..2700).contains(&(shorter >> BITS)), "{shorter}");
    }

    #[test]
    fn a_flood_of_waits_keeps_to_the_budget_and_to_its_total() {
        let (mut budget, mut lottery, mut random) = (Budget::zeroed(), Lottery::zeroed(), random());
        let (count, length, seconds) = (1_000_000, 5_000_000, 10);
        let (mut samples, mut weights) = (0, 0);
        for now in (0..count).map(|index| index * seconds * 1000) {
            let weight = lottery.weigh(length, budget.interval_bits(now, BITS), &mut random);
            if weight != 0 {
                budget.spend(now, BITS);
                (samples, weights) = (samples + 1, weights + weight);
            }
        }
        assert!(samples < 1300 * seconds, "{samples}");
        assert!(weights.abs_diff(count * length) < count * length / 1000, "{weights}");
    }
}
