//! An event that is sampled, as `-e` names it and as the kernel is told of it.

use std::fmt;

use anyhow::{Result, bail};
use perf_event_open_sys::bindings as sys;
use serde::{Deserialize, Serialize};

use crate::sys::Attr;
use crate::sys::clock::{SECOND, Time};

/// In the order of the kernel's numbers.
const HARDWARE: [&[&str]; 10] = [
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];
const SOFTWARE: [&[&str]; 9] = [
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
];
const CACHES: [&str; 7] = ["L1-dcache", "L1-icache", "LLC", "dTLB", "iTLB", "branch", "node"];
const CACHE_OPERATIONS: [[&str; 2]; 3] =
    [["loads", "load-misses"], ["stores", "store-misses"], ["prefetches", "prefetch-misses"]];

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counter {
    pub name: String,
    pub measure: Measure,
    pub kind: u32,
    pub config: u64,
    pub rate: Rate,
    pub counts_user: bool,
    pub counts_kernel: bool,
    pub precision: u8,
}

/// What the periods of an event's samples stand for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Measure {
    /// Nanoseconds on a CPU.
    RunningTime,
    /// Cycles on a CPU. They say how long threads ran only if they are sampled by frequency.
    Cycles,
    /// Nanoseconds for which a thread was off its CPU.
    WaitingTime,
    /// Nanoseconds for which a goroutine or a coroutine was suspended. They are no thread's.
    TaskWaitingTime,
    /// Nothing: a sample is of the thread that ended a wait, and readers join it to that wait.
    Wakers,
    /// Bytes that a stack has made resident.
    Memory,
    /// The part of those that is still there. A file has no such samples, and readers work them out.
    ResidentMemory,
    /// Bytes that a stack has asked an allocator for.
    Allocations,
    /// The part of those that has not been freed, which readers work out likewise. A file has samples
    /// of it only from a runtime's own profile, and each counts until it is freed.
    Heap,
    /// Nothing: a sample is of the request for memory that led to a kill, and readers join it to that.
    KillRequests,
    Occurrences,
}

impl Measure {
    /// The measures of memory that is taken, each with that of the part which is not given back.
    pub const TAKEN_AND_KEPT: [[Self; 2]; 2] =
        [[Self::Memory, Self::ResidentMemory], [Self::Allocations, Self::Heap]];

    /// For an event of perf's. Its numbers do not tell a PMU's own cycles, or one output of eBPF from another.
    fn of(name: &str, kind: u32, config: u64) -> Self {
        match name {
            Counter::OFF_CPU => Self::WaitingTime,
            Counter::TASK_WAIT => Self::TaskWaitingTime,
            Counter::WAKER => Self::Wakers,
            Counter::MEMORY => Self::Memory,
            Counter::RESIDENT => Self::ResidentMemory,
            Counter::ALLOCATIONS => Self::Allocations,
            Counter::HEAP => Self::Heap,
            Counter::KILL_REQUEST => Self::KillRequests,
            _ if kind == sys::PERF_TYPE_SOFTWARE
                && config <= sys::PERF_COUNT_SW_TASK_CLOCK.into() =>
            {
                Self::RunningTime
            }
            _ if name.contains("stalled") || name.contains("idle") => Self::Occurrences,
            _ if name.contains("cycles") => Self::Cycles,
            _ => Self::Occurrences,
        }
    }

    pub fn is_time(self) -> bool {
        self == Self::RunningTime || self.is_waiting()
    }

