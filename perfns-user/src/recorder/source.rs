//! Where the recorder's records come from: the kernel, or a test's script.

use anyhow::Result;
use perfns_common::FileVersion;

use crate::model::{CgroupId, Event, Losses};
use crate::sys::clock::Time;
use crate::tracker::TrackerRecord;

/// What one read has brought, in no order.
#[derive(Default)]
pub struct Batch {
    /// With the records of their loss.
    pub samples: Vec<(Time, Event)>,
    /// perf's other records.
    pub side_band: Vec<(Time, Event)>,
    pub tracked: Vec<(Time, TrackerRecord)>,
}

pub trait Source {
    /// Adds all that has arrived. Returns a time up to which no more is to come.
    fn read(&mut self, batch: &mut Batch) -> Result<Time>;

    /// Stops sampling, and adds what is left.
    fn read_last(&mut self, batch: &mut Batch) -> Result<()>;

    /// Totals so far. Lost samples are records of their own.
    fn losses(&self) -> Losses;

    /// Whether a record is about to come that will wake nobody.
    fn expects_more(&self) -> bool {
        false
    }

    /// The recorder has forgotten these, so they must be introduced again.
    fn forget(&mut self, _: &[CgroupId], _: &[FileVersion]) {}
}
