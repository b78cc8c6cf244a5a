//! Reads a replay, and shows on a terminal that a long one is being read.

use std::time::Duration;

use anyhow::{Result, ensure};
use indicatif::{HumanCount, ProgressBar, ProgressFinish};

use crate::profile::{Functions, Key, NamedSample, Namer, Profile, Visitor};
use crate::replay::{Replay, Replayed};

const SAMPLES_PER_UPDATE: u64 = 4096;
const QUIET_TIME: Duration = Duration::from_millis(500);

/// [`Replay::run`], with a count on standard error if that is a terminal.
pub fn run(
    replay: Replay,
    mut visit: impl FnMut(&mut NamedSample<'_>, &Functions) -> Result<()>,
) -> Result<Replayed> {
    let (spinner, mut count) =
        (ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear), 0_u64);
    replay.run(|sample, functions| {
        let before = count;
        count += sample.samples;
        if count / SAMPLES_PER_UPDATE > before / SAMPLES_PER_UPDATE
            && spinner.elapsed() > QUIET_TIME
        {
            spinner.set_message(format!("perfns: read {} samples", HumanCount(count)));
            spinner.tick();
        }
        visit(sample, functions)
    })
}

/// Adds up all of a replay's samples.
pub fn collect(mut replay: Replay, keys: &[Key]) -> Result<(Profile, Namer)> {
    let (mut profile, wants_waits) = (Profile::new(keys), replay.filter_mut().wants_only_waits());
    if keys.iter().all(|key| key.is_in_rollups()) {
        replay.use_rollups(&[]);
    }
    profile.lacks_offsets = replay.has_rollups();
    profile.call_graph = replay.header().run.as_ref().map(|run| run.call_graph);
    profile.had_ebpf = replay.header().run.as_ref().is_some_and(|run| run.has_tracker);
    let Replayed { namer, summary } =
        run(replay, |sample, functions| profile.visit(sample, functions))?;
    profile.summary = summary;
    ensure!(
        !wants_waits || profile.summary.wait_event().is_some(),
        "the recording has no waits: record with --off-cpu, or leave out --wait and --waits-for"
    );
    if profile.is_empty() {
        tracing::warn!(
            "there are no samples: the recording has none, or none that match the filters"
        );
    }
    Ok((profile, namer))
}
