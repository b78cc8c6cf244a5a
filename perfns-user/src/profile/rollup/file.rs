//! What a rollup's file holds.

use serde::{Deserialize, Serialize};

use super::stack_sums::{Site, StackSums, Sum, Tags};
use crate::profile::functions::SavedFunctions;
use crate::profile::memory::Totals;
use crate::profile::{FunctionId, Functions, LoadKey, Summary};
use crate::sys::clock::{SECOND, Time};

/// About how many readings of a cgroup's memory are kept.
const MEMORY_READINGS: i64 = 60;

#[derive(Serialize, Deserialize)]
pub struct RollupFile {
    pub(super) functions: SavedFunctions,
    pub(super) summary: Summary,
    pub(super) sites: Vec<Site>,
    /// How far back each one's parent is, which is mostly 1, and its site.
    pub(super) nodes: Vec<(u32, u32)>,
    pub(super) tags: Vec<(Tags, (Time, Time))>,
    pub(super) sums: Vec<Sum>,
    /// The start of the first step that has a load, in nanoseconds since 1970.
    pub(super) loads_start: i64,
    pub(super) load_keys: Vec<LoadKey>,
    /// The place of a key, a step from that start, and an amount.
    pub(super) loads: Vec<(u32, u32, u64)>,
}

impl RollupFile {
    /// The length of the steps of its loads.
    pub const STEP: i64 = 60 * SECOND as i64;

    /// `length` is about how long a time it is of.
    pub fn new(
        mut sums: StackSums,
        functions: &Functions,
        mut summary: Summary,
        length: i64,
    ) -> Self {
        summary.memory.values_mut().for_each(|totals| totals.thin(length / MEMORY_READINGS));
        let (mut loads_start, mut load_keys, mut loads) = (0, Vec::new(), Vec::new());
        if let Some(all) = summary.loads.take() {
            let first = all.steps.numbers().start;
            loads.extend(
                all.steps.sums.iter().map(|(&(step, key), &sum)| (key, (step - first) as u32, sum)),
            );
            loads.sort_unstable();
            (loads_start, load_keys) = (all.steps.start_of(first), all.keys.into_iter().collect());
        }
        let relative = |(index, &(parent, site)): (usize, &(u32, u32))| {
            ((index as u32).wrapping_sub(parent), site)
        };
        Self {
            functions: functions.saved(),
            summary,
            sums: sums.take_sums(),
            nodes: sums.nodes.iter().enumerate().map(relative).collect(),
            sites: sums.sites.into_iter().collect(),
            tags: sums.tags.into_iter().collect(),
            loads_start,
            load_keys,
            loads,
        }
    }

    /// No wait in it has begun before this. `None` if it has no samples.
    pub fn earliest(&self) -> Option<i64> {
        (!self.loads.is_empty()).then_some(self.loads_start)
    }

    /// Whether every number in it leads somewhere, which readers then rely on.
    pub fn is_sound(&self) -> bool {
        let is_function = |id: &FunctionId| (id.0 as usize) < self.functions.count();
        let is_event = |event: usize| event < self.summary.events.len();
        let is_node = |(index, &(back, site)): (usize, &(u32, u32))| {
            (1..=index + 1).contains(&(back as usize)) && (site as usize) < self.sites.len()
        };
        self.functions.is_sound()
            && self.sites.iter().all(|(function, _)| is_function(function))
            && self.nodes.iter().enumerate().all(is_node)
            && self
                .tags
                .iter()
                .all(|(it, _)| is_event(it.event) && it.released_by.iter().all(is_function))
            && self.sums.iter().all(|it| {
                (it.tags as usize) < self.tags.len() && (it.node as usize) < self.nodes.len()
            })
            && self.load_keys.iter().all(|key| is_event(key.event))
            && self.loads.iter().all(|&(key, ..)| (key as usize) < self.load_keys.len())
            && self.summary.kills.iter().flat_map(|kill| &kill.request).all(is_function)
            && self.summary.memory.values().all(Totals::is_sound)
    }
}
