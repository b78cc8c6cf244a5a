//! Whose activity is sampled.

use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::ids::{CgroupId, Ids, Pid};

pub enum Target {
    /// A child that has yet to exec. With `inherit`, all that it starts as well.
    Command {
        pid: Pid,
        inherit: bool,
    },
    /// These processes, and all that they start from now on.
    Processes(Vec<Pid>),
    Threads(Vec<Ids>),
    /// More can be added while sampling.
    Cgroups(Vec<Cgroup>),
    Machine,
}

#[derive(Clone)]
pub struct Cgroup {
    pub id: CgroupId,
    pub folder: Arc<OwnedFd>,
}

impl Target {
    /// Whether events are tied to CPUs, rather than to threads.
    pub fn is_cpu_wide(&self) -> bool {
        matches!(self, Self::Cgroups(_) | Self::Machine)
    }

    pub(super) fn inherits(&self) -> bool {
        matches!(self, Self::Command { inherit: true, .. } | Self::Processes(_))
    }
}
