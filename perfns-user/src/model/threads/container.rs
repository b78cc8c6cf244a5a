//! Containers, and the cgroups that they are known by.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::sys::Text;

/// The runtime of a systemd service, which stands in where there is no real container.
pub const SYSTEMD: &str = "systemd";

const SHORT_ID_LEN: usize = 12;

/// A container, as its runtime describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Container {
    /// The full id. For LXC, nspawn and systemd services it is the name.
    pub id: Text,
    /// Such as `docker`, `containerd`, `podman` or `systemd`.
    pub runtime: String,
    /// The name that the user or the pod's manifest gave it.
    pub name: Option<Text>,
    /// The image that it was started from.
    pub image: Option<Text>,
    /// Its Kubernetes pod: the name, or the uid if the name is not known.
    pub pod: Option<Text>,
    /// The pod's Kubernetes namespace.
    pub pod_namespace: Option<Text>,
    /// The pod's own labels.
    pub pod_labels: BTreeMap<Text, Text>,
}

impl Container {
    /// The name, or else the id as runtimes shorten it.
    pub(crate) fn label(&self) -> Text {
        self.name.clone().unwrap_or_else(|| self.short_id())
    }

    pub(crate) fn short_id(&self) -> Text {
        let id = self.id.as_bytes();
        if is_long_id(id) { id[..SHORT_ID_LEN].into() } else { self.id.clone() }
    }

    pub(crate) fn is_systemd_service(&self) -> bool {
        self.runtime == SYSTEMD
    }

    /// Whether `wanted` is its name, its id, or the start of a long id.
    pub(crate) fn is_called(&self, wanted: &str) -> bool {
        let (id, wanted) = (self.id.as_bytes(), wanted.as_bytes());
        id == wanted
            || self.name.as_ref().is_some_and(|name| name.as_bytes() == wanted)
            || (is_long_id(id) && wanted.len() >= 4 && id.starts_with(wanted))
    }

    /// Its image's name, and that one's tag or digest.
    pub(crate) fn image_and_tag(&self) -> Option<(String, Option<String>)> {
        let image = self.image.as_ref()?.to_string();
        let (named, digest) =
            image.split_once('@').map_or((&*image, None), |(named, digest)| (named, Some(digest)));
        // A registry can have a port.
        let (name, tag) = match named.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')) {
            Some((name, tag)) => (name, Some(tag)),
            None => (named, digest),
        };
        Some((name.into(), tag.map(Into::into)))
    }

    /// What a fleet's back end lists it under. The containers of many workloads have the same name.
    pub(crate) fn service_name(&self) -> Text {
        match self.workload().filter(|workload| *workload != self.label()) {
            Some(workload) => format!("{workload}/{}", self.label()).into(),
            None => self.label(),
        }
    }

    /// Its pod's name without the parts that Kubernetes has made up, which is the name of the
    /// Deployment, DaemonSet, StatefulSet, Job or CronJob.
    pub(crate) fn workload(&self) -> Option<Text> {
        Some(super::workload::of_pod(&self.pod.as_ref()?.inert()).into())
    }

    /// Those of its pod's labels that have one of these keys.
    pub(crate) fn pod_labels_among(&self, keys: &[String]) -> impl Iterator<Item = (&Text, &Text)> {
        self.pod_labels
            .iter()
            .filter(|(key, _)| keys.iter().any(|it| it.as_bytes() == key.as_bytes()))
    }

    /// `wanted` is `NAME` or `NAMESPACE/NAME`.
    pub(crate) fn is_in_pod(&self, wanted: &str) -> bool {
        let is = |field: &Option<Text>, text: &str| {
            field.as_ref().is_some_and(|own| own.as_bytes() == text.as_bytes())
        };
        match wanted.split_once('/') {
            Some((namespace, name)) => is(&self.pod_namespace, namespace) && is(&self.pod, name),
            None => is(&self.pod, wanted),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CgroupInfo {
    /// Within its hierarchy.
    pub path: Text,
    pub container: Option<Container>,
}

/// Outputs hash this with every sample, and the path all but decides the rest.
impl Hash for CgroupInfo {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.path.hash(state);
    }
}

impl CgroupInfo {
    /// Of a thread's v2 and v1 cgroups, the one that says more.
    pub fn better<'a>(
        unified: Option<&'a Arc<Self>>,
        legacy: Option<&'a Arc<Self>>,
    ) -> Option<&'a Arc<Self>> {
        let worth = |info: &&Arc<Self>| {
            let container = info.container.as_ref();
            (
                container.is_some_and(|container| container.runtime != SYSTEMD),
                container.is_some(),
                info.path.as_bytes() != b"/",
            )
        };
        legacy.into_iter().chain(unified).max_by_key(worth)
    }

    /// Whether this is the cgroup at `ancestor`, or one below it.
    pub fn is_within(&self, ancestor: &Text) -> bool {
        self.path.as_path().starts_with(ancestor.as_path())
    }
}

/// A container's start, or its end.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Life {
    /// Nanoseconds since 1970.
    pub wall_time: i64,
    pub container: Container,
    pub has_started: bool,
}

/// The cgroup's totals since it was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The CPU time that is allowed in each period, and the period, in microseconds.
    pub quota: Option<(u64, u64)>,
    pub periods: u64,
    pub throttled_periods: u64,
    pub throttled_us: u64,
    /// The time in which some task waited for a CPU. `None` where the kernel does not measure it.
    pub pressure_us: Option<u64>,
    /// The same for I/O.
    pub io_pressure_us: Option<u64>,
    /// How many levels above the cgroup the quota is set. Each such level has readings of its own.
    pub level: u32,
}

pub fn is_long_id(text: &[u8]) -> bool {
    text.len() == 64 && text.iter().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}
