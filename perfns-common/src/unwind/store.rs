//! The layout of the rules in the kernel. Only the recorder writes them, and no lock is taken.
//!
//! Code has a key, which for a file is the same in every process. The rules for each chunk of it are
//! appended to a pool that wraps around, and so evicts the oldest. An index leads to each chunk, and
//! also holds the rules that were worked out for single addresses.

use bytemuck::{Pod, Zeroable};

use crate::mix;

pub const CHUNK_BYTES: u64 = 16 << 10;
pub const GRANULE_BYTES: u64 = 64;
/// A chunk starts with this many cells that are granules. Its rules follow.
pub const GRANULES: usize = (CHUNK_BYTES / GRANULE_BYTES) as usize;

pub const BLOCK_CELLS: usize = 128;
pub const POOL_BLOCKS: u32 = 8192;
pub const INDEX_BUCKETS: u32 = 1 << 15;

/// The key of the vDSO. Those of files are odd.
pub const VDSO: u64 = 2;

/// A `Granule`, a `Rule`, or in the index a chunk's position in the pool.
pub type Cell = [u64; 2];
pub type Block = [Cell; BLOCK_CELLS];
/// The newer entry first.
pub type Bucket = [Entry; 2];

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Granule {
    /// A bit for each byte at which another rule begins.
    pub starts: u64,
    /// Where in the chunk the rule for the byte before the granule is.
    pub rule_before: u64,
}

impl Granule {
    /// Where in the chunk the rule for this offset in the code is.
    #[inline(always)]
    pub fn rule_at(self, offset: u64) -> u64 {
        let up_to_it = self.starts << (GRANULE_BYTES - 1 - offset % GRANULE_BYTES);
        self.rule_before.wrapping_add(up_to_it.count_ones().into())
    }
}

/// One that is read while it is being written fails its check.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Entry {
    pub check: u64,
    pub value: Cell,
}

impl Entry {
    #[inline(always)]
    pub fn new(key: u64, value: Cell) -> Self {
        Self { check: value.iter().fold(key, mix), value }
    }

    #[inline(always)]
    pub fn is_for(&self, key: u64) -> bool {
        self.check == Self::new(key, self.value).check
    }
}

/// The key of a process's anonymous code. All of that has the rule of offset 0.
#[inline(always)]
pub fn anonymous_code(start_time: u64, exec_id: u64, kernel_pid: u32) -> u64 {
    [start_time, exec_id, kernel_pid.into()].iter().fold(0, mix) << 3 | 4
}

/// The key of that process's code in nameless files that are mapped as shared. A JIT changes such a
/// file's times with each page that it writes, so the file's own key would not last.
#[inline(always)]
pub fn shared_code(anonymous_code: u64) -> u64 {
    anonymous_code ^ 8
}

pub fn is_anonymous(code: u64) -> bool {
    code % 8 == 4
}

#[inline(always)]
pub fn chunk_key(code: u64, offset: u64) -> u64 {
    address_key(code, !(offset / CHUNK_BYTES))
}

#[inline(always)]
pub fn address_key(code: u64, offset: u64) -> u64 {
    mix(mix(0, &code), &offset)
}

/// The key of a rule that was read from generated code. Other code at that address has another.
#[inline(always)]
pub fn instructions_key(code: u64, address: u64, instructions: &[u64; 4]) -> u64 {
    instructions.iter().fold(address_key(code, address), mix) | 1
}

#[inline(always)]
pub fn bucket_of(key: u64) -> u32 {
    (key >> (64 - INDEX_BUCKETS.ilog2())) as u32
}

/// The block, and the cell in it, that a position in the pool has wrapped around to.
#[inline(always)]
pub fn place_of(position: u64) -> (u32, usize) {
    let block = position / BLOCK_CELLS as u64 % u64::from(POOL_BLOCKS);
    (block as u32, position as usize % BLOCK_CELLS)
}
