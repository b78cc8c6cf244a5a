//! Writes unwind rules to the kernel. `perfns_common::unwind::store` has the layout.

use anyhow::Result;
use aya::Ebpf;
use aya::maps::{Array, MapData};
use perfns_common::unwind::Rule;
use perfns_common::unwind::store::{self, BLOCK_CELLS, Block, Bucket, Cell, Entry, POOL_BLOCKS};

use super::maps::{Plain, take};

/// Cells count as gone this long before they are written over, which no lookup outlasts.
const MARGIN_BLOCKS: u32 = 256;
const KEPT_CELLS: u64 = (POOL_BLOCKS - MARGIN_BLOCKS) as u64 * BLOCK_CELLS as u64;

pub struct RuleStore {
    index: Array<MapData, Plain<Bucket>>,
    pool: Array<MapData, Plain<Block>>,
    oldest: Array<MapData, u64>,
    /// The position of the next chunk. It never wraps around.
    end: u64,
}

impl RuleStore {
    pub(super) fn take(ebpf: &mut Ebpf) -> Result<Self> {
        let (index, pool) = (take(ebpf, "RULE_INDEX")?, take(ebpf, "RULE_POOL")?);
        Ok(Self { index, pool, oldest: take(ebpf, "OLDEST_RULE")?, end: 0 })
    }

    /// Adds the chunk with this key, unless the store has it.
    pub fn add_chunk(&mut self, key: u64, cells: impl FnOnce() -> Vec<Cell>) -> Result<()> {
        let Plain(bucket) = self.index.get(&store::bucket_of(key), 0)?;
        let is_kept = |entry: &Entry| entry.is_for(key) && entry.value[0] + KEPT_CELLS >= self.end;
        if bucket.iter().any(is_kept) {
            return Ok(());
        }
        let (mut cells, start) = (cells(), self.end);
        cells.resize(cells.len().next_multiple_of(BLOCK_CELLS), Cell::default());
        self.end += cells.len() as u64;
        self.oldest.set(0, self.end.saturating_sub(KEPT_CELLS), 0)?;
        for (block, position) in cells.as_chunks().0.iter().zip((start..).step_by(BLOCK_CELLS)) {
            self.pool.set(store::place_of(position).0, Plain(*block), 0)?;
        }
        self.enter(key, [start, 0], bucket)
    }

    pub fn add_rule(&mut self, key: u64, rule: Rule) -> Result<()> {
        let Plain(bucket) = self.index.get(&store::bucket_of(key), 0)?;
        self.enter(key, bytemuck::cast(rule), bucket)
    }

    fn enter(&mut self, key: u64, value: Cell, [newer, older]: Bucket) -> Result<()> {
        let other = if newer.is_for(key) { older } else { newer };
        Ok(self.index.set(store::bucket_of(key), Plain([Entry::new(key, value), other]), 0)?)
    }
}
