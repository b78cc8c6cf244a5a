//! What holds for a whole run of the recorder.

use serde::{Deserialize, Serialize};

use super::{CallGraph, Counter};
use crate::sys::Text;
use crate::sys::clock::Time;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RunInfo {
    pub counters: Vec<Counter>,
    pub call_graph: CallGraph,
    pub time: Time,
    /// What to add to a time to get nanoseconds since 1970.
    pub wall_offset: i64,
    pub boot_id: String,
    pub hostname: Text,
    pub kernel_release: Text,
    pub arch: String,
    pub perfns_version: String,
    pub has_tracker: bool,
    /// No task is outside the recorder's pid namespace.
    pub sees_every_task: bool,
    pub store: Text,
    /// It lasts from the start of a command to its end, so its totals are what that job took.
    pub is_of_command: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Losses {
    pub side_band: u64,
    pub tracker_ring: u64,
    pub tracker_map: u64,
    /// The runs of a hook that the kernel skipped. They may have been for tasks that are not selected.
    pub skipped_hooks: u64,
    /// The samples that lack their names or their container, because records were lost at their time.
    pub samples_in_gaps: u64,
}

impl Losses {
    pub fn add(&mut self, more: Self) {
        self.side_band = self.side_band.saturating_add(more.side_band);
        self.tracker_ring = self.tracker_ring.saturating_add(more.tracker_ring);
        self.tracker_map = self.tracker_map.saturating_add(more.tracker_map);
        self.skipped_hooks = self.skipped_hooks.saturating_add(more.skipped_hooks);
        self.samples_in_gaps = self.samples_in_gaps.saturating_add(more.samples_in_gaps);
    }

    pub fn tracker_records(self) -> u64 {
        self.tracker_ring.saturating_add(self.tracker_map)
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            side_band: self.side_band.saturating_sub(earlier.side_band),
            tracker_ring: self.tracker_ring.saturating_sub(earlier.tracker_ring),
            tracker_map: self.tracker_map.saturating_sub(earlier.tracker_map),
            skipped_hooks: self.skipped_hooks.saturating_sub(earlier.skipped_hooks),
            samples_in_gaps: self.samples_in_gaps.saturating_sub(earlier.samples_in_gaps),
        }
    }
}
