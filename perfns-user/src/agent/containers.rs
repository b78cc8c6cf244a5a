//! The containers that are there, with their figures. Their number is bounded, whatever a host does.

use std::sync::{Arc, Mutex, MutexGuard};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use crate::containers::is_sandbox;
use crate::model::{CgroupId, CgroupInfo, Container, MemoryFact, MemoryUsage, Usage};
use crate::profile::memory::Kill;
use crate::profile::{Map, Metadata, SampleInfo, names, running_event};
use crate::sys::Text;
use crate::sys::clock::{self, SECOND, Time};

/// So many have series of their own in the metrics.
const MAX_CONTAINERS: usize = 256;
/// So many can be scraped for profiles at once.
pub const MAX_SCRAPED_CONTAINERS: usize = 1024;
const MAX_QUOTAS: usize = 16;
const MAX_LABEL_CHARS: usize = 128;
const OTHERS: &str = "[other]";
/// Long enough for a scraper to see a container's last figures.
const KEEP_AFTER_END: Time = 300 * SECOND;
const CORES_WINDOW: Time = 10 * SECOND;

type Labels = Vec<(&'static str, String)>;
type Float = std::sync::atomic::AtomicU64;

#[derive(Clone, Default)]
pub struct Containers(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// By id, with the host's under `None`.
    known: Map<Option<Text>, Figures>,
    /// Of those past the limit, and of pods' sandboxes, which run nothing.
    others: Figures,
    /// Those past the limit that have not ended, each with when it was last seen.
    unlisted: Map<Option<Text>, (Option<Container>, Time)>,
    window_start: Time,
}

#[derive(Default)]
struct Figures {
    container: Option<Container>,
    seen_at: Time,
    running: Time,
    running_before_window: Time,
    cores: f64,
    /// The last reading of each quota above it.
    quotas: Map<(CgroupId, u32), Usage>,
    /// That of its outermost cgroup, with that one's path.
    memory: Option<(Text, MemoryUsage)>,
    kills: u64,
}

impl Containers {
    pub fn count(&self, sample: &SampleInfo, metadata: &dyn Metadata) {
        let events = &metadata.header().events;
        if running_event(events) == Some(sample.event) {
            let time = events[sample.event].counter.time_of_sample(sample.period);
            let cgroup = sample.nsinfo.as_ref().and_then(|nsinfo| metadata.cgroup_of(nsinfo));
            self.state()
                .see(cgroup.and_then(|cgroup| cgroup.container.as_ref()), sample.time)
                .running += time;
        }
    }

    pub fn measure(&self, readings: &[(CgroupId, Time, Usage)], metadata: &dyn Metadata) {
        for &(id, _, usage) in readings.iter().filter(|(.., usage)| usage.quota.is_some()) {
            let container = metadata.cgroup(id).and_then(|cgroup| cgroup.container.as_ref());
            let mut state = self.state();
            if let Some(figures) =
                container.and_then(|container| state.known.get_mut(&Some(container.id.clone())))
            {
                // A container can have any number of cgroups in turn.
                if figures.quotas.insert((id, usage.level), usage).is_none()
                    && figures.quotas.len() > MAX_QUOTAS
                {
                    figures.quotas.shift_remove_index(0);
                }
            }
        }
    }

    pub fn note_memory(&self, time: Time, fact: &MemoryFact, metadata: &dyn Metadata) {
        match fact {
            MemoryFact::Killed(victim) => {
                self.state().see(Kill::new(time, victim, metadata).container(), time).kills += 1
            }
            MemoryFact::Usage(id, usage) => {
                let Some(CgroupInfo { path, container: Some(container) }) =
                    metadata.cgroup(*id).map(|it| &**it)
                else {
                    return;
                };
                let mut state = self.state();
                let known = &mut state.see(Some(container), time).memory;
                if !known.as_ref().is_some_and(|(outer, _)| {
                    path != outer && path.as_path().starts_with(outer.as_path())
                }) {
                    *known = Some((path.clone(), *usage));
                }
            }
            MemoryFact::Freed { .. } | MemoryFact::Began => {}
        }
    }

    /// Every few seconds, it takes in the `living` ones, which may be idle.
    pub fn tick<'a>(&self, reached: Time, living: impl Iterator<Item = &'a Container>) {
        let mut state = self.state();
        let window = reached.saturating_sub(state.window_start);
        if window < CORES_WINDOW {
            return;
        }
        living.for_each(|container| _ = state.see(Some(container), reached));
        let State { known, others, unlisted, window_start } = &mut *state;
        unlisted.retain(|_, (_, seen_at)| !has_ended(*seen_at, reached));
        known.retain(|_, figures| figures.seen_at + KEEP_AFTER_END > clock::now());
        for figures in known.values_mut().chain([others]) {
            let before = std::mem::replace(&mut figures.running_before_window, figures.running);
            figures.cores = (figures.running - before) as f64 / window as f64;
        }
        *window_start = reached;
    }

    /// All of them, with or without series. `None` stands for all that runs in no container.
    pub fn list(&self) -> Vec<Option<Container>> {
        let state = self.state();
        let unlisted = state.unlisted.values().map(|(container, _)| container);
        state.known.values().map(|figures| &figures.container).chain(unlisted).cloned().collect()
    }

    pub fn register(&self, registry: &mut Registry) {
        let [memory, memory_limit] = [(); 2].map(|()| Family::<Labels, Gauge>::default());
        let [running, throttled, memory_pressure] =
            [(); 3].map(|()| Family::<Labels, Counter<f64, Float>>::default());
        let [periods, throttled_periods, kills] =
            [(); 3].map(|()| Family::<Labels, Counter>::default());
        let [cores, quota] = [(); 2].map(|()| Family::<Labels, Gauge<f64, Float>>::default());
        let state = self.state();
        let known =
            state.known.values().map(|figures| (labels(figures.container.as_ref()), figures));
        let others =
            (state.others.running > 0).then(|| (vec![("container", OTHERS.into())], &state.others));
        for (labels, figures) in known.chain(others) {
            let labels = Vec::from_iter(
                labels.into_iter().map(|(name, value): (_, String)| (name, escaped(&value))),
            );
            running.get_or_create(&labels).inc_by(figures.running as f64 / SECOND as f64);
            cores.get_or_create(&labels).set(figures.cores);
            kills.get_or_create(&labels).inc_by(figures.kills);
            // One that has ended has no memory, and the others' is not added up.
            let has_memory =
                figures.container.is_some() && !has_ended(figures.seen_at, clock::now());
            if let Some((_, usage)) = figures.memory.as_ref().filter(|_| has_memory) {
                for (kind, bytes) in MemoryUsage::PARTS.into_iter().zip(usage.parts) {
                    memory
                        .get_or_create(&[&labels[..], &[("kind", kind.into())]].concat())
                        .set(bytes as i64);
                }
                usage
                    .limit
                    .inspect(|&bytes| _ = memory_limit.get_or_create(&labels).set(bytes as i64));
                usage.pressure_us.inspect(|&us| {
                    _ = memory_pressure.get_or_create(&labels).inc_by(us as f64 / 1e6)
                });
            }
            let cpus = |usage: &Usage| {
                usage
                    .quota
                    .map_or(f64::MAX, |(allowed, period)| allowed as f64 / period.max(1) as f64)
            };
            let by_effect = |a: &&Usage, b: &&Usage| {
                a.throttled_us.cmp(&b.throttled_us).then(cpus(b).total_cmp(&cpus(a)))
            };
            if let Some(usage) = figures.quotas.values().max_by(by_effect) {
                throttled.get_or_create(&labels).inc_by(usage.throttled_us as f64 / 1e6);
                periods.get_or_create(&labels).inc_by(usage.periods);
                throttled_periods.get_or_create(&labels).inc_by(usage.throttled_periods);
                quota.get_or_create(&labels).set(cpus(usage));
            }
        }
        let registry = registry.sub_registry_with_prefix("perfns_container");
        registry.register("cpu_seconds", "Time on the CPU, by its samples", running);
        registry.register("cores", "Cores in use in the last ten seconds", cores);
        registry.register("quota_cores", "The CPU quota that holds it back most", quota);
        registry.register("periods", "Periods of that quota in which it ran", periods);
        registry.register(
            "throttled_periods",
            "Periods in which that quota ran out",
            throttled_periods,
        );
        registry.register("throttled_seconds", "Time throttled, added up over CPUs", throttled);
        registry.register("memory_bytes", "Memory in use, by kind", memory);
        registry.register("memory_limit_bytes", "The lowest limit on its memory", memory_limit);
        registry.register(
            "memory_pressure_seconds",
            "Time in which it waited for memory",
            memory_pressure,
        );
        registry.register(
            "oom_kills",
            "Processes that the kernel killed for want of memory",
            kills,
        );
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl State {
    fn see(&mut self, container: Option<&Container>, time: Time) -> &mut Figures {
        let id = container.map(|container| container.id.clone());
        if container.is_some_and(is_sandbox) {
            // It may have been seen before its name was known.
            self.known.shift_remove(&id);
            self.unlisted.swap_remove(&id);
            return &mut self.others;
        }
        if self.known.len() >= MAX_CONTAINERS && !self.known.contains_key(&id) {
            // A storm of short ones must not keep out those that stay.
            let Some(ended) = self.known.values().position(|it| has_ended(it.seen_at, time)) else {
                self.unlisted.insert(id, (container.cloned(), time));
                return &mut self.others;
            };
            self.known.shift_remove_index(ended);
        }
        self.unlisted.swap_remove(&id);
        let figures = self.known.entry(id).or_default();
        if figures.container.as_ref() != container {
            figures.container = container.cloned();
        }
        figures.seen_at = time;
        figures
    }
}

/// A container that lives is seen once in each window, even if it is idle.
fn has_ended(seen_at: Time, now: Time) -> bool {
    seen_at + 2 * CORES_WINDOW < now
}

/// Inert, and of bounded length.
pub fn labels(container: Option<&Container>) -> Labels {
    let Some(container) = container else { return vec![("container", names::HOST.into())] };
    let all = [
        ("container", Some(container.label())),
        ("container_id", Some(container.short_id())),
        ("pod", container.pod.clone()),
        ("namespace", container.pod_namespace.clone()),
    ];
    all.into_iter()
        .filter_map(|(name, text)| {
            Some((name, text?.inert().chars().take(MAX_LABEL_CHARS).collect()))
        })
        .collect()
}

/// The library writes a value as it is.
fn escaped(value: &str) -> String {
    value.replace('\\', r"\\").replace('"', "\\\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn all_living_containers_are_listed_and_sandboxes_take_no_place() {
        let container = |number: usize| Container {
            id: number.to_string().into(),
            name: Some(if number.is_multiple_of(2) { "POD" } else { "web" }.into()),
            pod: Some("shop".into()),
            ..Container::default()
        };
        let (containers, all) = (Containers::default(), Vec::from_iter((0..800).map(container)));
        let listed_after = |windows, living: &[Container]| {
            containers.tick(clock::now() + windows * CORES_WINDOW, living.iter());
            Vec::from_iter(containers.list().into_iter().map(Option::unwrap))
        };
        let webs = Vec::from_iter(all.iter().skip(1).step_by(2).cloned());
        assert_eq!(listed_after(1, &all), webs);
        assert_eq!(containers.state().known.len(), MAX_CONTAINERS);
        assert_eq!(listed_after(4, &all[..600]).len(), 300);
    }

    #[test]
    fn a_storm_of_hostile_containers_gives_few_series_and_no_syntax() {
        let containers = Containers::default();
        for id in 0..1000 {
            let name = Some(format!("a\"}} 1\n\\{}", "x".repeat(500)).into());
            let container = Container { id: id.to_string().into(), name, ..Container::default() };
            containers.state().see(Some(&container), 0).running += SECOND;
        }
        let (mut registry, mut text) = (Registry::default(), String::new());
        containers.register(&mut registry);
        prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
        let series: Vec<_> = text
            .lines()
            .filter(|line| line.starts_with("perfns_container_cpu_seconds_total"))
            .collect();
        assert_eq!(series.len(), MAX_CONTAINERS + 1);
        assert!(series.iter().any(|line| line.ends_with(r#"{container="[other]"} 744.0"#)));
        assert!(
            series.iter().all(|line| line.len() < 250)
                && text.contains(r#"{container="a\"} 1\\n\\xxx"#)
        );
    }
}
