//! Each container's memory, whether it keeps growing, and the kills for want of it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;

use crate::model::MemoryUsage;
use crate::profile::memory::{Growth, Kill, Totals, size};
use crate::profile::{Functions, Homonyms, Summary, names, percent};
use crate::sys::Pid;
use crate::sys::clock::SECOND;
use crate::sys::time_text::{local, rounded_duration};

const NOTABLE_PRESSURE_PERCENT: f64 = 10.0;
const MAX_TOLD_CALLERS: usize = 4;

/// As of the last reading.
#[derive(Serialize)]
pub struct ContainerMemory {
    container: Option<String>,
    cgroup: String,
    total_bytes: u64,
    #[serde(flatten)]
    parts: BTreeMap<String, u64>,
    peak_bytes: u64,
    limit_bytes: Option<u64>,
    pressure_percent: Option<f64>,
    /// These two are only there for steady growth.
    growth_bytes_per_second: Option<f64>,
    seconds_to_limit: Option<f64>,
    /// A systemd service or a plain cgroup may have much that was not recorded.
    #[serde(skip)]
    pub is_of_a_container: bool,
    #[serde(skip)]
    pub cells: Vec<String>,
}

#[derive(Serialize)]
pub struct KillJson {
    pub wall_time_ns: i64,
    container: Option<String>,
    container_name: Option<String>,
    cgroup: Option<String>,
    pid: Pid,
    comm: String,
    limit_bytes: Option<u64>,
    /// The functions that asked for the memory, innermost first.
    stack: Vec<String>,
    #[serde(skip)]
    pub sentence: String,
}

pub const TITLES: [&str; 7] =
    ["Memory", "Heap", "Page cache", "tmpfs", "Kernel", "Limit", "Container"];

/// The largest first.
pub fn by_container(summary: &Summary) -> Vec<ContainerMemory> {
    let end = summary.cover.span().map_or(0, |span| span.end);
    let mut all =
        Vec::from_iter(summary.memory.values().map(|totals| ContainerMemory::new(totals, end)));
    all.sort_by_key(|memory| Reverse(memory.total_bytes));
    all
}

impl ContainerMemory {
    fn new(totals: &Totals, end: i64) -> Self {
        let ((start, first), (time, last), growth) =
            (totals.first(), totals.last(), totals.growth(end));
        let container = totals.cgroup.container.as_ref();
        let waited =
            last.pressure_us.zip(first.pressure_us).map(|(last, first)| last.saturating_sub(first));
        let elapsed = Some(end.max(time).abs_diff(start)).filter(|&elapsed| elapsed >= SECOND);
        let [heap, page_cache, tmpfs, kernel, sockets] = last.parts;
        let sizes = [last.total, heap, page_cache, tmpfs, kernel.saturating_add(sockets)].map(size);
        Self {
            container: container.map(|container| names::container(Some(container))),
            cgroup: totals.cgroup.path.to_string(),
            total_bytes: last.total,
            parts: MemoryUsage::PARTS
                .iter()
                .map(|part| format!("{part}_bytes"))
                .zip(last.parts)
                .collect(),
            peak_bytes: totals.peak.total,
            limit_bytes: last.limit,
            pressure_percent: waited.zip(elapsed).map(|(us, ns)| percent(us, ns / 1000).min(100.0)),
            growth_bytes_per_second: growth.as_ref().map(|growth| growth.bytes_per_second),
            seconds_to_limit: growth.and_then(|growth| growth.seconds_to_limit),
            is_of_a_container: container.is_some_and(|container| !container.is_systemd_service()),
            cells: sizes
                .into_iter()
                .chain([last.limit.map_or("-".into(), size), totals.name()])
                .collect(),
        }
    }

    /// `None` if there is nothing to point out.
    pub fn describe(&self) -> Option<String> {
        let growth = self.growth_bytes_per_second.map(|bytes_per_second| {
            describe_growth(&Growth { bytes_per_second, seconds_to_limit: self.seconds_to_limit })
        });
        let pressure = self.pressure_percent.filter(|&share| share >= NOTABLE_PRESSURE_PERCENT);
        let pressure = pressure.map(|share| format!("waited for memory {share:.0}% of the time"));
        let phrases = Vec::from_iter(growth.into_iter().chain(pressure));
        let name = self.container.as_ref().unwrap_or(&self.cgroup);
        (!phrases.is_empty()).then(|| format!("{name} {}", phrases.join("; it ")))
    }

    pub fn is_growing(&self) -> bool {
        self.growth_bytes_per_second.is_some()
    }
}

/// As what follows a container's name.
pub fn describe_growth(Growth { bytes_per_second, seconds_to_limit }: &Growth) -> String {
    let left = seconds_to_limit
        .map(|seconds| rounded_duration((seconds.ceil() as u64).saturating_mul(SECOND)));
    let left = left.map(|time| format!(", and at that rate reaches its limit in {time}"));
    format!(
        "grew steadily by {} a minute{}",
        size((60.0 * bytes_per_second) as u64),
        left.unwrap_or_default()
    )
}

/// With its time of day.
pub fn describe_kill(kill: &Kill) -> String {
    format!("{}, {}", local(kill.wall_time).strftime("At %F %T"), kill.describe())
}

impl KillJson {
    pub fn new(kill: &Kill, functions: &Functions, homonyms: &Homonyms) -> Self {
        let stack = Vec::from_iter(kill.request.iter().map(|&id| homonyms.name(&functions[id])));
        let request = match &stack[..stack.len().min(MAX_TOLD_CALLERS)] {
            [] => String::new(),
            innermost => format!(". The request came from {}", innermost.join(" ← ")),
        };
        Self {
            wall_time_ns: kill.wall_time,
            container: kill.container().map(|container| container.id.to_string()),
            container_name: kill.container().map(|container| names::container(Some(container))),
            cgroup: kill.cgroup.as_ref().map(|cgroup| cgroup.path.to_string()),
            pid: kill.victim.ids.pid,
            comm: kill.victim.comm.for_json().into(),
            limit_bytes: kill.victim.limit_bytes,
            sentence: describe_kill(kill) + &request,
            stack,
        }
    }
}
