//! The program's own functions by total time. Those with most time of their own are often all a library's.

use std::cmp::Reverse;

use crate::profile::{FunctionId, Functions, Map, Profile, Weight, is_own, percent};

/// A function that gives this much of its time to one other of the program's own adds nothing to that.
const PASSES_ON_PERCENT: f64 = 95.0;
const LEAST_PERCENT: f64 = 1.0;

#[derive(Default)]
struct Sums {
    total: Weight,
    by_own_callee: Map<FunctionId, u128>,
    last_entry: Option<usize>,
}

/// The heaviest first. It is empty if the time of its own tells the same of each.
pub fn find(profile: &Profile, functions: &Functions, event: usize) -> Vec<(FunctionId, Weight)> {
    let is_own = Vec::from_iter(profile.sites.iter().map(|site| is_own(&functions[site.function])));
    let (mut all, mut whole, mut in_callees) = (Map::<FunctionId, Sums>::default(), 0, 0);
    for (index, entry) in profile.entries_of(event).enumerate() {
        let mut callee = None;
        for &site in entry.stack.iter().filter(|&&site| is_own[site as usize]) {
            let function = profile.function(site);
            let sums = all.entry(function).or_default();
            // A recursive function counts once in a stack.
            if sums.last_entry.replace(index) != Some(index) {
                sums.total += entry.weight;
                callee.inspect(|&it| {
                    *sums.by_own_callee.entry(it).or_default() += entry.weight.period
                });
            }
            callee = Some(function);
        }
        whole += entry.weight.period;
        in_callees += if callee.is_some() && !is_own[entry.stack[0] as usize] {
            entry.weight.period
        } else {
            0
        };
    }
    let is_telling = |sums: &Sums| {
        let passed_on = sums.by_own_callee.values().copied().max().unwrap_or(0);
        percent(passed_on, sums.total.period) < PASSES_ON_PERCENT
            && percent(sums.total.period, whole) >= LEAST_PERCENT
    };
    all.retain(|_, sums| {
        is_telling(sums) && percent(in_callees, whole) >= 100.0 - PASSES_ON_PERCENT
    });
    let mut all = Vec::from_iter(all.into_iter().map(|(function, sums)| (function, sums.total)));
    all.sort_by_key(|&(_, total)| Reverse(total));
    all
}
