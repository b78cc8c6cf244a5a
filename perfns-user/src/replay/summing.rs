//! Makes the rollup of a block.

use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::block::Block;
use super::{Reading, Replayed};
use crate::model::Measure;
use crate::profile::{Filter, Loads, RollupFile, StackSums, Steps, SymbolOptions, Visitor};

/// The bytes of its file. A block that has parts is made from their rollups. `folder` is the agent's.
pub fn rollup_of(folder: &Path, block: &Block, options: SymbolOptions) -> Result<Vec<u8>> {
    let fingerprint = block.fingerprint(folder).context("a segment has gone")?;
    let reading = Reading { input: folder.into(), filter: Filter::default(), options };
    let mut replay = reading.open_segments(block.segments.clone())?;
    if !block.parts().is_empty() {
        ensure!(
            replay.use_rollups(&[]) && replay.unsummed_segments().is_empty(),
            "a part of it has no rollup"
        );
    }
    // What is still resident at some time depends on each single sample and free before it.
    const FOLLOWS_MEMORY: &str = "its samples of memory cannot be added up";
    ensure!(
        replay.header().events.iter().all(|it| it.counter.measure != Measure::Memory),
        FOLLOWS_MEMORY
    );
    replay.keep_loads(Loads::new(Steps::of_length(RollupFile::STEP)));
    let mut sums = StackSums::default();
    let Replayed { namer, summary } =
        replay.run_quietly(|sample, functions| sums.visit(sample, functions))?;
    ensure!(summary.event_of(Measure::Memory).is_none(), FOLLOWS_MEMORY);
    ensure!(summary.damage.is_empty(), "it is damaged");
    block.pack(fingerprint, &RollupFile::new(sums, namer.functions(), summary, block.length()))
}
