//! A process that the kernel has killed for want of memory.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::size;
use crate::model::{CgroupInfo, Container, OomKill};
use crate::profile::{FunctionId, Metadata, names};
use crate::sys::clock::Time;

#[derive(Clone, Serialize, Deserialize)]
pub struct Kill {
    pub time: Time,
    /// Nanoseconds since 1970.
    pub wall_time: i64,
    pub victim: OomKill,
    pub cgroup: Option<Arc<CgroupInfo>>,
    /// The stack that asked for the memory, from the program's own function on. It may be empty.
    pub request: Vec<FunctionId>,
}

impl Kill {
    pub fn new(time: Time, victim: &OomKill, metadata: &dyn Metadata) -> Self {
        let [unified, legacy] = victim.cgroups.map(|id| metadata.cgroup(id));
        Self {
            time,
            wall_time: metadata.header().wall_offset.unwrap_or(0).wrapping_add_unsigned(time),
            victim: victim.clone(),
            cgroup: CgroupInfo::better(unified, legacy).cloned(),
            request: Vec::new(),
        }
    }

    pub fn container(&self) -> Option<&Container> {
        self.cgroup.as_ref()?.container.as_ref()
    }

    /// As part of a sentence.
    pub fn describe(&self) -> String {
        let OomKill { ids, comm, limit_bytes, .. } = &self.victim;
        let place = self.container().map(|it| format!(" in {}", names::container(Some(it))));
        let limit = limit_bytes.map(|bytes| format!(", at a limit of {}", size(bytes)));
        let (place, limit) = (place.unwrap_or_default(), limit.unwrap_or_default());
        format!("out of memory: the kernel killed {comm} ({}){place}{limit}", ids.pid)
    }
}
