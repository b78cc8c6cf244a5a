//! What recordings say besides their samples.

use std::ops::Range;
use std::sync::Arc;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use super::memory::{Kill, Totals};
use super::{Cover, Loads, Loss, Weight, running_event};
use crate::model::{
    CgroupId, CgroupInfo, Container, EventDescription, Life, Losses, Measure, Usage,
};
use crate::sys::Text;
use crate::sys::clock::Time;

type Readings = (Arc<CgroupInfo>, [(Time, Usage); 2]);

#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub events: Vec<EventDescription>,
    /// Those that passed the filter.
    pub samples: u64,
    /// By event, the period before the filters on threads and files, which only hide rows.
    pub periods: Vec<u128>,
    /// Those in the wanted time, whatever else the filter says.
    pub taken_samples: u64,
    pub lost_samples: u64,
    /// How often the kernel paused sampling, because it came too fast.
    pub throttles: u64,
    /// Those that were left out, because an idle CPU is not in use.
    pub idle_samples: u64,
    /// Whether any task was read, whatever the filter says.
    pub has_tasks: bool,
    pub losses: Losses,
    #[serde(skip)]
    pub cover: Cover,
    /// Why some files could be read only in part, in a sentence each.
    #[serde(skip)]
    pub damage: Vec<String>,
    /// The time of an agent's folder that this damage hides. `cover` leaves it out.
    #[serde(skip)]
    pub unread: Vec<Range<i64>>,
    /// By boot and cgroup.
    pub memory: IndexMap<(Option<Text>, CgroupId), Totals, FxBuildHasher>,
    /// In order.
    pub kills: Vec<Kill>,
    pub lives: Vec<Life>,
    /// Under a filter on containers, the cgroups that it has been asked about.
    #[serde(skip)]
    pub seen: IndexSet<Option<Arc<CgroupInfo>>, FxBuildHasher>,
    /// Set by those who want it kept.
    #[serde(skip)]
    pub loads: Option<Loads>,
    /// The first and the last reading, by boot, cgroup and the level of the quota.
    pub usage: FxHashMap<(Option<Text>, CgroupId, u32), Readings>,
}

/// How a cgroup fared between its first and its last reading.
pub struct CpuLimit {
    pub cgroup: Arc<CgroupInfo>,
    pub elapsed: Time,
    /// The counts are for that time alone.
    pub usage: Usage,
}

impl CpuLimit {
    fn new((cgroup, [(start, first), (end, last)]): &Readings) -> Self {
        let growth = |last: Option<u64>, first: Option<u64>| Some(last?.saturating_sub(first?));
        Self {
            cgroup: cgroup.clone(),
            elapsed: end.saturating_sub(*start),
            usage: Usage {
                periods: last.periods.saturating_sub(first.periods),
                throttled_periods: last.throttled_periods.saturating_sub(first.throttled_periods),
                throttled_us: last.throttled_us.saturating_sub(first.throttled_us),
                pressure_us: growth(last.pressure_us, first.pressure_us),
                io_pressure_us: growth(last.io_pressure_us, first.io_pressure_us),
                ..*last
            },
        }
    }

    pub fn cpus(&self) -> Option<f64> {
        self.usage.quota.map(|(allowed, period)| allowed as f64 / period.max(1) as f64)
    }
}

impl Summary {
    /// The cgroups that had a quota or waited, the most throttled first. Of the quotas above a cgroup,
    /// each has the one that ran out most often, or else the tightest.
    pub fn cpu_limits(&self) -> Vec<CpuLimit> {
        // A runtime can enter a container's v1 cgroup before its v2 one, whose readings have the quota too.
        let unified: FxHashSet<_> = self
            .usage
            .iter()
            .filter(|((_, id, _), _)| !id.is_legacy())
            .map(|((boot, ..), (cgroup, _))| (boot, &cgroup.path))
            .collect();
        let mut all: Vec<_> = self
            .usage
            .iter()
            .filter(|((boot, id, _), (cgroup, _))| {
                !(id.is_legacy() && unified.contains(&(boot, &cgroup.path)))
            })
            .map(|((boot, id, _), readings)| ((boot, id), CpuLimit::new(readings)))
            .collect();
        let order = |limit: &CpuLimit| (limit.usage.throttled_periods, limit.usage.throttled_us);
        let cpus = |limit: &CpuLimit| limit.cpus().unwrap_or(f64::MAX);
        all.sort_by(|(_, a), (_, b)| {
            order(b)
                .cmp(&order(a))
                .then(cpus(a).total_cmp(&cpus(b)))
                .then(a.usage.level.cmp(&b.usage.level))
        });
        let mut seen = FxHashSet::default();
        let mut limits: Vec<_> = all
            .into_iter()
            .filter(|(cgroup, _)| seen.insert(*cgroup))
            .map(|(_, limit)| limit)
            .collect();
        limits.sort_by(|a, b| {
            (b.usage.throttled_us, &a.cgroup.path).cmp(&(a.usage.throttled_us, &b.cgroup.path))
        });
        limits
    }

    /// `None` if the event does not tell time.
    pub fn cores(&self, event: usize, weight: Weight) -> Option<f64> {
        self.cover.cores(self.events[event].counter.nanoseconds(weight.samples, weight.period)?)
    }

    pub fn loss(&self) -> Loss {
        let Self { taken_samples, lost_samples, throttles, losses: records, .. } = *self;
        let running = running_event(&self.events).map(|event| &self.events[event].counter);
        let samples_per_second = running.map_or(0, |counter| counter.samples_per_second());
        Loss { taken_samples, lost_samples, throttles, samples_per_second, records }
    }

    /// `None` unless so much was lost that readers should warn of it.
    pub fn describe_losses(&self) -> Option<String> {
        Some(self.loss()).filter(Loss::is_notable)?.describe()
    }

    /// The place of the waits among the events.
    pub fn wait_event(&self) -> Option<usize> {
        self.events.iter().position(|event| event.counter.is_off_cpu())
    }

    pub fn task_event(&self) -> Option<usize> {
        self.event_of(Measure::TaskWaitingTime)
    }

    pub fn measure(&self, event: usize) -> Measure {
        self.events.get(event).map_or(Measure::Occurrences, |event| event.counter.measure)
    }

    pub fn event_of(&self, measure: Measure) -> Option<usize> {
        self.events.iter().position(|event| event.counter.measure == measure)
    }

    /// Whether the event is the waits of threads, or of tasks.
    pub fn is_waiting(&self, event: usize) -> bool {
        self.measure(event).is_waiting()
    }

    pub fn seen_containers(&self) -> impl Iterator<Item = Option<&Container>> + Clone {
        self.seen.iter().map(|cgroup| cgroup.as_ref()?.container.as_ref())
    }

    pub fn see(&mut self, cgroup: Option<&Arc<CgroupInfo>>) {
        self.seen.insert(cgroup.cloned());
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
