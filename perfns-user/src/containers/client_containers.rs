//! The cgroups of the containers that an engine's client starts or enters.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use perfns_common::LEGACY_CGROUP;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::Value;

use super::client::{Client, Verdict};
use super::{Hierarchies, describe_cgroup, hierarchy, layout, relative_path, runtime_files};
use crate::model::{CgroupId, CgroupInfo, Container};
use crate::sys::Text;

pub struct ClientContainers {
    client: Client,
    /// What there was before the client began: containers by their ids, and other cgroups by path.
    earlier: FxHashSet<Text>,
    is_included: FxHashMap<CgroupId, bool>,
    included: Vec<Included>,
}

struct Included {
    cgroup: (CgroupId, Text),
    container: Container,
    verdict: Verdict,
    is_new: bool,
}

/// A container's cgroup, with what its engine's files say.
struct Described {
    cgroup: (CgroupId, Text),
    container: Container,
    labels: Value,
}

impl ClientContainers {
    /// Also returns the cgroups of those that run already.
    pub fn new(client: Client) -> (Self, Vec<CgroupId>) {
        let existing = all_cgroups();
        let earlier = existing.iter().map(|(_, path)| key_of(path)).collect();
        let mut containers =
            Self { client, earlier, is_included: FxHashMap::default(), included: Vec::new() };
        let candidates = existing.iter().filter(|_| containers.client.may_use_running_containers());
        let running: Vec<_> =
            candidates.filter_map(|(id, path)| containers.describe(*id, path)).collect();
        containers.client.end_at_first_of(&Vec::from_iter(
            running.iter().map(|one| (&one.container, &one.labels)),
        ));
        let wanted = running
            .into_iter()
            .filter_map(|one| Some(one.cgroup.0).filter(|_| containers.judge(one)))
            .collect();
        (containers, wanted)
    }

    /// Decides on a cgroup that a task has entered. Returns whether that has just been included.
    pub fn consider(&mut self, id: CgroupId, path: &Text) -> bool {
        if self.is_included.contains_key(&id) {
            return false;
        }
        let is_below =
            self.included.iter().any(|one| path.as_path().starts_with(one.cgroup.1.as_path()));
        let is_included =
            self.describe(id, path).is_some_and(|found| self.judge(found)) || is_below;
        self.is_included.insert(id, is_included);
        is_included
    }

    pub fn includes(&self, id: CgroupId) -> bool {
        self.is_included.get(&id) == Some(&true)
    }

    /// A line on what was recorded besides the client, and then any warnings.
    pub fn explain(&self) -> (Option<String>, Vec<String>) {
        let program = &self.client.program;
        let labels = |is_wanted: &dyn Fn(&Included) -> bool| {
            let found = self.included.iter().filter(|one| is_wanted(one));
            Vec::from_iter(found.map(|one| one.container.label().to_string()))
        };
        if self.included.is_empty() {
            let line = format!(
                "only the client was recorded: {program} started or entered no container on this machine"
            );
            return (None, vec![line]);
        }
        let has_twins = labels(&|one| one.verdict == Verdict::Alike).len() > 1;
        let in_doubt = labels(&|one| {
            one.verdict == Verdict::Unknown || (has_twins && one.verdict == Verdict::Alike)
        });
        let running = labels(&|one| one.is_new && has_processes(&one.cgroup));
        let mut warnings = Vec::new();
        if !in_doubt.is_empty() {
            warnings.push(format!(
                "cannot tell whether {program} or something else started {}: read the recording with --container, and next time give `run` a --name",
                in_doubt.join(", ")
            ));
        }
        if !running.is_empty() {
            warnings.push(format!(
                "the recording ended with {program}, before its containers did: record those with --container {}",
                running.join(",")
            ));
        }
        let (all, plural) =
            (labels(&|_| true).join(", "), if self.included.len() == 1 { "" } else { "s" });
        (Some(format!("also recorded {program}'s container{plural} {all}")), warnings)
    }

    fn describe(&self, id: CgroupId, path: &Text) -> Option<Described> {
        let mut info = describe_cgroup(path.clone());
        info.container.take_if(|container| container.is_systemd_service());
        if info.container.is_none() && self.client.program == "ctr" {
            let id = layout::chosen_id(path).filter(|id| self.client.has_word(id.as_bytes()));
            info.container = id.map(|id| layout::named(id.as_bytes(), "containerd"));
        }
        info.container.as_ref()?;
        let labels =
            runtime_files::complete(&mut info, Hierarchies::mounted().folder(id, path).as_ref());
        Some(Described { cgroup: (id, info.path), container: info.container?, labels })
    }

    /// Returns whether it is included.
    fn judge(&mut self, Described { cgroup, container, labels }: Described) -> bool {
        let id = cgroup.0;
        let mut is_included = self.included.iter().any(|one| one.container.id == container.id);
        if !is_included {
            let is_new = !self.earlier.contains(&key_of(&cgroup.1));
            let verdict = self.client.judge(&container, &labels, is_new);
            is_included = verdict != Verdict::Other;
            self.included.extend(is_included.then_some(Included {
                cgroup,
                container,
                verdict,
                is_new,
            }));
        }
        self.is_included.insert(id, is_included);
        is_included
    }
}

fn key_of(path: &Text) -> Text {
    let CgroupInfo { path, container } = describe_cgroup(path.clone());
    container
        .filter(|container| !container.is_systemd_service())
        .map_or(path, |container| container.id)
}

fn has_processes((id, path): &(CgroupId, Text)) -> bool {
    let folder = Hierarchies::mounted().folder(*id, path);
    folder.is_some_and(|folder| hierarchy::first_process(&folder).is_some())
}

/// Of both hierarchies that the tracker reports.
fn all_cgroups() -> Vec<(CgroupId, Text)> {
    let Hierarchies { unified, legacy_cpu, .. } = Hierarchies::mounted();
    let tops = [(unified, 0), (legacy_cpu, LEGACY_CGROUP)];
    let mut unlisted: Vec<(PathBuf, u64)> =
        tops.iter().filter_map(|&(top, mark)| Some((top.clone()?, mark))).collect();
    let mut all = Vec::new();
    while let Some((folder, mark)) = unlisted.pop() {
        all.extend(
            folder.metadata().map(|found| (CgroupId(found.ino() | mark), relative_path(&folder))),
        );
        unlisted.extend(hierarchy::children(&folder).map(|child| (child, mark)));
    }
    all
}
