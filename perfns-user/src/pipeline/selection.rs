//! What the user has chosen to look at, as the tracker and the sampler each need it.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

use crate::containers::{self, Change, Selector};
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
    Cgroups(Vec<PathBuf>),
    /// By name or id, including those that start later.
    Containers(Vec<String>),
    Machine,
}

impl Selection {
    pub(super) fn resolve(self) -> Result<(Scope, Target, Option<Selector>)> {
        let with_cgroups = |cgroups: Vec<Cgroup>, selector| {
            (
                Scope::Cgroups(cgroups.iter().map(|cgroup| cgroup.id).collect()),
                Target::Cgroups(cgroups),
                selector,
            )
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
            Self::Cgroups(paths) => {
                // One that is below another would be sampled twice.
                let mut paths: Vec<_> =
                    paths.iter().map(|path| (containers::relative_path(path), path)).collect();
                paths.sort_by(|a, b| a.0.as_path().cmp(b.0.as_path()));
                paths.dedup_by(|inner, outer| inner.0.as_path().starts_with(outer.0.as_path()));
                let open = |(_, path): &(_, &PathBuf)| {
                    containers::open_cgroup(path).map(|(id, folder)| Cgroup { id, folder })
                };
                with_cgroups(paths.iter().map(open).collect::<Result<_>>()?, None)
            }
            Self::Containers(names) => {
                let (selector, running) = Selector::new(names.clone())?;
                if running.is_empty() {
                    tracing::warn!("no container called {} is running", names.join(" or "));
                }
                let cgroup = |change| {
                    if let Change::Started(id, folder) = change {
                        Some(Cgroup { id, folder })
                    } else {
                        None
                    }
                };
                with_cgroups(running.into_iter().filter_map(cgroup).collect(), Some(selector))
            }
            Self::Machine => (Scope::All, Target::Machine, None),
        })
    }
}
