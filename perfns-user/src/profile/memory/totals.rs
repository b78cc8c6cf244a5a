//! One cgroup's memory over time.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::{CgroupInfo, MemoryUsage};
use crate::profile::names;
use crate::sys::clock::SECOND;

/// Past this, every other reading is dropped.
const MAX_READINGS: usize = 4096;
/// The recorder repeats a reading that has not changed sooner than this, so the cgroup has gone.
const HOLDS_FOR: i64 = 40 * SECOND as i64;

// Growth is steady if each of these parts of the time has added at least a share of the mean.
const PARTS: i64 = 6;
const LEAST_SHARE_OF_MEAN: i64 = 4;
const SHORTEST_GROWTH: i64 = 3 * SECOND as i64;
const LEAST_GROWTH: i64 = 8 << 20;

#[derive(Serialize, Deserialize)]
pub struct Totals {
    pub cgroup: Arc<CgroupInfo>,
    /// By nanoseconds since 1970. There is at least one.
    readings: Vec<(i64, MemoryUsage)>,
    /// The reading with the highest total.
    pub peak: MemoryUsage,
    /// Readings that come sooner than this after the last but one replace the last.
    least_gap: i64,
}

pub struct Growth {
    pub bytes_per_second: f64,
    /// At that rate, from the last reading.
    pub seconds_to_limit: Option<f64>,
}

impl Totals {
    pub fn new(cgroup: Arc<CgroupInfo>, time: i64, usage: MemoryUsage) -> Self {
        Self { cgroup, readings: vec![(time, usage)], peak: usage, least_gap: 0 }
    }

    pub fn add(&mut self, time: i64, usage: MemoryUsage) {
        self.peak = std::cmp::max_by_key(self.peak, usage, |usage| usage.total);
        if let [.., (before, _), (last, _)] = self.readings[..]
            && last.saturating_sub(before) < self.least_gap
        {
            self.readings.pop();
        }
        self.readings.push((time.max(self.last().0), usage));
        if self.readings.len() > MAX_READINGS {
            self.readings = self.readings.iter().copied().step_by(2).collect();
            self.least_gap =
                self.last().0.saturating_sub(self.readings[0].0) / self.readings.len() as i64;
        }
    }

    /// `later` is of the same cgroup.
    pub fn append(&mut self, later: Self) {
        self.least_gap = self.least_gap.max(later.least_gap);
        later.readings.into_iter().for_each(|(time, usage)| self.add(time, usage));
        self.peak = std::cmp::max_by_key(self.peak, later.peak, |usage| usage.total);
        self.cgroup = later.cgroup;
    }

    /// Keeps the first reading, the last, and the fullest of each stretch of this length.
    pub fn thin(&mut self, gap: i64) {
        let stretches = self.readings.chunk_by(|a, b| a.0.div_euclid(gap) == b.0.div_euclid(gap));
        let fullest =
            stretches.filter_map(|it| it.iter().copied().max_by_key(|(_, usage)| usage.total));
        let mut kept =
            Vec::from_iter([self.first()].into_iter().chain(fullest).chain([self.last()]));
        kept.dedup();
        if kept.len() < self.readings.len() {
            (self.readings, self.least_gap) = (kept, self.least_gap.max(gap));
        }
    }

    /// For one that was read from a file.
    pub fn is_sound(&self) -> bool {
        !self.readings.is_empty()
    }

    /// Its container's, or else its path.
    pub fn name(&self) -> String {
        let of_container = self.cgroup.container.as_ref().map(|it| names::container(Some(it)));
        of_container.unwrap_or_else(|| self.cgroup.path.to_string())
    }

    pub fn first(&self) -> (i64, MemoryUsage) {
        self.readings[0]
    }

    pub fn last(&self) -> (i64, MemoryUsage) {
        self.readings[self.readings.len() - 1]
    }

    /// Each reading, with the time up to `end` for which it holds.
    pub fn stretches(&self, end: i64) -> impl Iterator<Item = (Range<i64>, MemoryUsage)> {
        let ends = self.readings.iter().skip(1).map(|(time, _)| *time).chain([end]);
        let longest = HOLDS_FOR.saturating_add(self.least_gap.saturating_mul(2));
        let stretch = move |((start, usage), end): (&(i64, MemoryUsage), i64)| {
            (*start..end.clamp(start.saturating_add(1), start.saturating_add(longest)), *usage)
        };
        self.readings.iter().zip(ends).map(stretch)
    }

    /// Of what cannot be dropped. It goes by the lows, so a collector's ups and downs hide nothing.
    pub fn growth(&self, end: i64) -> Option<Growth> {
        let (start, (_, last)) = (self.first().0, self.last());
        let end = self.stretches(end).last()?.0.end;
        let part = Some(end.saturating_sub(start)).filter(|&it| it >= SHORTEST_GROWTH)? / PARTS;
        let low = |index: i64| {
            let time = start + index * part..start + (index + 1) * part;
            let within =
                self.stretches(end).filter(|(it, _)| it.start < time.end && time.start < it.end);
            within.map(|(_, usage)| usage.held().min(1 << 60) as i64).min()
        };
        // The first part may have a program's start.
        let lows: Vec<_> = (1..PARTS).map(low).collect::<Option<_>>()?;
        let (gain, steps) = (lows.last()? - lows[0], lows.len() as i64 - 1);
        let is_steady =
            lows.array_windows().all(|[a, b]| b - a > gain / steps / LEAST_SHARE_OF_MEAN);
        (is_steady && gain >= LEAST_GROWTH).then(|| {
            let bytes_per_second = gain as f64 / (steps * part) as f64 * SECOND as f64;
            let left = last.limit.map(|limit| limit.saturating_sub(last.held()));
            Growth {
                bytes_per_second,
                seconds_to_limit: left.map(|it| it as f64 / bytes_per_second),
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    fn growth_of(heap_at: impl Fn(u64) -> u64, seconds: u64) -> Option<Growth> {
        let usage = |second| MemoryUsage {
            parts: [heap_at(second) * MIB, second * 5 * MIB, 0, 0, 0],
            limit: Some(1000 * MIB),
            ..MemoryUsage::default()
        };
        let cgroup = Arc::new(CgroupInfo { path: "/a".into(), container: None });
        let mut totals = Totals::new(cgroup, 0, usage(0));
        (1..seconds).for_each(|second| totals.add((second * SECOND) as i64, usage(second)));
        assert!(totals.readings.len() <= MAX_READINGS);
        totals.growth((seconds * SECOND) as i64)
    }

    #[test]
    fn a_leak_under_a_collector_has_its_rate_and_its_time_left() {
        let growth = growth_of(|second| 2 * second + second % 5 * 40, 120).unwrap();
        assert_eq!((growth.bytes_per_second / MIB as f64).round(), 2.0);
        assert!((290.0..390.0).contains(&growth.seconds_to_limit.unwrap()));
        assert!(growth_of(|second| second / 100, 50_000).is_some());
    }

    #[test]
    fn page_cache_a_start_a_step_and_ups_and_downs_are_no_growth() {
        assert!(growth_of(|_| 100, 120).is_none());
        assert!(growth_of(|second| (20 * second).min(500), 120).is_none());
        assert!(growth_of(|second| if second < 70 { 100 } else { 500 }, 120).is_none());
        assert!(growth_of(|second| second % 7 * 50, 120).is_none());
    }
}
