//! A segment's index: its time on the CPU by container, so that a timeline need not read its samples.
//!
//! An index holds nothing that its segment lacks. One that is missing, damaged, stale or of another
//! release is not used.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::segments::Segment;
use crate::model::{Container, RuntimeFunction};

/// The indices' folder within the agent's.
pub const FOLDER: &str = "index";
/// In nanoseconds. Steps begin at its multiples.
pub const STEP: i64 = 10_000_000_000;
/// The most functions that are kept for one step and container.
pub const FUNCTIONS_PER_STEP: usize = 4;
/// It changes with the fields below.
const MAGIC: &[u8] = b"PFNSIDX2";
const MAX_BYTES: usize = 64 << 20;

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub segment_bytes: u64,
    pub samples: u64,
    pub has_losses: bool,
    /// The segment must be read for those. It is a byte after the other fields, if it is set.
    #[serde(skip)]
    pub has_kills: bool,
    /// In nanoseconds since 1970.
    pub start: i64,
    pub containers: Vec<Option<Container>>,
    pub functions: Vec<IndexedFunction>,
    pub sums: Vec<IndexedSum>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum IndexedFunction {
    Native(String),
    /// Its name in a timeline depends on which others that has.
    OfRuntime(Arc<RuntimeFunction>),
}

#[derive(Serialize, Deserialize)]
pub struct IndexedSum {
    /// Counted from the start.
    pub step: u32,
    pub container: u32,
    /// `None` for all those that are not kept.
    pub function: Option<u32>,
    pub nanoseconds: u64,
}

impl Index {
    pub fn name(segment: Segment) -> String {
        segment.name().replace(".data", ".index")
    }

    /// `folder` is the agent's.
    pub fn read(folder: &Path, segment: Segment) -> Option<Self> {
        let mut bytes = Vec::new();
        let file = File::open(folder.join(FOLDER).join(Self::name(segment))).ok()?;
        file.take(MAX_BYTES as u64).read_to_end(&mut bytes).ok()?;
        let (checksum, packed) = bytes.strip_prefix(MAGIC)?.split_first_chunk()?;
        let size = zstd::zstd_safe::get_frame_content_size(packed).ok()??.min(MAX_BYTES as u64);
        let is_sound = crc32fast::hash(packed).to_le_bytes() == *checksum;
        let plain = zstd::bulk::decompress(packed, size as usize).ok().filter(|_| is_sound)?;
        let (index, rest) = postcard::take_from_bytes(&plain).ok()?;
        let index = Self { has_kills: !rest.is_empty(), ..index };
        (fs::metadata(segment.path_in(folder)).ok()?.len() == index.segment_bytes).then_some(index)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let mut plain = postcard::to_stdvec(self)?;
        plain.extend(self.has_kills.then_some(1));
        let packed = zstd::bulk::compress(&plain, 3)?;
        Ok([MAGIC, &crc32fast::hash(&packed).to_le_bytes(), &packed].concat())
    }
}
