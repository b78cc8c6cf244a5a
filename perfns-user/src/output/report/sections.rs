//! A report as data: one section for each event.

use serde::Serialize;

use super::limits::Limit;
use super::memory::{self, ContainerMemory, KillJson};
use super::options::{DEFAULT_KEYS, Options};
use super::rows::Row;
use super::times::Times;
use super::{idleness, rows, times};
use crate::model::{Container, Measure};
use crate::output::events;
use crate::profile::memory::collector_shares;
use crate::profile::{
    Functions, Homonyms, Key, Labels, Map, Profile, Weight, names, percent, running_event,
    unread_tasks,
};
use crate::sys::Text;

/// Serialised, this is `report --json`.
#[derive(Serialize)]
pub struct Report {
    pub(super) samples: u64,
    pub(super) lost_samples: u64,
    /// All that was lost, in words and with shares.
    pub(super) loss: Option<String>,
    pub(super) throttles: u64,
    pub(super) idle_samples: u64,
    pub(super) partial: bool,
    /// How long samples were being taken.
    pub(super) elapsed_ns: u64,
    pub(super) cpu_limits: Vec<Limit>,
    pub(super) memory: Vec<ContainerMemory>,
    pub(super) oom_kills: Vec<KillJson>,
    /// Only with waits.
    pub(super) times: Vec<Times>,
    /// Only without them.
    pub(super) hardly_ran: Vec<idleness::HardlyRan>,
    /// The kinds of task whose waits are missing.
    pub(super) unread_tasks: Vec<&'static str>,
    pub(super) events: Vec<Section>,
    #[serde(skip)]
    pub(super) has_waits: bool,
    #[serde(skip)]
    pub(super) has_memory_samples: bool,
    /// The containers in which collecting garbage takes a notable share of the CPU.
    #[serde(skip)]
    pub(super) collectors: Vec<String>,
    #[serde(skip)]
    pub(super) options: Options,
}

#[derive(Serialize)]
pub(super) struct Section {
    pub(super) event: String,
    #[serde(flatten)]
    pub(super) weight: Weight,
    /// What the percentages are of.
    pub(super) total_period: u128,
    pub(super) containers: Vec<ContainerShare>,
    pub(super) rows: Vec<Row>,
    #[serde(skip)]
    pub(super) keys: Vec<Key>,
    #[serde(skip)]
    pub(super) measure: Measure,
}

#[derive(Serialize)]
pub(super) struct ContainerShare {
    pub(super) name: String,
    pub(super) id: Option<String>,
    pub(super) image: Option<String>,
    pub(super) pod: Option<String>,
    pub(super) percent: f64,
    /// `None` for an event that does not tell time.
    pub(super) cores: Option<f64>,
    /// Of its own time on the CPU. `None` without whole stacks, and for other events.
    pub(super) gc_percent: Option<f64>,
    #[serde(flatten)]
    pub(super) weight: Weight,
}

impl Report {
    pub fn new(profile: &Profile, functions: &Functions, options: Options) -> Self {
        let summary = &profile.summary;
        let (limits, has_waits) = (summary.cpu_limits(), summary.wait_event().is_some());
        let homonyms = Homonyms::among(
            summary
                .kills
                .iter()
                .flat_map(|kill| &kill.request)
                .filter_map(|&it| functions[it].source.as_ref()),
        );
        let running =
            running_event(&summary.events).filter(|&it| summary.events[it].has_call_chains);
        let collectors = running.map(|event| collector_shares(profile, functions, event));
        let is_shown = |event| match options.event {
            Some(only) => only == event,
            None if summary.task_event() == Some(event) => {
                profile.entries_of(event).next().is_some()
            }
            None => !options.has_only_waits || summary.is_waiting(event),
        };
        Self {
            unread_tasks: if has_waits {
                unread_tasks(functions, summary.has_tasks)
            } else {
                Vec::new()
            },
            samples: summary.samples,
            lost_samples: summary.lost_samples,
            loss: summary.loss().describe(),
            throttles: summary.throttles,
            idle_samples: summary.idle_samples,
            partial: !summary.damage.is_empty(),
            elapsed_ns: summary.cover.elapsed(),
            cpu_limits: limits.iter().map(Limit::new).collect(),
            times: if has_waits && !options.has_only_waits {
                times::by_container(profile)
            } else {
                Vec::new()
            },
            hardly_ran: if has_waits { Vec::new() } else { idleness::find(profile, &limits) },
            has_waits,
            memory: memory::by_container(summary),
            oom_kills: summary
                .kills
                .iter()
                .map(|kill| KillJson::new(kill, functions, &homonyms))
                .collect(),
            has_memory_samples: summary.event_of(Measure::Memory).is_some(),
            collectors: collectors.iter().flatten().filter_map(describe_collector).collect(),
            events: (0..summary.events.len())
                .filter(|&event| !options.omits_sections && is_shown(event))
                .map(|event| {
                    let collectors = collectors.as_ref().filter(|_| Some(event) == running);
                    Section::new(profile, functions, event, collectors, &options)
                })
                .collect(),
            options,
        }
    }
}

impl Section {
    pub(super) fn new(
        profile: &Profile,
        functions: &Functions,
        event: usize,
        collectors: Option<&Map<Option<&Container>, f64>>,
        options: &Options,
    ) -> Self {
        let (by_container, mut weight) = (profile.by_container(event), Weight::default());
        by_container.values().for_each(|&own| weight += own);
        let total_period =
            if options.is_relative { weight.period } else { profile.summary.periods[event] };
        let share = |(container, weight): (Option<&Container>, Weight)| ContainerShare {
            name: names::container(container),
            id: container.map(|container| container.id.to_string()),
            image: container.and_then(|container| container.image.as_ref()).map(Text::to_string),
            pod: container.and_then(names::pod),
            percent: percent(weight.period, total_period),
            cores: profile.summary.cores(event, weight),
            gc_percent: collectors.map(|all| all.get(&container).copied().unwrap_or(0.0)),
            weight,
        };
        let keys = if options.keys.is_empty() {
            default_keys(profile, event)
        } else {
            options.keys.clone()
        };
        Self {
            event: events::name(&profile.summary.events, event),
            weight,
            total_period,
            containers: by_container.into_iter().map(share).collect(),
            rows: rows::build(profile, functions, event, total_period, &keys, options),
            keys,
            measure: profile.summary.measure(event),
        }
    }
}

fn describe_collector((container, &share): (&Option<&Container>, &f64)) -> Option<String> {
    const NOTABLE_PERCENT: f64 = 5.0;
    let name = names::container(*container);
    (share >= NOTABLE_PERCENT)
        .then(|| format!("{name} spent {share:.0}% of its CPU time collecting garbage"))
}

fn default_keys(profile: &Profile, event: usize) -> Vec<Key> {
    let mut containers = profile.labels.iter().filter_map(Labels::container);
    let has_containers = containers.any(|container| !container.is_systemd_service());
    let any =
        |has: fn(&Labels) -> bool| profile.labels.iter().any(|it| it.event == event && has(it));
    let is_shown = |key: &Key| match key {
        Key::Wait => profile.summary.wait_event() == Some(event),
        Key::WaitsFor => any(|labels| labels.waits_for.is_some()),
        Key::Container => has_containers,
        Key::Thread => any(|labels| labels.thread_name.is_some() && labels.wait.is_some()),
        Key::Call => any(|labels| labels.call.is_some()),
        _ => true,
    };
    [Key::Wait, Key::WaitsFor, Key::Container]
        .into_iter()
        .chain(DEFAULT_KEYS)
        .filter(is_shown)
        .collect()
}
