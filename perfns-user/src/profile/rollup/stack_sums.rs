//! Samples added up by their tags and their place in a tree of stacks.

use std::sync::Arc;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::model::{CgroupInfo, SourceLine, WaitReason, WaitsFor};
use crate::profile::{FunctionId, Functions, Map, NamedSample, Set, StackCache, Visitor};
use crate::sys::Text;
use crate::sys::clock::Time;

/// The parent of the outermost functions.
pub(super) const ROOT: u32 = u32::MAX;
/// Nodes and sums together. They then take about 40 MB.
const MAX_SIZE: usize = 900_000;

/// Only the innermost frame that has a line keeps it, since lines multiply stacks.
pub(super) type Site = (FunctionId, Option<SourceLine>);

/// All that readers tell samples apart by, besides their stacks.
#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) struct Tags {
    pub event: usize,
    pub wait: Option<WaitReason>,
    pub waits_for: Option<WaitsFor>,
    pub is_idle_wait: bool,
    pub task_reason: Option<Text>,
    pub released_by: Option<FunctionId>,
    pub cgroup: Option<Arc<CgroupInfo>>,
    pub comm: Text,
    pub thread_name: Option<Text>,
    pub process_name: Text,
    pub is_complete: Option<bool>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Sum {
    pub tags: u32,
    pub node: u32,
    pub samples: u64,
    pub period: u64,
}

#[derive(Default)]
pub struct StackSums {
    pub(super) sites: Set<Site>,
    /// The parent and the site of each. A node comes after its parent.
    pub(super) nodes: Set<(u32, u32)>,
    /// With the times of the first and the last sample.
    pub(super) tags: Map<Tags, (Time, Time)>,
    /// The samples and their period, by tags and node.
    sums: Map<(u32, u32), (u64, u64)>,
    /// The waits of many tasks can add up to more than one period holds.
    overflow: Vec<Sum>,
    node_of_stack: StackCache<u32>,
}

impl StackSums {
    pub(super) fn is_half_full(&self) -> bool {
        self.size() > MAX_SIZE / 2
    }

    fn size(&self) -> usize {
        self.nodes.len() + self.sums.len() + 8 * self.tags.len()
    }

    pub(super) fn site(&mut self, site: Site) -> u32 {
        self.sites.insert_full(site).0 as u32
    }

    pub(super) fn child(&mut self, parent: u32, site: u32) -> u32 {
        self.nodes.insert_full((parent, site)).0 as u32
    }

    pub(super) fn place_of(&mut self, tags: Tags, (first, last): (Time, Time)) -> u32 {
        let entry = self.tags.entry(tags);
        let place = entry.index() as u32;
        let times = entry.or_insert((first, last));
        *times = (times.0.min(first), times.1.max(last));
        place
    }

    pub(super) fn add(&mut self, sum: Sum) {
        let known = self.sums.entry((sum.tags, sum.node)).or_default();
        match known.0.checked_add(sum.samples).zip(known.1.checked_add(sum.period)) {
            Some(both) => *known = both,
            None => self.overflow.push(sum),
        }
    }

    /// The tree stays, for the sums that follow.
    pub(super) fn take_sums(&mut self) -> Vec<Sum> {
        let sum = |((tags, node), (samples, period))| Sum { tags, node, samples, period };
        self.sums.drain(..).map(sum).chain(self.overflow.drain(..)).collect()
    }

    fn node_of(&mut self, sample: &NamedSample<'_>) -> u32 {
        let with_line = sample.frames.iter().position(|frame| frame.line.is_some());
        sample.frames.iter().enumerate().rev().fold(ROOT, |parent, (depth, frame)| {
            let line = if Some(depth) == with_line { frame.line.clone() } else { None };
            let site = self.site((frame.function, line));
            self.child(parent, site)
        })
    }
}

impl Visitor for StackSums {
    fn visit(&mut self, sample: &mut NamedSample<'_>, _: &Functions) -> Result<()> {
        let node = self.node_of_stack.get(sample.stack_id).copied().unwrap_or_else(|| {
            let node = self.node_of(sample);
            *self.node_of_stack.insert(sample.stack_id, node)
        });
        let tags = Tags {
            event: sample.event_index,
            wait: sample.wait,
            waits_for: sample.waits_for,
            is_idle_wait: sample.is_idle_wait,
            task_reason: sample.task_reason.cloned(),
            released_by: sample.released_by,
            cgroup: sample.cgroup.cloned(),
            comm: sample.comm.clone(),
            thread_name: sample.thread_name.cloned(),
            process_name: sample.process_name.clone(),
            is_complete: sample.is_complete,
        };
        let tags = self.place_of(tags, (sample.first_time, sample.time));
        self.add(Sum { tags, node, samples: sample.samples, period: sample.period });
        ensure!(self.size() <= MAX_SIZE, "there are too many stacks");
        Ok(())
    }
}
