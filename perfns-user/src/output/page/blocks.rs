//! The stretches of time by which the page keeps stacks apart.

use std::ops::Range;

use anyhow::Result;

use super::pruner::{Cell, ENOUGH_STEPS};
use crate::profile::{Cover, NamedSample, Steps};
use crate::replay::Replay;
use crate::sys::clock::SECOND;

/// These keep a browser quick. A day has steps of a minute.
pub const MAX_STEPS: u64 = 1500;
pub const MAX_CUTS: usize = 4;
/// With less to read than either, the samples themselves are read in a fraction of a second.
const FEW_SEGMENTS: usize = 120;
const FEW_BYTES: u64 = 16 << 20;
const MINUTES: [i64; 8] = [5, 15, 60, 6 * 60, 24 * 60, 4 * 24 * 60, 16 * 24 * 60, 366 * 24 * 60];
/// The more there are, the more often each stack is in the page.
const MAX_BLOCKS: i64 = 30;

pub enum Blocks {
    /// They are the steps of a timeline.
    Steps,
    /// Each but the first begins at one of these times, and a step of the sums is a block's number.
    /// Rollups stand for segments.
    Between(Vec<i64>),
}

impl Blocks {
    /// Each of `cuts` begins a block, if they are long.
    pub fn choose(replay: &mut Replay, cuts: &[i64]) -> Self {
        let segments = replay.unsummed_segments();
        let is_much = segments.len() > FEW_SEGMENTS || replay.unsummed_bytes() > FEW_BYTES;
        // The loads in rollups go only by container.
        let is_suited = is_much && replay.filter_mut().goes_by_container_alone();
        let Some(span) = replay.known_span().filter(|_| is_suited) else { return Self::Steps };
        let mut lengths = MINUTES.into_iter().map(|minutes| minutes * 60 * SECOND as i64);
        let length = lengths
            .find(|length| (span.end - span.start) / length < MAX_BLOCKS)
            .unwrap_or(i64::MAX);
        let groups =
            segments.chunk_by(|a, b| a.start.div_euclid(length) == b.start.div_euclid(length));
        let mut edges =
            Vec::from_iter(groups.map(|group| group[0].start).chain(cuts.iter().copied()));
        edges.retain(|edge| span.start < *edge && *edge < span.end);
        edges.sort_unstable();
        edges.dedup();
        if edges.len() < ENOUGH_STEPS && replay.use_rollups(&edges) {
            Self::Between(edges)
        } else {
            Self::Steps
        }
    }

    pub fn new_sums(&self) -> Steps<Cell> {
        if let Self::Steps = self { Steps::at_most(MAX_STEPS) } else { Steps::of_length(1) }
    }

    pub fn add_sample(
        &self,
        sums: &mut Steps<Cell>,
        sample: &NamedSample<'_>,
        cell: Cell,
    ) -> Result<()> {
        let time = match (self, sample.wall_time) {
            // As in a rollup, a wait is where its sample is.
            (Self::Between(_), Some(time)) => time..time.saturating_add(1),
            _ => sample.stretch(),
        };
        self.add(sums, time, cell, sample.running_time.unwrap_or(sample.period))
    }

    pub fn add(
        &self,
        sums: &mut Steps<Cell>,
        time: Range<i64>,
        cell: Cell,
        amount: u64,
    ) -> Result<()> {
        match self {
            Self::Steps => sums.spread(time, cell, amount),
            Self::Between(edges) => {
                sums.add(edges.partition_point(|&it| it <= time.start) as i64, cell, amount)
            }
        }
    }

    /// Gives the sums a step for each block.
    pub fn fit(&self, sums: &mut Steps<Cell>, cover: &Cover) -> Result<()> {
        match self {
            Self::Steps => sums.fit_to(cover),
            Self::Between(edges) => sums.extend_to(0..edges.len() as i64 + 1),
        }
    }

    pub fn times(&self, sums: &Steps<Cell>, cover: &Cover) -> Vec<Range<i64>> {
        let (Self::Between(edges), Some(span)) = (self, cover.span()) else {
            return sums.numbers().map(|step| sums.time_of(step)).collect();
        };
        let all = [&[span.start], &edges[..], &[span.end]].concat();
        all.array_windows().map(|&[start, end]| start..end).collect()
    }
}
