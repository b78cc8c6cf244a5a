//! The segments that have begun in one five minutes, hour or day, and the file of their rollup.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::Result;
use jiff::Timestamp;

use crate::format::derived;
use crate::format::segments::Segment;
use crate::profile::RollupFile;
use crate::runtimes::RuntimeId;
use crate::sys::clock::SECOND;

/// It changes with what a rollup holds, and with how stacks are named.
const MAGIC: &[u8; 8] = b"PFNSSUM1";
const MINUTE: i64 = 60 * SECOND as i64;
/// Each divides the one before it.
const TIERS: [(i64, &str); 3] = [(24 * 60 * MINUTE, "1d"), (60 * MINUTE, "1h"), (5 * MINUTE, "5m")];
const FINGERPRINT_BYTES: usize = blake3::OUT_LEN;

/// The magic, the fingerprint, and the earliest time that the rollup reaches back to.
#[derive(Clone, Copy)]
pub struct Head([u8; MAGIC.len() + FINGERPRINT_BYTES + size_of::<i64>()]);

impl Head {
    pub fn earliest(&self) -> i64 {
        self.0.last_chunk().map_or(0, |&bytes| i64::from_le_bytes(bytes))
    }
}

#[derive(Clone)]
pub struct Block {
    tier: usize,
    /// Oldest first, and never empty.
    pub segments: Vec<Segment>,
}

impl Block {
    pub const EXTENSION: &str = ".sums";

    pub fn days(segments: &[Segment]) -> Vec<Self> {
        Self::of_tier(segments, 0)
    }

    /// Empty for the shortest kind.
    pub fn parts(&self) -> Vec<Self> {
        Self::of_tier(&self.segments, self.tier + 1)
    }

    fn of_tier(segments: &[Segment], tier: usize) -> Vec<Self> {
        let Some(&(length, _)) = TIERS.get(tier) else { return Vec::new() };
        let groups =
            segments.chunk_by(|a, b| a.start.div_euclid(length) == b.start.div_euclid(length));
        groups.map(|segments| Self { tier, segments: segments.into() }).collect()
    }

    pub fn length(&self) -> i64 {
        TIERS[self.tier].0
    }

    pub fn first(&self) -> Segment {
        self.segments[0]
    }

    pub fn last(&self) -> Segment {
        self.segments[self.segments.len() - 1]
    }

    pub fn name(&self) -> String {
        let start = self.first().start - self.first().start.rem_euclid(self.length());
        let start = Timestamp::from_nanosecond(start.into()).unwrap_or_default();
        format!("{}-{}{}", start.strftime("%Y%m%dT%H%MZ"), TIERS[self.tier].1, Self::EXTENSION)
    }

    /// `None` unless there is a rollup of exactly these segments. `folder` is the agent's.
    pub fn head(&self, folder: &Path) -> Option<Head> {
        let mut head = Head([0; _]);
        File::open(self.path_in(folder)).ok()?.read_exact(&mut head.0).ok()?;
        head.0.strip_prefix(MAGIC)?.starts_with(&self.fingerprint(folder)?).then_some(head)
    }

    pub fn has_sound_rollup(&self, folder: &Path) -> bool {
        self.head(folder)
            .is_some_and(|head| derived::read_packed(&self.path_in(folder), &head.0).is_some())
    }

    pub fn read(&self, folder: &Path, head: Head) -> Option<RollupFile> {
        derived::read(&self.path_in(folder), &head.0).filter(RollupFile::is_sound)
    }

    /// The fingerprint must have been taken before the segments were read.
    pub fn pack(&self, fingerprint: [u8; FINGERPRINT_BYTES], file: &RollupFile) -> Result<Vec<u8>> {
        let earliest = file.earliest().unwrap_or(i64::MAX).min(self.first().start);
        derived::pack(&[&MAGIC[..], &fingerprint, &earliest.to_le_bytes()].concat(), file)
    }

    /// Of all that a rollup depends on. `None` if a segment is unfinished, or has gone.
    pub fn fingerprint(&self, folder: &Path) -> Option<[u8; FINGERPRINT_BYTES]> {
        let mut hasher = blake3::Hasher::new();
        hasher.update(env!("CARGO_PKG_VERSION").as_bytes());
        RuntimeId::all().for_each(|runtime| _ = hasher.update(runtime.language().as_bytes()));
        for segment in &self.segments {
            let bytes = segment.path_in(folder).metadata().ok()?.len() as i64;
            hasher
                .update([segment.start, segment.end?, bytes].map(i64::to_le_bytes).as_flattened());
        }
        Some(hasher.finalize().into())
    }

    fn path_in(&self, folder: &Path) -> PathBuf {
        folder.join(derived::FOLDER).join(self.name())
    }
}
