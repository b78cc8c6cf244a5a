//! What happens to threads: the one vocabulary of the tracker, the sampler and recordings.

use std::ops::Range;
use std::sync::Arc;

use super::samples::raw_sample::RawSample;
use super::{
    Address, CgroupId, FileId, Identity, Ids, JitId, Mapping, Measure, MemoryFact, Namespaces,
    NsInfo, Ranked, SentCode, Wait,
};
use crate::sys::clock::Time;
use crate::sys::{Pid, Text};

#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Sample(RawSample),
    /// A sample of memory, which has yet to be given the event with this measure.
    Allocated(Measure, Box<RawSample>),
    /// A wait has ended that is to be counted.
    Resumed(Box<Wait>),
    Fork {
        parent: Ids,
        child: Ids,
    },
    /// A thread got its name. With `exec`, its process has a new, empty address space.
    Comm {
        ids: Ids,
        name: Text,
        exec: bool,
    },
    Exit(Ids),
    Map {
        ids: Ids,
        mapping: Arc<Mapping>,
    },
    /// perf's own record of a thread's namespaces.
    Namespaces {
        ids: Ids,
        namespaces: Namespaces,
    },
    Cgroup {
        id: CgroupId,
        path: Text,
    },
    /// A runtime's code, which samples refer to by its key.
    RuntimeCode(Box<SentCode>),
    LostSamples(u64),
    /// The kernel has stopped an event until its next tick, because it took too many samples.
    Throttled,
    Fact(Fact),
    /// The tracker has seen what this range is mapped to.
    Sighting {
        ids: Ids,
        mapping: Arc<Mapping>,
    },
    /// Whatever was in this range has gone, and other memory is there.
    NewMemory {
        ids: Ids,
        range: Range<Address>,
    },
    /// The child has run no exec since its fork, so it has its parent's memory, or a copy of it.
    Descent {
        child: Ids,
        parent: Pid,
        forked_at: Time,
        shares_memory: bool,
    },
    /// Anonymous memory that was there at `since` holds copies of these parts of a file.
    CopiedText {
        ids: Ids,
        since: Time,
        mappings: Vec<Arc<Mapping>>,
    },
    /// The mappings that /proc listed, in a read that began at `since`.
    Listing {
        ids: Ids,
        since: Time,
        mappings: Vec<Arc<Mapping>>,
    },
    /// Records of this channel may be missing from now on (`true`), or no longer (`false`).
    Gap(Channel, bool),
}

/// An event that perf has no record for.
#[derive(Clone, Debug, PartialEq)]
pub enum Fact {
    Thread(ThreadChange),
    /// Nothing is known about this thread's namespaces.
    ThreadUnknown(Ids),
    /// The mapping at this address is of this file. With [`Fact::KERNEL`], the kernel's symbols are.
    Bind {
        pid: Pid,
        address: Address,
        file: FileId,
    },
    /// This process's generated code is described by `jit`.
    Jit {
        pid: Pid,
        jit: Option<JitId>,
    },
    /// Samples with pid 0 on this CPU are of tasks outside the pid namespace, or else of idle.
    PidZero {
        cpu: u32,
        outside: bool,
    },
    Memory(Box<MemoryFact>),
    /// The container that this cgroup belongs to has got its first thread, or else lost its last.
    Life {
        cgroup: CgroupId,
        has_started: bool,
    },
}

impl From<MemoryFact> for Event {
    fn from(fact: MemoryFact) -> Self {
        Self::Fact(Fact::Memory(Box::new(fact)))
    }
}

impl Fact {
    /// A thread's state, where how it came about does not matter.
    pub fn thread(ids: Ids, identity: Option<Identity>, comm: Text, nsinfo: Arc<NsInfo>) -> Self {
        Self::Thread(ThreadChange {
            cause: Cause::Existing,
            ids,
            other_tid: None,
            identity,
            comm,
            nsinfo,
            outcome: None,
        })
    }

    /// The pid of perf's records about the kernel.
    pub const KERNEL: Pid = Pid(-1);
}

impl Event {
    /// Whether a sink is told of it: it is a loss, a fact of memory or of a container, or one of perf's
    /// records about a task or the kernel.
    pub fn is_for_sinks(&self) -> bool {
        match self {
            Self::LostSamples(_)
            | Self::Throttled
            | Self::Fact(Fact::Memory(_) | Fact::Life { .. }) => true,
            Self::Map { ids, .. } => ids.is_thread() || ids.pid == Fact::KERNEL,
            Self::Fork { child: ids, .. } | Self::Comm { ids, .. } | Self::Exit(ids) => {
                ids.is_thread()
            }
            _ => false,
        }
    }

    pub fn memory(&self) -> Option<&MemoryFact> {
        if let Self::Fact(Fact::Memory(fact)) = self { Some(fact) } else { None }
    }

    /// The thread that the event is about.
    pub fn ids(&self) -> Option<Ids> {
        match *self {
            Self::Sample(RawSample { ids, .. })
            | Self::Fork { child: ids, .. }
            | Self::Descent { child: ids, .. }
            | Self::Comm { ids, .. }
            | Self::Exit(ids)
            | Self::Map { ids, .. }
            | Self::NewMemory { ids, .. }
            | Self::CopiedText { ids, .. }
            | Self::Namespaces { ids, .. }
            | Self::Sighting { ids, .. }
            | Self::Listing { ids, .. }
            | Self::Fact(Fact::Thread(ThreadChange { ids, .. }) | Fact::ThreadUnknown(ids)) => {
                Some(ids)
            }
            _ => None,
        }
    }
}

/// A thread's whole state, just after `cause`.
#[derive(Clone, Debug, PartialEq)]
pub struct ThreadChange {
    pub cause: Cause,
    pub ids: Ids,
    /// The parent of a fork, or the thread's tid before an exec.
    pub other_tid: Option<Pid>,
    pub identity: Option<Identity>,
    pub comm: Text,
    pub nsinfo: Arc<NsInfo>,
    pub outcome: Option<Outcome>,
}

/// What an exec or an exit has come to.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    /// Its path in the mount namespace.
    Program(Text),
    Status(u8),
    Signal(u8),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    Existing,
    Fork,
    Exec,
    Exit,
    Unshare,
    Setns,
    Chroot,
    PivotRoot,
    Rename,
    CgroupMove,
    /// Found by comparing the thread with its last known state.
    Noticed,
    /// Moved out of the selected cgroups.
    Left,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// perf's records of forks, execs and mappings.
    SideBand,
    Tracker,
}

impl Ranked for Event {
    fn rank(&self) -> u8 {
        match self {
            // A gap opens at the time of the last record that got through.
            Self::Gap(..) => 3,
            Self::Sample(_) | Self::Resumed(_) | Self::Allocated(..) => 2,
            Self::Sighting { .. } | Self::Descent { .. } | Self::Fact(Fact::Jit { .. }) => 1,
            _ => 0,
        }
    }
}
