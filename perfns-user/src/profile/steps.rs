//! Sums by step of time. The steps grow with the time that they span, so that memory does not.

use std::hash::Hash;
use std::ops::Range;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::Cover;
use crate::sys::clock::{MILLISECOND, SECOND};
use crate::sys::time_text;

const MAX_FIXED_STEPS: u64 = 100_000;

/// In milliseconds. Each divides the next, so that sums can be joined.
const LENGTHS: [i64; 10] = [10, 50, 100, 500, 1000, 10_000, 60_000, 300_000, 1_800_000, 3_600_000];

pub struct Steps<K> {
    /// In nanoseconds.
    length: i64,
    /// `None` if the length was chosen.
    max_steps: Option<u64>,
    /// Makes steps begin at round local times. It is that of the first time, whatever follows.
    zone_offset: i64,
    span: Option<Range<i64>>,
    /// By the step's number.
    pub sums: FxHashMap<(i64, K), u64>,
}

impl<K: Copy + Eq + Hash> Steps<K> {
    pub fn at_most(max_steps: u64) -> Self {
        Self { max_steps: Some(max_steps), ..Self::of_length(LENGTHS[0] * MILLISECOND as i64) }
    }

    pub fn of_length(length: i64) -> Self {
        Self { length, max_steps: None, zone_offset: 0, span: None, sums: FxHashMap::default() }
    }

    pub fn length(&self) -> i64 {
        self.length
    }

    /// Of all steps from the first to the last.
    pub fn numbers(&self) -> Range<i64> {
        self.span
            .as_ref()
            .map_or(0..0, |span| self.number(span.start)..self.number(span.end - 1) + 1)
    }

    pub fn start_of(&self, number: i64) -> i64 {
        number.saturating_mul(self.length).saturating_sub(self.zone_offset)
    }

    pub fn time_of(&self, number: i64) -> Range<i64> {
        self.start_of(number)..self.start_of(number + 1)
    }

    /// Leaves out the steps in which nothing was recorded, as a wait can reach into them.
    pub fn fit_to(&mut self, cover: &Cover) -> Result<()> {
        let Some(span) = cover.span() else { return Ok(()) };
        self.extend_to(span.clone())?;
        let mut sums = std::mem::take(&mut self.sums);
        sums.retain(|&(number, _), _| cover.overlaps(&self.time_of(number)));
        (self.sums, self.span) = (sums, Some(span));
        Ok(())
    }

    pub fn add(&mut self, time: i64, key: K, amount: u64) -> Result<()> {
        if !self.span.as_ref().is_some_and(|span| span.contains(&time)) {
            self.extend_to(time..time.saturating_add(1))?;
        }
        let sum = self.sums.entry((self.number(time), key)).or_default();
        *sum = sum.saturating_add(amount);
        Ok(())
    }

    /// Shares `amount` out among the steps of `stretch`, which must not be empty.
    pub fn spread(&mut self, stretch: Range<i64>, key: K, mut amount: u64) -> Result<()> {
        let Range { mut start, end } = stretch;
        if end.abs_diff(start) > 1 {
            self.extend_to(start..end)?;
            for number in self.number(start) + 1..=self.number(end - 1) {
                let next = self.start_of(number).clamp(start, end - 1);
                let part = u128::from(amount) * u128::from(next.abs_diff(start))
                    / u128::from(end.abs_diff(start));
                self.add(start, key, part as u64)?;
                (start, amount) = (next, amount - part as u64);
            }
        }
        self.add(start, key, amount)
    }

    pub fn extend_to(&mut self, more: Range<i64>) -> Result<()> {
        let known = self.span.take().unwrap_or_else(|| {
            self.zone_offset =
                i64::from(time_text::local(more.start).offset().seconds()) * SECOND as i64;
            more.clone()
        });
        let span = self.span.insert(known.start.min(more.start)..known.end.max(more.end));
        let duration = span.end.abs_diff(span.start);
        while self.max_steps.is_some_and(|most| duration / self.length as u64 > most) {
            self.lengthen();
        }
        ensure!(
            duration / self.length as u64 <= MAX_FIXED_STEPS,
            "that is over {MAX_FIXED_STEPS} steps: give a longer step, or a shorter time"
        );
        Ok(())
    }

    pub fn lengthen(&mut self) {
        let longer = LENGTHS
            .iter()
            .map(|length| length * MILLISECOND as i64)
            .find(|&longer| longer > self.length);
        *self = self.joined(longer.map_or(2, |longer| longer / self.length));
    }

    /// With `factor` steps made one.
    pub fn joined(&self, factor: i64) -> Self {
        self.regrouped(factor, |key| key)
    }

    pub fn regrouped<N: Eq + Hash>(&self, factor: i64, new_key: impl Fn(K) -> N) -> Steps<N> {
        let mut sums = FxHashMap::<_, u64>::default();
        for (&(number, key), &amount) in &self.sums {
            let sum = sums.entry((number.div_euclid(factor), new_key(key))).or_default();
            *sum = sum.saturating_add(amount);
        }
        let Self { length, max_steps, zone_offset, .. } = *self;
        Steps {
            length: length.saturating_mul(factor),
            max_steps,
            zone_offset,
            span: self.span.clone(),
            sums,
        }
    }

    pub fn number(&self, time: i64) -> i64 {
        time.saturating_add(self.zone_offset).div_euclid(self.length)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn steps_grow_and_lose_nothing() {
        let mut steps = Steps::at_most(100);
        (0..3000).for_each(|second| steps.add(second * SECOND as i64, (), 1).unwrap());
        assert_eq!((steps.length(), steps.numbers().count()), (60 * SECOND as i64, 50));
        assert!(steps.sums.values().all(|&sum| sum == 60));
        [i64::MIN, i64::MAX].into_iter().for_each(|time| steps.add(time, (), 1).unwrap());
        assert_eq!(steps.sums.values().sum::<u64>(), 3002);
    }

    #[test]
    fn a_stretch_is_shared_out_among_its_steps() {
        let (mut steps, second) = (Steps::of_length(SECOND as i64), SECOND as i64);
        steps.spread(second / 2..3 * second, (), 1001).unwrap();
        assert_eq!(
            Vec::from_iter(steps.numbers().map(|it| steps.sums[&(it, ())])),
            [200, 400, 401]
        );
    }

    #[test]
    fn too_many_of_a_chosen_length_are_refused() {
        assert!(Steps::<()>::of_length(1000).extend_to(0..SECOND as i64).is_err());
    }
}
