//! What a run of the eBPF programs is to do.

use perfns_common::runtime::WalkerId;

use crate::model::CgroupId;
use crate::sys::Pid;

pub const DEFAULT_MAX_THREADS: u32 = 131_072;
pub const DEFAULT_RING_BYTES: u32 = 2 << 20;

/// The tasks to track. The programs keep and send nothing about any other.
#[derive(Clone, Debug)]
pub enum Scope {
    All,
    /// These processes, and all that they start from now on.
    ProcessTrees(Vec<Pid>),
    Threads(Vec<Pid>),
    /// The tasks in these cgroups or below them.
    Cgroups(Vec<CgroupId>),
    /// This process, the cgroups that are selected later, and any task that enters a cgroup, until
    /// it is dismissed. Each comes with all that it starts.
    Client(Pid),
}

/// How the calls that change a namespace or a root are hooked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Tier {
    Fexit,
    Tracepoints,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// List the threads that exist now.
    Listing,
    /// Report each change at once.
    Watching,
    /// Report each change by the time of the thread's next sample.
    Sampling,
}

#[derive(Clone, Debug)]
pub struct Options {
    pub scope: Scope,
    /// `None` probes for the best. Only watching has such hooks, since each sample checks its thread.
    pub tier: Option<Tier>,
    pub purpose: Purpose,
    pub max_threads: u32,
    pub ring_bytes: u32,
    /// The sampling events see every task, so the sample program must keep to the scope.
    pub filters_samples: bool,
    /// Samples come from a hardware counter, whose interrupts the kernel times.
    pub samples_are_timed: bool,
    /// Wake the reader when a tracked task maps code that few have mapped before.
    pub announces_code: bool,
    /// The sample program unwinds stacks.
    pub unwinds: bool,
    /// Samples have no stack, and the sample program adds a runtime's innermost frame to them.
    pub adds_leaf_function: bool,
    /// Waits are sampled, at most once in this many nanoseconds. It is a power of two.
    pub wait_interval: Option<u64>,
    /// Pages are sampled, in the long run at most once in this many nanoseconds. It is a power of two.
    pub memory_interval: Option<u64>,
    /// A kill gets the stack that asked for the memory, once the programs for that have been loaded.
    pub reads_kills: bool,
    pub probes_allocators: bool,
    /// The walkers to load at the start, besides those that need no description.
    pub first_walkers: Vec<WalkerId>,
}

impl Options {
    pub(super) fn walkers_at_start(&self) -> impl Iterator<Item = WalkerId> {
        let is_first = |id: &WalkerId| !id.needs_description() || self.first_walkers.contains(id);
        WalkerId::ALL.into_iter().filter(move |id| self.reads_runtimes() && is_first(id))
    }

    /// Whether hooks can have a thread unwound from the start, which takes a second set of programs.
    pub fn has_doorbells(&self) -> bool {
        self.wait_interval.is_some() || self.memory_interval.is_some()
    }

    pub fn reads_runtimes(&self) -> bool {
        self.unwinds || self.adds_leaf_function
    }
}
