//! Finds the containers whose samples say little, because their time went by off the CPU.

use serde::Serialize;

use crate::model::Container;
use crate::profile::{CpuLimit, Map, Profile, names, percent, running_event};
use crate::sys::clock::{SECOND, Time};

/// Of one CPU.
const LITTLE_PERCENT: f64 = 5.0;
const MAX_NAMED: usize = 3;

#[derive(Serialize)]
pub struct HardlyRan {
    name: String,
    running_ns: u128,
    elapsed_ns: Time,
}

/// The host and its services count only if there is nothing else: most of them are meant to be idle.
pub fn find(profile: &Profile, limits: &[CpuLimit]) -> Vec<HardlyRan> {
    let summary = &profile.summary;
    let Some(event) = running_event(&summary.events) else { return Vec::new() };
    let (mut all, mut period) = (Map::<Option<&Container>, (u128, Time, Time)>::default(), 0);
    for entry in profile.entries_of(event) {
        let (first, last) = profile.label_times[entry.labels];
        let sum = all.entry(profile.labels[entry.labels].container()).or_insert((0, first, last));
        *sum =
            (sum.0 + profile.nanoseconds(&entry).unwrap_or(0), sum.1.min(first), sum.2.max(last));
        period += entry.weight.period;
    }
    let counter = &summary.events[event].counter;
    if period != summary.periods[event] || !counter.counts_user || !counter.counts_kernel {
        return Vec::new();
    }
    let is_alone = all.len() == 1;
    let check =
        |(container, (running_ns, first, last)): (Option<&Container>, (u128, Time, Time))| {
            let own = limits.iter().filter(|limit| limit.cgroup.container.as_ref() == container);
            let elapsed_ns =
                own.map(|limit| limit.elapsed).fold(last.saturating_sub(first), Time::max);
            let matters =
                is_alone || container.is_some_and(|container| !container.is_systemd_service());
            (matters && elapsed_ns >= SECOND && percent(running_ns, elapsed_ns) < LITTLE_PERCENT)
                .then(|| HardlyRan { name: names::container(container), running_ns, elapsed_ns })
        };
    all.into_iter().filter_map(check).collect()
}

/// A sentence for each of the first few.
pub fn describe(all: &[HardlyRan]) -> Vec<String> {
    let sentence = |HardlyRan { name, running_ns, elapsed_ns }: &HardlyRan| {
        format!(
            "{name} hardly ran: {:.3} s on a CPU in {:.2} s",
            *running_ns as f64 / 1e9,
            *elapsed_ns as f64 / 1e9
        )
    };
    let more = (all.len() > MAX_NAMED)
        .then(|| format!("{} more containers hardly ran", all.len() - MAX_NAMED));
    all.iter().take(MAX_NAMED).map(sentence).chain(more).collect()
}
