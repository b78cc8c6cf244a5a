//! When one process is looked at, and how much time each look stands for.
//!
//! Time is cut into slots, and each has one look at a random point. A slot's length is fixed before
//! its point is drawn, so totals are unbiased, also for a program with a rhythm or a short life.

use std::ops::Range;

use crate::sys::clock::Time;

pub struct LookSchedule {
    slot: Range<Time>,
    look_at: Time,
}

impl LookSchedule {
    /// The first look is due at once, and stands for the time since `start`.
    pub fn since(start: Time) -> Self {
        Self { slot: start..start, look_at: start }
    }

    pub fn due_at(&self) -> Time {
        self.look_at
    }

    /// Takes the look that is due, and returns the time that it stands for. A look that comes after
    /// its slot stands for the time up to `now` too.
    pub fn take(&mut self, now: Time) -> Time {
        (self.slot.end, self.look_at) = (self.slot.end.max(now), Time::MAX);
        self.slot.end - self.slot.start
    }

    /// Comes after each [`Self::take`].
    pub fn plan_next(&mut self, length: Time) {
        self.slot = self.slot.end..self.slot.end.saturating_add(length);
        self.look_at = self.slot.start.saturating_add(fastrand::u64(..length.max(1)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_state_that_recurs_with_the_slots_own_rhythm_gets_its_true_share() {
        fastrand::seed(1);
        let (mut schedule, mut in_state, mut total) = (LookSchedule::since(0), 0, 0);
        for _ in 0..10_000 {
            let now = schedule.due_at();
            let time = schedule.take(now);
            let is_in_state = now % 1000 < 100;
            (in_state, total) = (in_state + u64::from(is_in_state) * time, total + time);
            // A look that finds much is dear, and makes the next slot longer.
            schedule.plan_next(if is_in_state { 3000 } else { 1000 });
        }
        assert!((90..110).contains(&(1000 * in_state / total)), "{in_state} of {total}");
    }

    #[test]
    fn late_looks_leave_no_time_out_and_count_none_twice() {
        let mut schedule = LookSchedule::since(100);
        assert_eq!(schedule.take(150), 50);
        schedule.plan_next(10);
        assert_eq!(schedule.take(500), 350);
        schedule.plan_next(10);
        assert_eq!(schedule.take(schedule.due_at()), 10);
    }
}
