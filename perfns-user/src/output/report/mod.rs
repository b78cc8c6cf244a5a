//! `report`: where the time went, by container and then by function.

mod call_graph;
mod explain;
mod header;
mod limits;
mod rows;
mod text;

use serde::Serialize;

pub use self::call_graph::CallGraphOptions;
pub use self::explain::{Explanation, warn_of_broken_stacks};
pub use self::header::HeaderInfo;
use self::limits::Limit;
use self::rows::Row;
use super::events;
use crate::model::Container;
use crate::profile::{Functions, Key, Labels, Map, Profile, Weight, names, percent};
use crate::sys::Text;

pub const DEFAULT_KEYS: [Key; 3] = [Key::Comm, Key::Dso, Key::Symbol];

pub struct Options {
    /// Empty for the default.
    pub keys: Vec<Key>,
    pub children: bool,
    pub call_graph: CallGraphOptions,
    pub percent_limit: f64,
    /// Percentages are of the samples that are shown, not of all.
    pub is_relative: bool,
    pub shows_samples: bool,
}

/// Serialised, this is `report --json`.
#[derive(Serialize)]
pub struct Report {
    samples: u64,
    lost_samples: u64,
    throttles: u64,
    idle_samples: u64,
    partial: bool,
    cpu_limits: Vec<Limit>,
    events: Vec<Section>,
    #[serde(skip)]
    options: Options,
}

#[derive(Serialize)]
struct Section {
    event: String,
    #[serde(flatten)]
    weight: Weight,
    /// What the percentages are of.
    total_period: u128,
    containers: Vec<ContainerShare>,
    rows: Vec<Row>,
}

#[derive(Serialize)]
struct ContainerShare {
    name: String,
    id: Option<String>,
    image: Option<String>,
    pod: Option<String>,
    percent: f64,
    #[serde(flatten)]
    weight: Weight,
}

impl Report {
    pub fn new(profile: &Profile, functions: &Functions, mut options: Options) -> Self {
        if options.keys.is_empty() {
            let mut containers = profile.labels.iter().filter_map(Labels::container);
            let has_containers = containers.any(|container| !container.is_systemd_service());
            options.keys =
                has_containers.then_some(Key::Container).into_iter().chain(DEFAULT_KEYS).collect();
        }
        let summary = &profile.summary;
        Self {
            samples: summary.samples,
            lost_samples: summary.lost_samples,
            throttles: summary.throttles,
            idle_samples: summary.idle_samples,
            partial: !summary.damage.is_empty(),
            cpu_limits: summary.cpu_limits().iter().map(Limit::new).collect(),
            events: (0..summary.events.len())
                .map(|event| Section::new(profile, functions, event, &options))
                .collect(),
            options,
        }
    }
}

impl Section {
    fn new(profile: &Profile, functions: &Functions, event: usize, options: &Options) -> Self {
        let (mut weight, mut by_labels) = (Weight::default(), Map::<usize, Weight>::default());
        for entry in profile.entries_of(event) {
            weight += entry.weight;
            *by_labels.entry(entry.labels).or_default() += entry.weight;
        }
        let mut by_container = Map::<Option<&Container>, Weight>::default();
        for (labels, weight) in by_labels {
            *by_container.entry(profile.labels[labels].container()).or_default() += weight;
        }
        by_container.sort_by(|_, a, _, b| b.cmp(a));

        let total_period =
            if options.is_relative { weight.period } else { profile.summary.periods[event] };
        let share = |(container, weight): (Option<&Container>, Weight)| ContainerShare {
            name: names::container(container),
            id: container.map(|container| container.id.to_string()),
            image: container.and_then(|container| container.image.as_ref()).map(Text::to_string),
            pod: container.and_then(names::pod),
            percent: percent(weight.period, total_period),
            weight,
        };
        Self {
            event: events::name(&profile.summary.events, event),
            weight,
            total_period,
            containers: by_container.into_iter().map(share).collect(),
            rows: rows::build(profile, functions, event, total_period, options),
        }
    }
}
