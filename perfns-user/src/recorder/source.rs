//! Where the recorder's records come from: the kernel, or a test's script.

use anyhow::Result;
use perfns_common::FileVersion;
use rustc_hash::FxHashSet;

use crate::model::{CgroupId, Event, ListedWait, Losses, WalkerUpdate};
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
    /// The waits that go on, if they were listed before the rest was read.
    pub waits: Option<Vec<ListedWait>>,
    /// After frees were lost, the ids of the samples of memory that were still there at this time.
    pub followed: Option<(Time, FxHashSet<u64>)>,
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

    /// Asks for each process's mappings with its next sample.
    fn report_mappings_again(&mut self) {}

    /// Gives the runtimes' functions other keys, so that each is sent again.
    fn change_code_keys(&mut self) {}

    /// Tells the sample program how to walk the runtimes' frames.
    fn update_walkers(&mut self, _: Vec<WalkerUpdate>) {}

    /// The recorder has forgotten these, so they must be introduced again.
    fn forget(&mut self, _: &[CgroupId], _: &[FileVersion]) {}
}
