//! What the user has chosen to look at, as the tracker and the sampler each need it.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use crate::containers::{Change, Selector};
use crate::ids::{Ids, Pid};
use crate::procfs;
use crate::sampler::{Cgroup, Target};
use crate::tracker::Scope;

#[derive(Clone, Debug, PartialEq)]
pub enum Selection {
    /// A child that has yet to exec. With `inherit`, all that it starts as well.
    Command {
        pid: Pid,
        inherit: bool,
    },
    Processes {
        pids: Vec<Pid>,
        inherit: bool,
    },
    Threads(Vec<Pid>),
    /// By path, including those that are made there again.
    Cgroups(Vec<PathBuf>),
    /// By name or id, including those that start later.
    Containers(Vec<String>),
    Machine,
}

impl Selection {
    pub(super) fn resolve(self) -> Result<(Scope, Target, Option<Selector>)> {
        let with_cgroups = |(selector, present): (Selector, Vec<Change>)| {
            let cgroup = |change| {
                if let Change::Started(id, folder) = change {
                    Some(Cgroup { id, folder })
                } else {
                    None
                }
            };
            let cgroups: Vec<_> = present.into_iter().filter_map(cgroup).collect();
            let scope = Scope::Cgroups(cgroups.iter().map(|cgroup| cgroup.id).collect());
            (scope, Target::Cgroups(cgroups), Some(selector))
        };
        Ok(match self {
            Self::Command { pid, inherit } => {
                let scope = if inherit {
                    Scope::ProcessTrees(vec![pid])
                } else {
                    Scope::Threads(vec![pid])
                };
                (scope, Target::Command { pid, inherit }, None)
            }
            Self::Processes { pids, inherit: true } => {
                (Scope::ProcessTrees(pids.clone()), Target::Processes(pids), None)
            }
            Self::Processes { pids, inherit: false } => {
                return Self::Threads(
                    pids.into_iter()
                        .flat_map(|pid| procfs::threads_of(pid).unwrap_or_default())
                        .collect(),
                )
                .resolve();
            }
            Self::Threads(tids) => {
                let ids = |&tid: &Pid| {
                    let pid = procfs::process_of(tid).map_err(|_| {
                        anyhow!("there is no thread {tid}: list threads with `ps -eL`")
                    })?;
                    Ok(Ids { pid, tid })
                };
                let target = Target::Threads(tids.iter().map(ids).collect::<Result<_>>()?);
                (Scope::Threads(tids), target, None)
            }
            Self::Cgroups(paths) => with_cgroups(Selector::of_cgroups(&paths)?),
            Self::Containers(names) => with_cgroups(Selector::of_containers(names)?),
            Self::Machine => (Scope::All, Target::Machine, None),
        })
    }
}
