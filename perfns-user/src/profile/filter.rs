//! Which samples of a recording are wanted.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, bail};

use super::focus::FocusMatches;
use super::{Focus, Functions, NamePattern, NamedSample, names};
use crate::model::{CgroupInfo, Container, WaitReason, WaitsFor};
use crate::sys::{Pid, Text};

/// A sample must match every list that is not empty.
#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// Nanoseconds since 1970. `since` is included and `until` is not.
    pub since: Option<i64>,
    pub until: Option<i64>,
    pub containers: Vec<NamePattern>,
    pub images: Vec<NamePattern>,
    pub pods: Vec<String>,
    /// Paths within the hierarchy.
    pub cgroups: Vec<Text>,
    pub comms: Vec<NamePattern>,
    pub pids: Vec<Pid>,
    pub tids: Vec<Pid>,
    /// The leaf's file, by its path or its name.
    pub files: Vec<String>,
    pub waits: Vec<WaitReason>,
    pub waits_for: Vec<WaitsFor>,
    pub focus: Focus,
    /// A sample must have each of these keys, with one of the values that are given for it.
    pub labels: Vec<(String, NamePattern)>,
    /// It is an error if one of `containers` or `images` matches nothing.
    pub must_match: bool,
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
        [self.containers.len(), self.images.len(), self.pods.len(), self.cgroups.len()] != [0; 4]
    }

    /// Whether a sample's time and container are all that it looks at.
    pub fn goes_by_container_alone(&self) -> bool {
        let Self { cgroups, comms, pids, tids, files, .. } = self;
        [cgroups.len(), comms.len(), pids.len(), tids.len(), files.len()] == [0; 5]
            && !self.wants_only_waits()
            && !self.focus.is_set()
            && self.labels.is_empty()
    }

    /// Whether the sums of an agent's history have all that it looks at.
    pub fn suits_rollups(&self) -> bool {
        [self.cgroups.len(), self.pids.len(), self.tids.len(), self.labels.len()] == [0; 4]
            && !self.keeps_idle
    }

    pub fn accepts_cgroup(&self, cgroup: Option<&Arc<CgroupInfo>>) -> bool {
        self.accepts_container(cgroup.and_then(|cgroup| cgroup.container.as_ref()))
    }

    pub fn accepts_container(&self, container: Option<&Container>) -> bool {
        any(&self.containers, |name| is_called(container, name))
            && any(&self.images, |image| has_image(container, image))
            && any(&self.pods, |name| container.is_some_and(|container| container.is_in_pod(name)))
    }

    /// `seen` are all containers of the wanted time, with `None` for the host.
    pub fn check_matches<'a>(
        &self,
        seen: impl Iterator<Item = Option<&'a Container>> + Clone,
    ) -> Result<()> {
        const MAX_LISTED: usize = 12;
        type Test = fn(Option<&Container>, &NamePattern) -> bool;
        type Name = fn(Option<&Container>) -> Option<String>;
        let kinds: [(_, _, Test, Name); 2] = [
            ("container", &self.containers, is_called, |it| Some(names::container(it))),
            ("image", &self.images, has_image, |it| Some(it?.image.as_ref()?.to_string())),
        ];
        for (kind, patterns, matches, name) in kinds.into_iter().filter(|_| self.must_match) {
            let is_unmatched =
                |pattern: &&NamePattern| !seen.clone().any(|it| matches(it, pattern));
            let Some(pattern) = patterns.iter().find(is_unmatched) else { continue };
            let all = BTreeSet::from_iter(seen.clone().filter_map(name));
            let more = if all.len() > MAX_LISTED { " and more" } else { "" };
            match Vec::from_iter(all.into_iter().take(MAX_LISTED)).join(", ") {
                none if none.is_empty() => bail!(
                    "no {kind} matches {pattern}, and there is no other: record one, or widen the time"
                ),
                listed => bail!(
                    "no {kind} matches {pattern}: choose among {listed}{more}, or widen the time"
                ),
            }
        }
        Ok(())
    }

    /// `cgroups` are the thread's v2 and v1 ones.
    pub fn accepts_place<'a>(
        &self,
        mut cgroups: impl Iterator<Item = &'a Arc<CgroupInfo>>,
    ) -> bool {
        self.cgroups.is_empty()
            || cgroups.any(|cgroup| self.cgroups.iter().any(|path| cgroup.is_within(path)))
    }

    pub fn accepts(
        &self,
        sample: &NamedSample<'_>,
        functions: &Functions,
        matches: &mut FocusMatches,
    ) -> bool {
        let is_leaf_in = |name: &String| {
            let path = sample.frames.first().map(|leaf| &functions[leaf.function].module.path);
            path.is_some_and(|path| {
                path.as_bytes() == name.as_bytes() || path.file_name().as_bytes() == name.as_bytes()
            })
        };
        let has_label = |(key, _): &(String, NamePattern)| {
            let value = sample.labels.and_then(|labels| labels.get(key));
            value.is_some_and(|value| {
                self.labels.iter().any(|(other, wanted)| other == key && wanted.matches(&value))
            })
        };
        self.labels.iter().all(has_label)
            && any(&self.comms, |comm| {
                comm.matches(sample.comm) || comm.matches(sample.best_name())
            })
            && any(&self.waits_for, |&kind| sample.waits_for == Some(kind))
            && any(&self.pids, |&pid| sample.pid() == Some(pid))
            && any(&self.tids, |&tid| sample.tid() == Some(tid))
            && any(&self.files, is_leaf_in)
            && self.focus.accepts(sample.frames, functions, matches)
    }
}

fn is_called(container: Option<&Container>, name: &NamePattern) -> bool {
    let Some(container) = container else { return name.as_str() == names::HOST };
    // Outputs show a pod's container as `POD/NAME`.
    let as_shown = || name.matches(&names::container(Some(container)).into());
    container.is_called(name.as_str())
        || name.matches(&container.label())
        || (name.as_str().contains('/') && as_shown())
}

/// Runtimes put a registry and its folders in front of what people call an image.
fn has_image(container: Option<&Container>, wanted: &NamePattern) -> bool {
    let image = container.and_then(|container| container.image.as_ref());
    image.is_some_and(|image| wanted.matches(image) || wanted.matches(&image.file_name()))
}
