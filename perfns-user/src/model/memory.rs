//! What is recorded of memory, besides its samples.

use serde::{Deserialize, Serialize};

use super::{CgroupId, Ids};
use crate::sys::Text;

#[derive(Clone, Debug, PartialEq)]
pub enum MemoryFact {
    /// A cgroup's totals.
    Usage(CgroupId, MemoryUsage),
    Killed(OomKill),
    /// The memory of the sample with this id has been given back.
    Freed {
        id: u64,
        is_at_exit: bool,
    },
    /// The end of any earlier sample will not be seen, mostly because a recorder has started.
    Began,
}

/// In bytes, with the cgroups below it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MemoryUsage {
    /// What counts towards the limit.
    pub total: u64,
    /// In the order of [`Self::PARTS`].
    pub parts: [u64; 5],
    /// The lowest on the cgroup or above it.
    pub limit: Option<u64>,
    /// The time in which some task has waited for memory. `None` where the kernel does not measure it.
    pub pressure_us: Option<u64>,
}

impl MemoryUsage {
    pub const PARTS: [&str; 5] = ["heap", "page_cache", "tmpfs", "kernel", "sockets"];

    /// What the kernel cannot drop when the cgroup is full, unless it has swap.
    pub fn held(&self) -> u64 {
        let [heap, _, tmpfs, _, sockets] = self.parts;
        heap.saturating_add(tmpfs).saturating_add(sockets)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OomKill {
    pub ids: Ids,
    pub comm: Text,
    /// The victim's v2 and v1 cgroups.
    pub cgroups: [CgroupId; 2],
    /// `None` if no cgroup was full: the machine was, or a limit that includes swap.
    pub limit_bytes: Option<u64>,
}

impl MemoryFact {
    pub fn cgroups(&self) -> &[CgroupId] {
        match self {
            Self::Usage(id, _) => std::slice::from_ref(id),
            Self::Killed(kill) => &kill.cgroups,
            Self::Freed { .. } | Self::Began => &[],
        }
    }
}
