//! What holds for a whole run of the recorder.

use super::{CallGraph, Counter};
use crate::sys::Text;
use crate::sys::clock::Time;

#[derive(Clone, Debug, PartialEq)]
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
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    pub side_band: u64,
    pub tracker_ring: u64,
    pub tracker_map: u64,
}

impl Losses {
    pub fn add(&mut self, more: Self) {
        self.side_band = self.side_band.saturating_add(more.side_band);
        self.tracker_ring = self.tracker_ring.saturating_add(more.tracker_ring);
        self.tracker_map = self.tracker_map.saturating_add(more.tracker_map);
    }

    pub fn tracker_records(self) -> u64 {
        self.tracker_ring.saturating_add(self.tracker_map)
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            side_band: self.side_band.saturating_sub(earlier.side_band),
            tracker_ring: self.tracker_ring.saturating_sub(earlier.tracker_ring),
            tracker_map: self.tracker_map.saturating_sub(earlier.tracker_map),
        }
    }

    /// A list of what was lost, or `None` if nothing was.
    pub fn describe(self, samples: u64, throttles: u64) -> Option<String> {
        let counts = [
            (samples, "samples"),
            (self.side_band, "side-band records"),
            (self.tracker_records(), "tracker records"),
        ];
        let throttled = (throttles > 0).then(|| {
            format!("samples each of the {throttles} times that the kernel throttled sampling")
        });
        let lost: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, what)| format!("{count} {what}"))
            .chain(throttled)
            .collect();
        (!lost.is_empty()).then(|| lost.join(", "))
    }
}
