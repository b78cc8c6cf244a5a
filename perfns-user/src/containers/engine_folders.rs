//! Where engines keep their containers' files: by default, and as their running processes show.

use std::collections::BTreeSet;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use super::engine_root::EngineRoot;
use super::hierarchy::first_process;
use crate::sys::Pid;
use crate::sys::procfs::Process;

const TASKS: &str = "io.containerd.runtime.v2.task";
/// dockerd keeps this open, in its data root.
const DOCKERS_VOLUMES: &str = "volumes/metadata.db";
/// From a container's first process up to its shim.
const MAX_ANCESTORS: usize = 16;
const MAX_LEARNT: usize = 64;

/// For the containers that have gone by the time that we look.
static LEARNT: Mutex<BTreeSet<(Kind, PathBuf)>> = Mutex::new(BTreeSet::new());

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    /// It has a folder for each of containerd's namespaces, and in those a bundle for each container.
    Tasks,
    DockerData,
}

/// The process that an engine leaves to look after a container.
pub struct Shim {
    pub root: EngineRoot,
    pub runtime: &'static str,
    pub bundle: PathBuf,
}

fn learnt() -> MutexGuard<'static, BTreeSet<(Kind, PathBuf)>> {
    LEARNT.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Kind {
    pub fn known(self, root: &EngineRoot) -> Vec<PathBuf> {
        let mut folders = match self {
            Self::Tasks => ["/run/containerd", "/run/k3s/containerd", "/run/k0s/containerd"]
                .map(|state| Path::new(state).join(TASKS))
                .into(),
            Self::DockerData => {
                let settings = root.json(Path::new("/etc/docker/daemon.json")).unwrap_or_default();
                let usual = ["/var/lib/docker", "/var/snap/docker/common/var-lib-docker"];
                Vec::from_iter(
                    settings["data-root"].as_str().into_iter().chain(usual).map(PathBuf::from),
                )
            }
        };
        folders.extend(
            learnt().iter().filter(|(kind, _)| *kind == self).map(|(_, path)| path.clone()),
        );
        folders
    }

    pub fn learn(self, root: &EngineRoot, folder: &Path) {
        let mut learnt = learnt();
        if root.is_the_hosts && learnt.len() < MAX_LEARNT {
            learnt.insert((self, folder.into()));
        }
    }
}

pub fn data_of_running_docker(root: &EngineRoot) -> Option<PathBuf> {
    let pid = root.text(Path::new("/run/docker.pid"))?.trim().parse().ok()?;
    let daemon = Process::open(Pid(pid)).filter(|daemon| daemon.name() == "dockerd")?;
    let volumes = daemon.open_files().find(|path| path.ends_with(DOCKERS_VOLUMES))?;
    Some(volumes.parent()?.parent()?.into())
}

impl Shim {
    /// It is the first ancestor outside the container, so no container can pose as another's.
    pub fn of(cgroup: &OwnedFd, id: &str) -> Option<Self> {
        let line = std::iter::successors(Process::open(first_process(cgroup)?), Process::parent);
        for process in line.take(MAX_ANCESTORS) {
            let is_inside = process.text("cgroup").contains(id);
            match &*process.name() {
                // Kata's shim is in the container's cgroup.
                _ if is_inside && !process.is_in_our_pid_namespace() => {}
                "containerd-shim" => return Self::of_containerd(&process, id),
                "conmon" => return Self::of_conmon(&process, id),
                "runc" | "crun" => {}
                _ if is_inside => {}
                _ => break,
            }
        }
        None
    }

    /// It works in the bundle of the first container of its pod.
    fn of_containerd(shim: &Process, id: &str) -> Option<Self> {
        let (root, bundle) = (EngineRoot::of(shim)?, shim.link("cwd")?.with_file_name(id));
        Kind::Tasks.learn(&root, bundle.ancestors().nth(2).filter(|tasks| tasks.ends_with(TASKS))?);
        Some(Self { root, runtime: "containerd", bundle })
    }

    fn of_conmon(shim: &Process, id: &str) -> Option<Self> {
        let arguments = shim.text("cmdline");
        let bundle = arguments.split('\0').skip_while(|word| *word != "-b").nth(1)?;
        bundle.contains(id).then_some(Self {
            root: EngineRoot::of(shim)?,
            runtime: "cri-o",
            bundle: bundle.into(),
        })
    }
}
