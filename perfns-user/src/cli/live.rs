//! Starts a recorder for the commands that show what is going on, and write no recording.

use anyhow::{Context, Result};

use super::sampling_flags::SamplingFlags;
use super::selection_flags::TrackerFlags;
use crate::format::store::{Store, StoreConfig};
use crate::model::CallGraph;
use crate::recorder::{Mode, Pace, Recorder, SamplingPlan, Selection, TaskReading};

/// As `record` has by default.
const STORE_BYTES: u64 = 4 << 30;

/// It samples waits too, and has begun.
pub async fn start(
    selection: Selection,
    tracker: &TrackerFlags,
    frequency: u64,
    pace: Pace,
    task_reading: TaskReading,
) -> Result<Recorder> {
    let folder = Store::default_path().context("there is no folder for the store: set HOME")?;
    let flags = SamplingFlags { off_cpu: true, ..SamplingFlags::default() };
    let mut sampler = flags.config(frequency, CallGraph::Auto)?;
    sampler.samples_idle = false;
    let plan = SamplingPlan {
        sampler,
        store: StoreConfig {
            path: std::path::absolute(folder)?.as_path().into(),
            max_bytes: STORE_BYTES,
        },
        capture_early: false,
        pace,
        first_walkers: Vec::new(),
        task_reading,
    };
    super::runtime::raise_descriptor_limit();
    let mut recorder =
        Recorder::start(selection, tracker.for_sampling(true), Mode::Sample(plan.into())).await?;
    recorder.begin()?;
    Ok(recorder)
}
