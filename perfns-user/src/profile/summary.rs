//! What recordings say besides their samples.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{CgroupId, CgroupInfo, EventDescription, Losses, Usage};
use crate::sys::Text;
use crate::sys::clock::Time;

type Readings = (Arc<CgroupInfo>, [(Time, Usage); 2]);

#[derive(Default)]
pub struct Summary {
    pub events: Vec<EventDescription>,
    /// Those that passed the filter.
    pub samples: u64,
    /// By event, the period before the filters on threads and files, which only hide rows.
    pub periods: Vec<u128>,
    pub lost_samples: u64,
    /// How often the kernel paused sampling, because it came too fast.
    pub throttles: u64,
    /// Those that were left out, because an idle CPU is not in use.
    pub idle_samples: u64,
    pub losses: Losses,
    /// Why some files could be read only in part, in a sentence each.
    pub damage: Vec<String>,
    /// The first and the last reading, by boot and cgroup.
    pub usage: FxHashMap<(Option<Text>, CgroupId), Readings>,
}

/// How a cgroup fared between its first and its last reading.
pub struct CpuLimit {
    pub cgroup: Arc<CgroupInfo>,
    pub elapsed: Time,
    /// The counts are for that time alone.
    pub usage: Usage,
}

impl Summary {
    /// The cgroups that had a quota or waited for a CPU, the most throttled first.
    pub fn cpu_limits(&self) -> Vec<CpuLimit> {
        let limit = |(cgroup, [(start, first), (end, last)]): &Readings| CpuLimit {
            cgroup: cgroup.clone(),
            elapsed: end.saturating_sub(*start),
            usage: Usage {
                quota: last.quota,
                periods: last.periods.saturating_sub(first.periods),
                throttled_periods: last.throttled_periods.saturating_sub(first.throttled_periods),
                throttled_us: last.throttled_us.saturating_sub(first.throttled_us),
                pressure_us: last
                    .pressure_us
                    .zip(first.pressure_us)
                    .map(|(last, first)| last.saturating_sub(first)),
            },
        };
        let mut limits: Vec<_> = self.usage.values().map(limit).collect();
        limits.sort_by(|a, b| {
            (b.usage.throttled_us, &a.cgroup.path).cmp(&(a.usage.throttled_us, &b.cgroup.path))
        });
        limits
    }

    pub fn event_index(&mut self, event: &EventDescription) -> usize {
        self.events
            .iter()
            .position(|known| known.counter.name == event.counter.name)
            .unwrap_or_else(|| {
                self.events.push(event.clone());
                self.periods.push(0);
                self.events.len() - 1
            })
    }
}
