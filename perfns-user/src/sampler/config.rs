//! What to sample, and the kernel attributes that follow from it.

use std::io;

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings as sys;
use rustix::param::page_size;

use crate::model::{CallGraph, Counter};
use crate::sys::{Attr, EventScope, PerfEvent, arch, procfs};

/// A mapping record with the longest path.
pub const LARGEST_SIDE_BAND_RECORD: usize = 4096 + 128;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub counters: Vec<Counter>,
    pub call_graph: CallGraph,
    /// The size of each ring, a power of two. `None` fits it to the sampling rate.
    pub pages: Option<usize>,
    /// Sample only on these CPUs.
    pub cpus: Option<Vec<u32>>,

    /// Take samples of the idle task too.
    pub samples_idle: bool,
}

impl Config {
    /// An event that follows a thread everywhere cannot be limited to some CPUs, and on a hybrid
    /// processor it counts on only one kind of core.
    pub(super) fn needs_an_event_per_cpu(&self) -> bool {
        self.cpus.is_some() || self.uses_hardware()
    }

    pub fn uses_hardware(&self) -> bool {
        self.counters.iter().any(|counter| counter.kind != sys::PERF_TYPE_SOFTWARE)
    }

    pub(super) fn sample_attr(&self, counter: &Counter, has_tracker: bool) -> Attr {
        let mut attr = counter.attr();
        // Hardware counters ignore this or refuse it, so their idle samples are dropped later.
        attr.set_exclude_idle((!self.samples_idle && counter.is_clock()).into());
        attr.sample_type = u64::from(
            sys::PERF_SAMPLE_IDENTIFIER
                | sys::PERF_SAMPLE_IP
                | sys::PERF_SAMPLE_TID
                | sys::PERF_SAMPLE_TIME
                | sys::PERF_SAMPLE_CPU,
        );
        // Asked for its period, a software event with a fixed one takes a sample at every count.
        if attr.freq() == 1 {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_PERIOD);
        }
        if !has_tracker {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_CGROUP);
        }
        if self.call_graph != CallGraph::None {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_CALLCHAIN);
            // Asking for the kernel's part takes privilege, even though it would be empty.
            attr.set_exclude_callchain_kernel((!counter.counts_kernel).into());
        }
        if let CallGraph::Dwarf { stack_bytes } = self.call_graph {
            let registers =
                [Some(arch::PERF_IP), Some(arch::PERF_SP), Some(arch::PERF_FP), arch::PERF_LINK];
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER);
            attr.sample_regs_user = registers.into_iter().flatten().map(|number| 1 << number).sum();
            attr.sample_stack_user = stack_bytes;
            attr.set_exclude_callchain_user(1);
        }
        attr
    }

    /// Enough for the samples of a sixteenth of a second, in which the reader should get its turn.
    pub(super) fn sample_pages(&self) -> usize {
        let record = match self.call_graph {
            CallGraph::None => 64,
            CallGraph::FramePointers => 512,
            CallGraph::Dwarf { stack_bytes } => 512 + stack_bytes as usize,
        };
        let rate =
            self.counters.iter().map(Counter::samples_per_second).fold(0, u64::saturating_add);
        let least = if rate < 500 { (128 << 10).max(8 * record) } else { 512 << 10 };
        let bytes = (rate as usize / 16).saturating_mul(record).clamp(least, 8 << 20);
        self.pages.unwrap_or((bytes / page_size()).next_power_of_two())
    }

    pub(super) fn side_band_pages(&self) -> usize {
        let least = (3 * LARGEST_SIDE_BAND_RECORD).div_ceil(page_size()).next_power_of_two();
        let usual = (256 << 10) / page_size();
        self.pages.unwrap_or(usual).min(16 * usual).max(least)
    }
}

/// The attributes of the event that reports forks, execs, names and mappings.
pub(super) fn side_band_attr(has_tracker: bool) -> Attr {
    let mut attr = Counter::dummy().attr();
    attr.sample_type = u64::from(sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME);
    attr.set_task(1);
    attr.set_comm(1);
    attr.set_comm_exec(1);
    attr.set_mmap(1);
    attr.set_mmap2(1);
    // Never `build_id`: on Linux 6.1 it leaves its flag set in other recorders' records.
    if !has_tracker {
        attr.set_cgroup(1);
        attr.set_namespaces(1);
        // These records need CAP_PERFMON.
        attr.set_namespaces(probe(&attr).is_ok().into());
    }
    attr
}

/// Whether this process may open such an event on itself.
pub fn probe(attr: &Attr) -> io::Result<()> {
    let mut attr = *attr;
    attr.set_disabled(1);
    PerfEvent::open(&attr, EventScope::Ourselves, None).map(drop)
}

/// The event does not exist, or not on one CPU.
#[derive(Debug)]
pub struct Unsupported(String);

impl std::error::Error for Unsupported {}

impl std::fmt::Display for Unsupported {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            formatter,
            "this machine cannot sample the event '{}' (most virtual machines have no hardware counters): use -e cpu-clock",
            self.0
        )
    }
}

/// Says why the kernel refused an event, and what to do about it.
pub fn explain<T>(result: io::Result<T>, name: &str) -> Result<T> {
    result.map_err(|error| match error.raw_os_error().unwrap_or(0) {
        libc::EACCES | libc::EPERM => {
            let level = procfs::sysctl("perf_event_paranoid").unwrap_or(2);
            // Debian and Ubuntu add levels at which only CAP_SYS_ADMIN will do.
            let also = if level > 2 { " and set it to 2" } else { "" };
            anyhow!("no permission to sample '{name}' here (kernel.perf_event_paranoid is {level}): run this with sudo, or grant CAP_PERFMON and CAP_BPF{also}")
        }
        libc::ENOENT | libc::EOPNOTSUPP | libc::ENODEV => Unsupported(name.into()).into(),
        libc::EMFILE | libc::ENFILE => {
            let limit = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(0);
            anyhow!("each thread needs descriptors on each CPU, and the limit of {limit} open files is in the way: raise `ulimit -Hn`, or select a cgroup with --cgroup")
        }
        _ => anyhow!("the kernel refused the event '{name}' ({error}): run `perfns-user doctor`, or try -e cpu-clock"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Rate;

    #[test]
    fn a_hardware_counter_is_opened_on_each_cpu_even_for_one_thread() {
        let config = |event| Config {
            counters: vec![Counter::parse(event, Rate::Frequency(99)).unwrap()],
            call_graph: CallGraph::None,
            pages: None,
            cpus: None,

            samples_idle: true,
        };
        let needs = ["cycles", "LLC-loads", "r1a8", "cpu-clock"]
            .map(|event| config(event).needs_an_event_per_cpu());
        assert_eq!(needs, [true, true, true, false]);
    }
}
