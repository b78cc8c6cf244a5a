//! A segment's index: its time on the CPU by container, so that a timeline need not read its samples.

use std::fs::{self};
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::derived;
use super::segments::Segment;
use crate::model::{Container, Life, RuntimeFunction};

/// In nanoseconds. Steps begin at its multiples.
pub const STEP: i64 = 10_000_000_000;
/// The most functions that are kept for one step and container.
pub const FUNCTIONS_PER_STEP: usize = 4;
/// It changes with the fields below.
const MAGIC: &[u8] = b"PFNSIDX3";

#[derive(Serialize, Deserialize)]
pub struct Index {
    pub segment_bytes: u64,
    pub samples: u64,
    pub has_losses: bool,
    /// The segment must be read for those.
    pub has_kills: bool,
    /// In nanoseconds since 1970.
    pub start: i64,
    pub containers: Vec<Option<Container>>,
    pub functions: Vec<IndexedFunction>,
    pub sums: Vec<IndexedSum>,
    pub lives: Vec<Life>,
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
        let index: Self =
            derived::read(&folder.join(derived::FOLDER).join(Self::name(segment)), MAGIC)?;
        (fs::metadata(segment.path_in(folder)).ok()?.len() == index.segment_bytes).then_some(index)
    }

    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        derived::pack(MAGIC, self)
    }
}
