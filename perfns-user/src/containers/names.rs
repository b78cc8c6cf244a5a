//! The containers that the user has asked for, by their own names and by their pods'.

use std::fmt;

use crate::model::{CgroupInfo, Container};

/// A container must match each list that is not empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Names {
    pub containers: Vec<String>,
    pub pods: Vec<String>,
}

impl Names {
    pub(super) fn match_container(&self, container: &Container) -> bool {
        (self.containers.is_empty() || self.containers.iter().any(|name| container.is_called(name)))
            && (self.pods.is_empty() || self.pods.iter().any(|name| container.is_in_pod(name)))
    }

    /// runc and crun name the cgroup after the container. They write their state only later, and with
    /// --root somewhere that we cannot know.
    pub(super) fn match_folder(&self, cgroup: &CgroupInfo) -> bool {
        let folder = cgroup.path.file_name();
        self.pods.is_empty()
            && self.containers.iter().any(|name| name.as_bytes() == folder.as_bytes())
    }

    /// What would select this container, if these do not.
    pub(super) fn suggest(&self, container: &Container) -> Option<String> {
        if self.pods.is_empty() {
            return Some(container.label().to_string());
        }
        let pod = format!("{}/{}", container.pod_namespace.as_ref()?, container.pod.as_ref()?);
        Some(if self.containers.is_empty() {
            pod
        } else {
            format!("{} in {pod}", container.label())
        })
    }

    /// `container` or `pod`.
    pub(super) fn kind(&self) -> &'static str {
        if self.containers.is_empty() { "pod" } else { "container" }
    }
}

impl fmt::Display for Names {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lists = [("container", &self.containers), ("pod", &self.pods)].into_iter();
        let phrases = lists.filter(|(_, names)| !names.is_empty());
        let phrases = phrases.map(|(kind, names)| format!("{kind} called {}", names.join(" or ")));
        formatter.write_str(&Vec::from_iter(phrases).join(" in a "))
    }
}
