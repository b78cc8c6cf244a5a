//! Which samples of a recording are wanted.

use std::sync::Arc;

use super::{Functions, NamedSample, names};
use crate::model::{CgroupInfo, Container, WaitReason, WaitsFor};
use crate::sys::{Pid, Text};

/// A sample must match every list that is not empty.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Nanoseconds since 1970. `since` is included and `until` is not.
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub containers: Vec<String>,
    pub pods: Vec<String>,
    /// Paths within the hierarchy.
    pub cgroups: Vec<Text>,
    pub comms: Vec<String>,
    pub pids: Vec<Pid>,
    pub tids: Vec<Pid>,
    /// The leaf's file, by its path or its name.
    pub files: Vec<String>,
    pub waits: Vec<WaitReason>,
    pub waits_for: Vec<WaitsFor>,
    /// For an output that shows only what recordings say besides their samples.
    pub drops_samples: bool,
    /// For outputs that list samples, and add none up.
    pub keeps_idle: bool,
}

fn any<T>(list: &[T], matches: impl Fn(&T) -> bool) -> bool {
    list.is_empty() || list.iter().any(matches)
}

impl Filter {
    pub fn covers(&self, wall_time: i64) -> bool {
        self.since.is_none_or(|since| since <= wall_time)
            && self.until.is_none_or(|until| wall_time < until)
    }

    pub fn wants_only_waits(&self) -> bool {
        !(self.waits.is_empty() && self.waits_for.is_empty())
    }

    pub fn accepts_wait(&self, wait: Option<WaitReason>) -> bool {
        any(&self.waits, |&reason| wait == Some(reason))
    }

    pub fn goes_by_cgroup(&self) -> bool {
        !(self.containers.is_empty() && self.pods.is_empty() && self.cgroups.is_empty())
    }

    /// Whether a sample's time and container are all that it looks at.
    pub fn goes_by_container_alone(&self) -> bool {
        let Self { cgroups, comms, pids, tids, files, .. } = self;
        [cgroups.len(), comms.len(), pids.len(), tids.len(), files.len()] == [0; 5]
            && !self.wants_only_waits()
    }

    pub fn accepts_cgroup(&self, cgroup: Option<&Arc<CgroupInfo>>) -> bool {
        self.accepts_container(cgroup.and_then(|cgroup| cgroup.container.as_ref()))
    }

    pub fn accepts_container(&self, container: Option<&Container>) -> bool {
        any(&self.containers, |name| {
            container.map_or(name == names::HOST, |container| container.is_called(name))
        }) && any(&self.pods, |name| container.is_some_and(|container| container.is_in_pod(name)))
    }

    /// `cgroups` are the thread's v2 and v1 ones.
    pub fn accepts_place<'a>(
        &self,
        mut cgroups: impl Iterator<Item = &'a Arc<CgroupInfo>>,
    ) -> bool {
        self.cgroups.is_empty()
            || cgroups.any(|cgroup| self.cgroups.iter().any(|path| cgroup.is_within(path)))
    }

    pub fn accepts(&self, sample: &NamedSample<'_>, functions: &Functions) -> bool {
        let is_leaf_in = |name: &String| {
            let path = sample.frames.first().map(|leaf| &functions[leaf.function].module.path);
            path.is_some_and(|path| {
                path.as_bytes() == name.as_bytes() || path.file_name().as_bytes() == name.as_bytes()
            })
        };
        let names = [sample.comm, sample.best_name()].map(Text::as_bytes);
        any(&self.comms, |comm| names.contains(&comm.as_bytes()))
            && any(&self.waits_for, |&kind| sample.waits_for == Some(kind))
            && any(&self.pids, |&pid| sample.pid() == Some(pid))
            && any(&self.tids, |&tid| sample.tid() == Some(tid))
            && any(&self.files, is_leaf_in)
    }
}
