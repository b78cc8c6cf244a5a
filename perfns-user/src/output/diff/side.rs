//! One of the two profiles that are compared, and how far its samples can be trusted.

use serde::Serialize;

use crate::model::{Container, Rate};
use crate::profile::{Entry, Function, Functions, Map, Profile, Weight};
use crate::sys::clock::{SECOND, Time};

/// One event of one profile.
pub struct Side<'a> {
    pub profile: &'a Profile,
    pub functions: &'a Functions,
    pub event: usize,
    /// Its rates are those of one of its containers, however many it has, and however long each ran.
    pub is_per_container: bool,
}

#[derive(Clone, Serialize)]
pub(super) struct Total {
    #[serde(flatten)]
    pub weight: Weight,
    /// For rates per container, the times of all containers together.
    pub elapsed_ns: Time,
    /// These two are `None` for an event that does not tell time.
    pub cores: Option<f64>,
    pub seconds: Option<f64>,
    /// The variance of the total, as a part of what it would be if samples came at random.
    #[serde(skip)]
    pub randomness: f64,
}

impl Side<'_> {
    pub fn total(&self) -> Weight {
        let mut total = Weight::default();
        self.profile.entries_of(self.event).for_each(|entry| total += entry.weight);
        total
    }

    pub(super) fn totals(&self) -> Total {
        let (weight, summary) = (self.total(), &self.profile.summary);
        let elapsed_ns =
            if self.is_per_container { self.time_of_containers() } else { summary.cover.elapsed() };
        let time = summary.events[self.event].counter.nanoseconds(weight.samples, weight.period);
        Total {
            weight,
            elapsed_ns,
            cores: time.filter(|_| elapsed_ns > 0).map(|time| time as f64 / elapsed_ns as f64),
            seconds: time.map(|time| time as f64 / SECOND as f64),
            randomness: self.randomness(),
        }
    }

    /// That of an entry's period, if its samples came at random.
    pub(super) fn variance(&self, Entry { weight, .. }: &Entry<'_>) -> f64 {
        let counter = &self.profile.summary.events[self.event].counter;
        let mean = weight.period as f64 / weight.samples.max(1) as f64;
        // Only what is shorter or smaller than the interval is sampled, and the rest is measured.
        let sample = match counter.rate {
            Rate::Period(interval) if counter.measure.is_amount() => mean.min(interval as f64),
            _ => mean,
        };
        weight.period as f64 * sample
    }

    /// A timer samples a thread that never stops an exact number of times. Chance comes in only as
    /// far as the thread is off its CPU, and with the part of an interval at its end.
    fn randomness(&self) -> f64 {
        let Profile { labels, label_times, summary, .. } = self.profile;
        let counter = &summary.events[self.event].counter;
        let mut threads = Map::<_, (u64, Time, Time)>::default();
        for entry in self.profile.entries_of(self.event) {
            let Some(tid) = labels[entry.labels].tid.filter(|_| counter.is_clock()) else {
                return 1.0;
            };
            let (first, last) = label_times[entry.labels];
            let known = threads.entry(tid).or_insert((0, first, last));
            *known = (known.0 + entry.weight.samples, known.1.min(first), known.2.max(last));
        }
        let variance = |&(samples, first, last): &(u64, Time, Time)| {
            let chances = (last - first) as f64 / counter.interval().max(1) as f64 + 1.0;
            (samples as f64 * (1.0 - samples as f64 / chances)).max(1.0)
        };
        threads.values().map(variance).sum::<f64>() / self.total().samples.max(1) as f64
    }

    /// Each counts from its first sample to its last.
    fn time_of_containers(&self) -> Time {
        let mut all = Map::<Option<&Container>, (Time, Time)>::default();
        for (labels, &(first, last)) in self.profile.labels.iter().zip(&self.profile.label_times) {
            let known = all.entry(labels.container()).or_insert((first, last));
            *known = (known.0.min(first), known.1.max(last));
        }
        let summary = &self.profile.summary;
        let time = |&(first, last): &(Time, Time)| {
            let interval = summary.events[self.event].counter.interval();
            (last - first).saturating_add(interval).min(summary.cover.elapsed())
        };
        all.values().map(time).fold(0, Time::saturating_add)
    }

    pub(super) fn functions(&self) -> impl Iterator<Item = &Function> {
        self.profile.sites.iter().map(|site| &self.functions[site.function])
    }
}
