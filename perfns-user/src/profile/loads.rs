//! Each event's amounts by step of time and cgroup, whatever the stacks.

use std::sync::Arc;

use anyhow::Result;
use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use super::{NamedSample, Steps};
use crate::model::CgroupInfo;

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct LoadKey {
    pub event: usize,
    pub is_idle: bool,
    pub cgroup: Option<Arc<CgroupInfo>>,
}

pub struct Loads {
    pub keys: IndexSet<LoadKey, FxBuildHasher>,
    /// By the place of the key. Time on a CPU is in nanoseconds, and all else in periods.
    pub steps: Steps<u32>,
}

impl Loads {
    pub fn new(steps: Steps<u32>) -> Self {
        Self { keys: IndexSet::default(), steps }
    }

    pub fn add_sample(&mut self, sample: &NamedSample<'_>) -> Result<()> {
        let key = LoadKey {
            event: sample.event_index,
            is_idle: sample.is_idle_wait,
            cgroup: sample.cgroup.cloned(),
        };
        let key = self.place_of(key);
        self.steps.spread(sample.stretch(), key, sample.running_time.unwrap_or(sample.period))
    }

    pub fn place_of(&mut self, key: LoadKey) -> u32 {
        self.keys.insert_full(key).0 as u32
    }
}
