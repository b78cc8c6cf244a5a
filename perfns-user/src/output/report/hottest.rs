//! The functions with the most time of their own, and the way by which each was mostly called.

use std::cmp::Reverse;

use crate::model::{Container, WaitReason};
use crate::profile::{Entry, FunctionId, Map, Profile, Set, Weight};

/// More than fit on a line.
const MAX_CALLERS: usize = 16;

pub struct Hot<'a> {
    pub container: Option<&'a Container>,
    pub function: FunctionId,
    pub wait: Option<WaitReason>,
    pub weight: Weight,
    entries: Vec<Entry<'a>>,
}

/// The heaviest first.
pub fn find(profile: &Profile, event: usize) -> Vec<Hot<'_>> {
    let mut all = Map::default();
    for entry in profile.entries_of(event) {
        let labels = &profile.labels[entry.labels];
        let (container, function, wait) =
            (labels.container(), profile.function(entry.stack[0]), labels.wait);
        let new =
            || Hot { container, function, wait, weight: Weight::default(), entries: Vec::new() };
        let hot = all.entry((container, function, wait)).or_insert_with(new);
        hot.weight += entry.weight;
        hot.entries.push(entry);
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by_key(|hot| Reverse(hot.weight));
    all
}

/// Idle threads sleep longest, so the longest wait for another reason comes before a second sleep.
pub fn of_each_reason<'h, 'a>(all: &'h [Hot<'a>], count: usize) -> Vec<&'h Hot<'a>> {
    const NEGLIGIBLE_SHARE: u128 = 1000;
    let least = all.first().map_or(0, |longest| longest.weight.period / NEGLIGIBLE_SHARE);
    let mut seen = Set::default();
    let (mut chosen, others): (Vec<_>, Vec<_>) =
        all.iter().partition(|hot| hot.weight.period >= least && seen.insert(hot.wait));
    chosen.extend(others);
    chosen.truncate(count);
    chosen.sort_by_key(|hot| Reverse(hot.weight));
    chosen
}

impl Hot<'_> {
    /// The nearest first. Each is the one with the most time among the callers of those before it.
    pub fn main_callers(&self, profile: &Profile) -> Vec<FunctionId> {
        let (mut entries, mut path) = (self.entries.clone(), vec![self.function]);
        for depth in 1.. {
            let caller =
                |entry: &Entry<'_>| entry.stack.get(depth).map(|&site| profile.function(site));
            let mut sums = Map::<_, u128>::default();
            entries
                .iter()
                .for_each(|entry| *sums.entry(caller(entry)).or_default() += entry.weight.period);
            let main = sums.into_iter().max_by_key(|&(_, sum)| sum).and_then(|(caller, _)| caller);
            let Some(main) = main.filter(|_| path.len() <= MAX_CALLERS) else { break };
            entries.retain(|entry| caller(entry) == Some(main));
            // Recursion would fill the line.
            path.extend((path.last() != Some(&main)).then_some(main));
        }
        path.split_off(1)
    }
}
