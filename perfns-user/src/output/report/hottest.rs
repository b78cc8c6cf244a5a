//! The functions with the most time of their own, and the way by which each was mostly called.

use std::cmp::Reverse;

use super::releasers::Releasers;
use crate::model::Container;
use crate::profile::{Entry, FunctionId, Functions, Map, Module, Profile, Weight, names, percent};

/// More than fit on a line.
const MAX_CALLERS: usize = 16;

pub struct Hot<'a> {
    pub container: Option<&'a Container>,
    pub function: FunctionId,
    /// Set if this is all of a stripped file's code under `function`, which called it.
    pub stripped: Option<&'a Module>,
    /// What it waits for, or why it does not run.
    pub state: Option<&'static str>,
    pub is_idle: bool,
    pub releasers: Releasers,
    pub weight: Weight,
    entries: Vec<Entry<'a>>,
}

/// A link in the chain of a function's callers.
pub enum Caller {
    /// With the share of the function's time that came through the chain up to here.
    Main { function: FunctionId, percent: f64 },
    /// No caller has most of the function's time, so the chain ends. The largest has this share.
    Several { count: usize, largest: FunctionId, percent: f64 },
}

/// The heaviest first.
pub fn find<'a>(profile: &'a Profile, functions: &'a Functions, event: usize) -> Vec<Hot<'a>> {
    let mut all = Map::default();
    for mut entry in profile.entries_of(event) {
        let function_at = |site: &u32| &functions[profile.function(*site)];
        let leaf = function_at(&entry.stack[0]);
        let stripped = names::is_stripped(leaf).then_some(&*leaf.module);
        let named = entry.stack.iter().position(|site| function_at(site).name.is_ok());
        entry.stack = &entry.stack[named.filter(|_| stripped.is_some()).unwrap_or(0)..];
        // Every stack ends in these, and they say nothing.
        let last = entry.stack.iter().position(|site| function_at(site).is_before_main());
        entry.stack = &entry.stack[..last.unwrap_or(entry.stack.len()).max(1)];
        let caller = Some(profile.function(entry.stack[0]))
            .filter(|_| stripped.is_none() || named.is_some());
        let labels = &profile.labels[entry.labels];
        let (container, function) = (labels.container(), profile.function(entry.stack[0]));
        let (state, is_idle) = (names::state(labels.wait, labels.waits_for), labels.is_idle_wait);
        let hot = all.entry((container, caller, stripped, state, is_idle)).or_insert_with(|| {
            let (weight, releasers, entries) = Default::default();
            Hot { container, function, stripped, state, is_idle, releasers, weight, entries }
        });
        hot.weight += entry.weight;
        hot.releasers.add(profile, &entry);
        hot.entries.push(entry);
    }
    let mut all: Vec<_> = all.into_values().collect();
    all.sort_by_key(|hot| Reverse(hot.weight));
    all
}

impl Hot<'_> {
    /// The nearest first, for as long as the chain has most of the function's time.
    pub fn main_callers(&self, profile: &Profile) -> Vec<Caller> {
        let mut stacks = Vec::from_iter(self.entries.iter().map(|it| (it.stack, it.weight.period)));
        let (mut callee, mut chain) = (self.function, Vec::new());
        while chain.len() < MAX_CALLERS {
            let mut sums = Map::<FunctionId, u128>::default();
            for (stack, period) in &mut stacks {
                // Recursion would fill the line.
                let own = stack.iter().take_while(|&&site| profile.function(site) == callee);
                *stack = &stack[own.count()..];
                if let Some(&caller) = stack.first() {
                    *sums.entry(profile.function(caller)).or_default() += *period;
                }
            }
            let Some((&function, &sum)) = sums.iter().max_by_key(|&(_, sum)| sum) else { break };
            let percent = percent(sum, self.weight.period);
            if percent <= 50.0 {
                chain.push(match sums.len() {
                    1 => Caller::Main { function, percent },
                    count => Caller::Several { count, largest: function, percent },
                });
                break;
            }
            chain.push(Caller::Main { function, percent });
            stacks.retain(|(stack, _)| {
                stack.first().is_some_and(|&it| profile.function(it) == function)
            });
            callee = function;
        }
        chain
    }
}
