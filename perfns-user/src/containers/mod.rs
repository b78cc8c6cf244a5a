//! Tells which container a cgroup is, from its path and from the runtimes' files.

mod hierarchy;
mod layout;
mod registry;
mod runtime_files;
mod runtime_inits;
mod selector;
mod usage;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub use self::hierarchy::{Hierarchies, open_cgroup, perf_is_on_v1, relative_path};
pub use self::registry::Cgroups;
pub use self::runtime_inits::may_run_itself_again;
pub use self::selector::{Change, Selector};
pub use self::usage::Usage;
use crate::text::Text;

/// The runtime of a systemd service, which stands in where there is no real container.
const SYSTEMD: &str = "systemd";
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
}

impl Container {
    /// The name, or else the id as runtimes shorten it.
    pub(crate) fn label(&self) -> Text {
        let id = self.id.as_bytes();
        self.name.clone().unwrap_or_else(|| {
            if layout::is_long_id(id) { id[..SHORT_ID_LEN].into() } else { self.id.clone() }
        })
    }

    pub(crate) fn is_systemd_service(&self) -> bool {
        self.runtime == SYSTEMD
    }

    /// Whether `wanted` is its name, its id, or the start of a long id.
    pub(crate) fn is_called(&self, wanted: &str) -> bool {
        let (id, wanted) = (self.id.as_bytes(), wanted.as_bytes());
        id == wanted
            || self.name.as_ref().is_some_and(|name| name.as_bytes() == wanted)
            || (layout::is_long_id(id) && wanted.len() >= 4 && id.starts_with(wanted))
    }
}

/// Recordings hold this.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CgroupInfo {
    /// Within its hierarchy.
    pub path: Text,
    pub container: Option<Container>,
}

impl CgroupInfo {
    /// As much as the path alone tells.
    pub fn from_path(path: Text) -> Self {
        Self { container: layout::container_of(path.as_bytes()), path }
    }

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
