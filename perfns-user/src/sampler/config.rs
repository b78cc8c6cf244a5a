//! What to sample, and the kernel attributes that follow from it.

use std::io;

use anyhow::{Result, anyhow};
use perf_event_open_sys::bindings as sys;
use perfns_common::memory::{LEAST_BLOCK_INTERVAL_BITS, LEAST_INTERVAL_BITS};
use perfns_common::unwind::FALLBACK_STACK_BYTES;

use crate::model::{CallGraph, Counter};
use crate::sys::clock::SECOND;
use crate::sys::{Attr, EventScope, KernelFaults, PerfEvent, arch, procfs};

const EVERY_SAMPLE: u32 = sys::PERF_SAMPLE_IDENTIFIER
    | sys::PERF_SAMPLE_IP
    | sys::PERF_SAMPLE_TID
    | sys::PERF_SAMPLE_TIME
    | sys::PERF_SAMPLE_CPU;
/// Deep enough for a compiler's recursion. It costs ring space only, since no stack is written.
pub const DEFAULT_STACK_BYTES: u32 = 32 << 10;
/// A sample of a wait delays a thread that has just been woken, so they are rarer than others.
const SHORTEST_WAIT_INTERVAL: u64 = 1 << 20;
/// With this, samples take about 1% of a thread that does nothing but take memory.
const SHORTEST_MEMORY_INTERVAL: u64 = 1 << 21;

#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    pub counters: Vec<Counter>,
    pub call_graph: CallGraph,
    /// The size of each ring, a power of two. `None` fits it to the sampling rate.
    pub pages: Option<usize>,
    /// Sample only on these CPUs.
    pub cpus: Option<Vec<u32>>,
    /// Sample waits too.
    pub off_cpu: bool,
    /// Sample the pages that are made resident too.
    pub memory: bool,
    /// Sample allocators' blocks too. It needs `memory`.
    pub allocations: bool,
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

    /// Whether the sample program should unwind, if there is one.
    pub fn unwinds_in_kernel(&self) -> bool {
        self.call_graph == CallGraph::Auto && self.may_read_stacks_in_kernel()
    }

    /// Whether it should add a runtime's innermost frame to samples that have no stack.
    pub fn adds_leaf_function(&self) -> bool {
        self.call_graph == CallGraph::None && self.may_read_stacks_in_kernel()
    }

    /// The shortest interval between samples of waits: about the first event's, and a power of two.
    pub fn wait_interval(&self) -> Option<u64> {
        let rate = self.counters.first().filter(|_| self.off_cpu)?.samples_per_second();
        Some(1 << (SECOND / rate.max(1)).max(SHORTEST_WAIT_INTERVAL).ilog2())
    }

    /// The recording's events, of which those that are not shown are the last.
    pub fn events(&self) -> Vec<Counter> {
        let waits = self.wait_interval().into_iter().flat_map(Counter::of_waits);
        let memory = self.memory.then(|| Counter::of_memory(1 << LEAST_INTERVAL_BITS));
        let mut all = Vec::from_iter(
            self.counters.iter().cloned().chain(waits).chain(memory.into_iter().flatten()),
        );
        let blocks = Counter::of_allocations(1 << LEAST_BLOCK_INTERVAL_BITS);
        all.extend(self.allocations.then_some(blocks));
        all.extend(self.reads_kills().then(Counter::of_kills));
        all.sort_by_key(|counter| !counter.is_shown());
        all
    }

    /// The time between a CPU's samples of memory in the long run, as a power of two.
    pub fn memory_interval(&self) -> Option<u64> {
        let rate = self.counters.first().filter(|_| self.memory)?.samples_per_second();
        Some(1 << (SECOND / rate.max(1)).max(SHORTEST_MEMORY_INTERVAL).ilog2())
    }

    /// Whether a kill gets the stack that asked for the memory.
    pub fn reads_kills(&self) -> bool {
        self.unwinds_in_kernel() && self.cpus.is_none()
    }

    pub fn has_doorbells(&self) -> bool {
        self.off_cpu || self.memory
    }

    /// A precise event has registers that the kernel's own part of the stack cannot be followed from a
    /// second time.
    fn may_read_stacks_in_kernel(&self) -> bool {
        self.counters.iter().all(|counter| counter.precision == 0)
            && KernelFaults::of_this_kernel().reading_user_memory.is_none()
    }

    /// How much of the stack perf copies into a sample.
    pub(super) fn stack_bytes(&self, has_tracker: bool) -> Option<u32> {
        match self.call_graph {
            CallGraph::None | CallGraph::FramePointers => None,
            CallGraph::Dwarf { stack_bytes } => Some(stack_bytes),
            CallGraph::Auto if has_tracker && self.unwinds_in_kernel() => {
                Some(FALLBACK_STACK_BYTES)
            }
            CallGraph::Auto => Some(DEFAULT_STACK_BYTES),
        }
    }

    pub(super) fn sample_attr(&self, counter: &Counter, has_tracker: bool) -> Attr {
        let mut attr = counter.attr();
        // Hardware counters ignore this or refuse it, so their idle samples are dropped later.
        attr.set_exclude_idle((!self.samples_idle && counter.is_clock()).into());
        attr.sample_type = EVERY_SAMPLE.into();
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
        if let Some(stack_bytes) = self.stack_bytes(has_tracker) {
            attr.sample_type |= u64::from(sys::PERF_SAMPLE_REGS_USER | sys::PERF_SAMPLE_STACK_USER);
            attr.sample_regs_user =
                arch::SAMPLED_REGISTERS.iter().map(|(number, _)| 1 << number).sum();
            attr.sample_stack_user = stack_bytes;
            attr.set_exclude_callchain_user(1);
        }
        attr
    }

    /// The event that the sample program writes its samples to. It has none of its own.
    pub(super) fn unwound_attr(&self) -> Attr {
        let mut attr = Counter::dummy().attr();
        attr.config = sys::PERF_COUNT_SW_BPF_OUTPUT.into();
        attr.sample_type =
            (EVERY_SAMPLE | sys::PERF_SAMPLE_CALLCHAIN | sys::PERF_SAMPLE_RAW).into();
        attr.set_exclude_callchain_user(1);
        attr.set_exclude_callchain_kernel(
            (self.adds_leaf_function()
                || self.counters.iter().all(|counter| !counter.counts_kernel))
            .into(),
        );
        attr
    }

    pub fn rate(&self) -> u64 {
        self.counters.iter().map(Counter::samples_per_second).fold(0, u64::saturating_add)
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
            off_cpu: false,
            memory: false,
            allocations: false,
            samples_idle: true,
        };
        let needs = ["cycles", "LLC-loads", "r1a8", "cpu-clock"]
            .map(|event| config(event).needs_an_event_per_cpu());
        assert_eq!(needs, [true, true, true, false]);
    }
}
