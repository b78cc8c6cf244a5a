//! The agent's figures, for Prometheus.

use std::sync::atomic::{AtomicI32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::Registry;

use super::containers::Containers;
use super::push::PushFigures;
use crate::model::{Event, Fact, Losses};
use crate::output::recording::Tally;
use crate::profile::{Item, Metadata};
use crate::recorder::Recorder;
use crate::sys::clock::{self, SECOND};
use crate::sys::{Pid, procfs};
use crate::tracker::ThreadMap;

type Ratio = Gauge<f64, AtomicU64>;
type LossCause = [(&'static str, &'static str); 1];

/// The loop ticks more often than once a second.
const STALLED_AFTER: u64 = 15 * SECOND;

#[derive(Clone, Default)]
pub struct Metrics(Arc<Figures>);

#[derive(Default)]
struct Figures {
    containers: Containers,
    push: PushFigures,
    samples: Counter,
    stack_copies: Counter,
    named_ratio: Ratio,
    lost: Family<LossCause, Counter>,
    threads: Gauge,
    map_entries: Gauge,
    map_fill: Ratio,
    store_bytes: Gauge,
    segment_bytes: Gauge,
    segments: Gauge,
    is_writing: Gauge,
    has_ebpf: Gauge,
    cpu_seconds: Counter<f64, AtomicU64>,
    resident_bytes: Gauge,
    open_fds: Gauge,
    /// The recorder's totals as of the last look.
    counted_losses: Mutex<Losses>,
    counted_copies: AtomicU64,
    /// The thread map and its capacity. Counting its entries is left until somebody asks.
    thread_map: Mutex<Option<(ThreadMap, u32)>>,
    fetcher: AtomicI32,
    ticked_at: AtomicU64,
    problems: Mutex<Vec<String>>,
}

impl Metrics {
    pub fn containers(&self) -> &Containers {
        &self.0.containers
    }

    pub fn push(&self) -> PushFigures {
        self.0.push.clone()
    }

    pub fn count(&self, item: &Item<'_>, metadata: &dyn Metadata) {
        match item {
            Item::Sample(sample) if sample.info.is_shown(&metadata.header().events) => {
                self.0.samples.inc();
                self.0.containers.count(sample.info, metadata);
            }
            Item::Event(_, Event::LostSamples(count)) => self.lose("samples", *count),
            Item::Event(_, Event::Throttled) => self.lose("throttled", 1),
            Item::Event(time, Event::Fact(Fact::Memory(fact))) => {
                self.0.containers.note_memory(*time, fact, metadata)
            }
            _ => {}
        }
    }

    /// Counts samples that could not be written.
    pub fn dropped(&self, samples: u64) {
        self.lose("disk", samples);
    }

    pub fn named(&self, segment: Tally) {
        if segment.samples > 0 {
            self.0
                .named_ratio
                .set(segment.named.min(segment.samples) as f64 / segment.samples as f64);
        }
    }

    pub fn stored(&self, store_bytes: u64, segment_bytes: u64, segments: usize, is_writing: bool) {
        self.0.store_bytes.set(store_bytes as i64);
        self.0.segment_bytes.set(segment_bytes as i64);
        self.0.segments.set(segments as i64);
        self.0.is_writing.set(is_writing.into());
    }

    pub fn observe(&self, recorder: &Recorder, max_threads: u32) {
        let now = recorder.losses();
        let before = self
            .0
            .counted_losses
            .lock()
            .map(|mut counted| std::mem::replace(&mut *counted, now))
            .unwrap_or_default();
        let new = now.since(before);
        for (cause, count) in [
            ("samples", 0),
            ("side_band", new.side_band),
            ("tracker_ring", new.tracker_ring),
            ("tracker_map", new.tracker_map),
            ("skipped_hooks", new.skipped_hooks),
            ("disk", 0),
            ("throttled", 0),
        ] {
            self.lose(cause, count);
        }
        let copies = recorder.stack_copies();
        let counted = self.0.counted_copies.swap(copies, Ordering::Relaxed);
        self.0.stack_copies.inc_by(copies.saturating_sub(counted));
        if let Ok(mut map) = self.0.thread_map.try_lock()
            && map.is_none()
        {
            *map = recorder.source.tracker.as_ref().and_then(|tracker| {
                Some((
                    ThreadMap::from_fd(tracker.thread_map_fd().try_clone_to_owned().ok()?).ok()?,
                    max_threads,
                ))
            });
        }
        let metadata = recorder.known();
        let cgroups =
            recorder.model().threads().filter_map(|thread| metadata.cgroup_of(thread.nsinfo()?));
        self.0
            .containers
            .tick(metadata.reached(), cgroups.filter_map(|cgroup| cgroup.container.as_ref()));
        self.0.has_ebpf.set(recorder.source.tracker.is_some().into());
        self.0.threads.set(recorder.model().threads().len() as i64);
        self.0.fetcher.store(recorder.fetcher_pid().map_or(0, |pid| pid.0), Ordering::Relaxed);
        self.0.ticked_at.store(clock::now(), Ordering::Relaxed);
    }

    /// Lets go of a recorder that is being replaced, whose successor counts from zero.
    pub fn retire(&self, recorder: &Recorder) {
        self.observe(recorder, 0);
        self.0.counted_copies.store(0, Ordering::Relaxed);
        if let Ok(mut counted) = self.0.counted_losses.lock() {
            *counted = Losses::default();
        }
        if let Ok(mut map) = self.0.thread_map.lock() {
            *map = None;
        }
    }

    pub fn set_problems(&self, problems: Vec<String>) {
        let Ok(mut known) = self.0.problems.lock() else { return };
        for problem in problems.iter().filter(|problem| !known.contains(problem)) {
            tracing::warn!(problem, "unhealthy");
        }
        if problems.is_empty() && !known.is_empty() {
            tracing::info!("healthy again");
        }
        *known = problems;
    }

    /// `Err` says what is wrong, in a line for each problem.
    pub fn health(&self) -> Result<&'static str, String> {
        if clock::now().saturating_sub(self.0.ticked_at.load(Ordering::Relaxed)) > STALLED_AFTER {
            return Err("the recording loop has stalled\n".into());
        }
        match self.0.problems.lock().as_deref() {
            Ok(problems) if !problems.is_empty() => Err(problems.join("\n") + "\n"),
            _ => Ok("ok\n"),
        }
    }

    /// In the OpenMetrics text format.
    pub fn render(&self) -> String {
        let figures = &*self.0;
        self.refresh();
        let mut registry = Registry::default();
        registry.register("perfns_samples", "Samples taken", figures.samples.clone());
        registry.register(
            "perfns_stack_copies",
            "Samples whose stack was copied, because eBPF could not unwind it",
            figures.stack_copies.clone(),
        );
        registry.register(
            "perfns_named_ratio",
            "Share of the last finished segment's samples whose leaf has a name",
            figures.named_ratio.clone(),
        );
        registry.register(
            "perfns_lost",
            "Samples and records lost, by cause",
            figures.lost.clone(),
        );
        registry.register("perfns_threads", "Threads that are modelled", figures.threads.clone());
        registry.register(
            "perfns_thread_map_entries",
            "Entries in the eBPF thread map",
            figures.map_entries.clone(),
        );
        registry.register(
            "perfns_thread_map_fill_ratio",
            "Share of the eBPF thread map in use",
            figures.map_fill.clone(),
        );
        registry.register(
            "perfns_store_bytes",
            "Size of the store of sampled files",
            figures.store_bytes.clone(),
        );
        registry.register(
            "perfns_segment_bytes",
            "Size of all segments",
            figures.segment_bytes.clone(),
        );
        registry.register("perfns_segments", "Finished segments", figures.segments.clone());
        registry.register(
            "perfns_writing",
            "1 unless samples are being dropped because the folder cannot be written",
            figures.is_writing.clone(),
        );
        registry.register(
            "process_cpu_seconds",
            "CPU time of the agent and its fetcher",
            figures.cpu_seconds.clone(),
        );
        registry.register(
            "process_resident_memory_bytes",
            "Resident memory of the agent and its fetcher",
            figures.resident_bytes.clone(),
        );
        registry.register(
            "process_open_fds",
            "Open descriptors of the agent and its fetcher",
            figures.open_fds.clone(),
        );
        registry.register(
            "perfns_ebpf",
            "1 with eBPF. Without it, stacks are cut and short-lived programs lose their names",
            figures.has_ebpf.clone(),
        );
        let PushFigures { sent, dropped, waiting, sent_samples, dropped_samples } = self.push();
        registry.register(
            "perfns_pushed_samples",
            "Samples that the OTLP receiver has accepted",
            sent_samples,
        );
        registry.register(
            "perfns_refused_samples",
            "Samples in the parts that it refused",
            dropped_samples,
        );
        registry.register(
            "perfns_pushed_segments",
            "Segments that had samples, and of which it has accepted all",
            sent,
        );
        registry.register(
            "perfns_unpushed_segments",
            "Segments of which it refused a part, or that were removed first",
            dropped,
        );
        registry.register(
            "perfns_push_backlog_segments",
            "Finished segments that wait to be pushed",
            waiting,
        );
        figures.containers.register(&mut registry);
        let mut text = String::new();
        let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
        text
    }

    fn refresh(&self) {
        let figures = &*self.0;
        if let Ok(Some((map, capacity))) = figures.thread_map.lock().as_deref() {
            let entries = map.entries();
            figures.map_entries.set(entries as i64);
            figures.map_fill.set(entries as f64 / f64::from(*capacity));
        }
        let own = [Pid(std::process::id() as i32), Pid(figures.fetcher.load(Ordering::Relaxed))];
        let usage: Vec<_> = own.into_iter().filter_map(procfs::own_usage).collect();
        let cpu_seconds: f64 = usage.iter().map(|process| process.cpu_seconds).sum();
        figures.cpu_seconds.inc_by((cpu_seconds - figures.cpu_seconds.get()).max(0.0));
        figures.resident_bytes.set(usage.iter().map(|process| process.resident_bytes as i64).sum());
        figures.open_fds.set(usage.iter().map(|process| process.descriptors as i64).sum());
    }

    fn lose(&self, cause: &'static str, count: u64) {
        self.0.lost.get_or_create(&[("cause", cause)]).inc_by(count);
    }
}

/// The older text format, which differs in that a counter's family is named with its `_total`.
pub fn to_prometheus_text(open_metrics: &str) -> String {
    let counters: Vec<_> = open_metrics
        .lines()
        .filter_map(|line| line.strip_prefix("# TYPE ")?.strip_suffix(" counter"))
        .collect();
    let convert = |line: &str| {
        let family = line.strip_prefix("# ").and_then(|comment| comment.split(' ').nth(1));
        match family.filter(|family| counters.contains(family)) {
            Some(name) => line.replacen(name, &format!("{name}_total"), 1) + "\n",
            None => format!("{line}\n"),
        }
    };
    open_metrics.lines().filter(|&line| line != "# EOF").map(convert).collect()
}