    /// Of its periods, as pprof spells it.
    pub fn unit(self) -> &'static str {
        match self {
            _ if self.is_time() => "nanoseconds",
            _ if self.is_bytes() => "bytes",
            _ => "count",
        }
    }

    pub fn is_bytes(self) -> bool {
        Self::TAKEN_AND_KEPT.as_flattened().contains(&self)
    }

    /// Whether a sample can stand for any amount, which a library has taken on a program's behalf. Its
    /// periods count and its number does not, and it is ranked by the program's own function.
    pub fn is_amount(self) -> bool {
        self.is_waiting() || self.is_bytes()
    }

    /// Of threads or of tasks.
    pub fn is_waiting(self) -> bool {
        matches!(self, Self::WaitingTime | Self::TaskWaitingTime)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rate {
    Frequency(u64),
    Period(u64),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CallGraph {
    #[default]
    None,
    FramePointers,
    Dwarf {
        stack_bytes: u32,
    },
    /// Unwound in the kernel where that can be done, and else from a copy.
    Auto,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct EventDescription {
    pub counter: Counter,
    pub has_call_chains: bool,
}

/// As `--call-graph` takes it.
impl fmt::Display for CallGraph {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::None => formatter.write_str("none"),
            Self::FramePointers => formatter.write_str("fp"),
            Self::Auto => formatter.write_str("auto"),
            Self::Dwarf { stack_bytes } => write!(formatter, "dwarf,{stack_bytes}"),
        }
    }
}

impl Counter {
    pub const OFF_CPU: &str = "offcpu-time";
    pub const TASK_WAIT: &str = "task-wait";
    const WAKER: &str = "waker";
    const MEMORY: &str = "memory";
    const RESIDENT: &str = "memory-resident";
    const ALLOCATIONS: &str = "allocations";
    const HEAP: &str = "heap";
    const KILL_REQUEST: &str = "oom-request";

    /// Reads `NAME[:MODIFIERS]`.
    pub fn parse(text: &str, rate: Rate) -> Result<Self> {
        let (name, modifiers) = text.split_once(':').unwrap_or((text, ""));
        if [Self::OFF_CPU, Self::TASK_WAIT].contains(&name) {
            bail!("{name} is not chosen with -e: pass --off-cpu");
        }
        if [Self::MEMORY, Self::RESIDENT].contains(&name) {
            bail!("{name} is not chosen with -e: pass --memory");
        }
        if [Self::ALLOCATIONS, Self::HEAP].contains(&name) {
            bail!("{name} is not chosen with -e: pass --allocations");
        }
        let Some((kind, config)) = find(name) else {
            let known: Vec<_> = HARDWARE.iter().chain(&SOFTWARE).map(|names| names[0]).collect();
            bail!(
                "unknown event '{text}': use one of {}, a cache event such as LLC-load-misses, or a raw rHEX",
                known.join(", ")
            );
        };
        let precision = modifiers.matches('p').count();
        if precision > 3 || modifiers.contains(|modifier| !"ukpP".contains(modifier)) {
            bail!(
                "unknown modifier in event '{text}': use :u for user code, :k for kernel code, or :p to :ppp and :P for precision"
            );
        }
        let (user, kernel) = (modifiers.contains('u'), modifiers.contains('k'));
        let (counts_user, counts_kernel) = (user || !kernel, kernel || !user);
        Ok(Self {
            name: text.into(),
            measure: Measure::of(name, kind, config),
            kind,
            config,
            rate,
            counts_user,
            counts_kernel,
            precision: precision as u8,
        })
    }

    /// The reverse of [`Self::parse`], as far as that goes.
    pub fn name_from_numbers(&self) -> String {
        let Self { kind, config, .. } = *self;
        // A hybrid processor's kind of core is in the upper half.
        let number = config as u32 as usize;
        let in_table = |table: &[&[&str]]| table.get(number).map(|names| names[0].to_owned());
        let cache = || {
            let operation = CACHE_OPERATIONS.get(number >> 8 & 0xff)?.get(number >> 16)?;
            Some(format!("{}-{operation}", CACHES.get(number & 0xff)?))
        };
        let name = match kind {
            sys::PERF_TYPE_HARDWARE => in_table(&HARDWARE),
            sys::PERF_TYPE_SOFTWARE if config == u64::from(sys::PERF_COUNT_SW_DUMMY) => {
                Some("dummy".into())
            }
            sys::PERF_TYPE_SOFTWARE => in_table(&SOFTWARE),
            sys::PERF_TYPE_HW_CACHE => cache(),
            sys::PERF_TYPE_TRACEPOINT => Some(format!("tracepoint-{config}")),
            sys::PERF_TYPE_RAW => Some(format!("r{config:x}")),
            _ => None,
        };
        let modifier = match (self.counts_user, self.counts_kernel) {
            (true, false) => ":u",
            (false, true) => ":k",
            _ => "",
        };
        name.unwrap_or_else(|| format!("type-{kind}-config-{config:#x}")) + modifier
    }

    /// The same event, under the name that a recording has for it.
    pub fn named(self, name: String) -> Self {
        Self { measure: Measure::of(&name, self.kind, self.config), name, ..self }
    }

    /// With only letters, digits and underscores, as profile stores want it.
    pub fn plain_name(&self) -> String {
        self.name.replace(|character: char| !character.is_ascii_alphanumeric(), "_")
    }

    pub fn is_software(&self) -> bool {
        self.kind == sys::PERF_TYPE_SOFTWARE
    }

    pub fn is_clock(&self) -> bool {
        self.measure == Measure::RunningTime
    }

    /// Time off the CPU, with perf's name and numbers for it.
    pub fn off_cpu(shortest_interval: u64) -> Self {
        Self {
            name: Self::OFF_CPU.into(),
            measure: Measure::WaitingTime,
            config: sys::PERF_COUNT_SW_BPF_OUTPUT.into(),
            rate: Rate::Period(shortest_interval),
            counts_kernel: true,
            ..Self::dummy()
        }
    }

    /// The events that `--off-cpu` adds.
    pub fn of_waits(shortest_interval: u64) -> [Self; 3] {
        [Self::OFF_CPU, Self::TASK_WAIT, Self::WAKER]
            .map(|name| Self::off_cpu(shortest_interval).named(name.into()))
    }

    /// The events that `--memory` adds.
    pub fn of_memory(shortest_interval: u64) -> [Self; 3] {
        [Self::MEMORY, Self::RESIDENT, Self::HEAP]
            .map(|name| Self::off_cpu(shortest_interval).named(name.into()))
    }

    /// The event of the requests for memory that lead to kills.
    pub fn of_kills() -> Self {
        Self::off_cpu(1).named(Self::KILL_REQUEST.into())
    }

    /// The event that `--allocations` adds to those.
    pub fn of_allocations(shortest_interval: u64) -> Self {
        Self::off_cpu(shortest_interval).named(Self::ALLOCATIONS.into())
    }

    /// Whether its samples are shown by themselves.
    pub fn is_shown(&self) -> bool {
        !matches!(self.measure, Measure::Wakers | Measure::KillRequests)
    }

    /// Whether its samples have a weight, in perf's sense.
    pub fn has_weight(&self) -> bool {
        matches!(
            self.measure,
            Measure::WaitingTime
                | Measure::Wakers
                | Measure::Memory
                | Measure::Allocations
                | Measure::Heap
        )
    }

    pub fn is_off_cpu(&self) -> bool {
        self.measure == Measure::WaitingTime
    }

    /// The time that so many samples, with this sum of periods, stand for. `None` if they do not say.
    pub fn nanoseconds(&self, samples: u64, period: u128) -> Option<u128> {
        match self.rate {
            _ if self.measure.is_time() => Some(period),
            Rate::Frequency(hertz @ 1..) if self.measures_cpu_use() => {
                Some(u128::from(samples) * 1_000_000_000 / u128::from(hertz))
            }
            _ => None,
        }
    }

    /// The same for one sample, or 0.
    pub fn time_of_sample(&self, period: u64) -> Time {
        self.nanoseconds(1, period.into()).unwrap_or(0) as Time
    }

    /// Whether its samples say how long threads ran.
    pub fn tells_running_time(&self) -> bool {
        !self.measure.is_waiting() && self.nanoseconds(0, 0).is_some()
    }

    /// Whether its samples stand for time on a CPU.
    pub fn measures_cpu_use(&self) -> bool {
        matches!(self.measure, Measure::RunningTime | Measure::Cycles)
    }

    /// About how many samples a busy CPU takes in a second.
    pub fn samples_per_second(&self) -> u64 {
        match self.rate {
            Rate::Frequency(hertz) => hertz,
            // Clocks count nanoseconds, and hardware events come at about that rate too.
            Rate::Period(period) => 1_000_000_000 / period.max(1),
        }
    }

    /// About how far apart those samples are.
    pub fn interval(&self) -> Time {
        SECOND / self.samples_per_second().max(1)
    }

    /// The attributes that say what is counted, and by which clock samples are stamped.
    pub fn attr(&self) -> Attr {
        let mut attr = Attr { type_: self.kind, config: self.config, ..Attr::default() };
        attr.size = size_of::<Attr>() as u32;
        match self.rate {
            Rate::Frequency(hertz) => {
                attr.set_freq(1);
                attr.sample_freq = hertz;
            }
            Rate::Period(period) => attr.sample_period = period,
        }
        attr.set_exclude_user((!self.counts_user).into());
        attr.set_exclude_kernel((!self.counts_kernel).into());
        attr.set_exclude_hv((!self.counts_user || !self.counts_kernel).into());
        attr.set_exclude_guest(1);
        attr.set_precise_ip(self.precision.into());
        attr.set_sample_id_all(1);
        // The clock of eBPF's timestamps.
        attr.set_use_clockid(1);
        attr.clockid = libc::CLOCK_MONOTONIC;
        attr
    }

    /// An event that counts nothing, and carries side-band records or owns a ring.
    pub fn dummy() -> Self {
        Self {
            name: "dummy".into(),
            measure: Measure::Occurrences,
            kind: sys::PERF_TYPE_SOFTWARE,
            config: sys::PERF_COUNT_SW_DUMMY.into(),
            rate: Rate::Period(0),
            counts_user: true,
            counts_kernel: false,
            precision: 0,
        }
    }
}

fn find(name: &str) -> Option<(u32, u64)> {
    let index = |table: &[&[&str]]| table.iter().position(|names| names.contains(&name));
    let cache = || {
        let (cache, rest) = CACHES.iter().enumerate().find_map(|(index, cache)| {
            Some((index, name.strip_prefix(cache)?.strip_prefix('-')?))
        })?;
        let position = CACHE_OPERATIONS.as_flattened().iter().position(|known| *known == rest)?;
        Some(cache | (position / 2) << 8 | (position % 2) << 16)
    };
    let raw = || u64::from_str_radix(name.strip_prefix('r')?, 16).ok();
    (index(&HARDWARE).map(|config| (sys::PERF_TYPE_HARDWARE, config as u64)))
        .or_else(|| index(&SOFTWARE).map(|config| (sys::PERF_TYPE_SOFTWARE, config as u64)))
        .or_else(|| cache().map(|config| (sys::PERF_TYPE_HW_CACHE, config as u64)))
        .or_else(|| raw().map(|config| (sys::PERF_TYPE_RAW, config)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_map_to_the_kernels_numbers() {
        let numbers =
            |text| Counter::parse(text, Rate::Period(1)).map(|found| (found.kind, found.config));
        assert_eq!(numbers("branch-misses").unwrap(), (0, sys::PERF_COUNT_HW_BRANCH_MISSES.into()));
        assert_eq!(numbers("cs:k").unwrap(), (1, sys::PERF_COUNT_SW_CONTEXT_SWITCHES.into()));
        assert_eq!(numbers("LLC-store-misses").unwrap(), (3, 0x1_0102));
        assert_eq!(numbers("r1a8:upp").unwrap(), (4, 0x1a8));
        assert!(numbers("cycles:x").is_err() && numbers("sched:sched_switch").is_err());
    }
}
