//! Keeps the files that are derived from finished segments: an index for each, and rollups above them.
//! It also makes those that an earlier release did not.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Receiver, Sender};

use anyhow::Result;
use rustc_hash::FxHashSet;
use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};

use super::background;
use super::budget::ReplayTurn;
use crate::format::derived;
use crate::format::index::Index;
use crate::format::segments::Segment;
use crate::output::timeline::index_of;
use crate::replay::{Block, rollup_of};
use crate::sys::{allocator, trusted_path};

const BLOCK_BYTES: u64 = 4096;

pub struct Indexer {
    lists: Sender<Vec<Segment>>,
    told: Vec<Segment>,
    bytes: Arc<AtomicU64>,
}

struct Work {
    folder: PathBuf,
    /// The name of each file, and what it takes on disk, which is 0 if it cannot be made.
    made: BTreeMap<Sources, (String, u64)>,
    bytes: Arc<AtomicU64>,
}

enum Derived {
    Index(Segment),
    Rollup(Block),
}

/// Tells files apart, and changes when a rollup must be made anew.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Sources {
    first: Segment,
    count: usize,
    /// That of a rollup's block.
    length: i64,
}

impl Derived {
    /// In the order of making. The newest come first, as people look at those, but a rollup follows its parts.
    fn all(segments: &[Segment]) -> Vec<Self> {
        // The oldest block loses a segment, and the newest gains one, at every rotation.
        let is_settled = |block: &Block| {
            Some(&block.first()) != segments.first() && Some(&block.last()) != segments.last()
        };
        let (mut blocks, mut pending) = (Vec::new(), Block::days(segments));
        pending.reverse();
        while let Some(block) = pending.pop() {
            pending.extend(block.parts().into_iter().rev());
            blocks.extend(is_settled(&block).then_some(block));
        }
        let indices = segments.iter().rev().copied().map(Self::Index);
        indices.chain(blocks.into_iter().rev().map(Self::Rollup)).collect()
    }

    fn sources(&self) -> Sources {
        match self {
            Self::Index(segment) => Sources { first: *segment, count: 1, length: 0 },
            Self::Rollup(block) => Sources {
                first: block.first(),
                count: block.segments.len(),
                length: block.length(),
            },
        }
    }

    fn name(&self) -> String {
        match self {
            Self::Index(segment) => Index::name(*segment),
            Self::Rollup(block) => block.name(),
        }
    }

    fn is_in(&self, folder: &Path) -> bool {
        match self {
            Self::Index(segment) => Index::read(folder, *segment).is_some(),
            Self::Rollup(block) => block.has_sound_rollup(folder),
        }
    }

    fn make(&self, folder: &Path) -> Result<Vec<u8>> {
        let turn = ReplayTurn::wait();
        match self {
            Self::Index(segment) => index_of(folder, *segment, turn.ceiling)?.to_bytes(),
            Self::Rollup(block) => {
                rollup_of(folder, block, background::symbol_options(false, turn.ceiling))
            }
        }
    }
}

impl Indexer {
    pub fn start(folder: &Path) -> io::Result<Self> {
        let ((lists, queue), bytes) = (mpsc::channel(), Arc::<AtomicU64>::default());
        let work = Work { folder: folder.into(), made: BTreeMap::new(), bytes: bytes.clone() };
        background::spawn("perfns-index", move || work.run(&queue))?;
        Ok(Self { lists, told: Vec::new(), bytes })
    }

    /// `finished` are all of the folder's, oldest first. Returns whether they have changed.
    pub fn follow(&mut self, finished: impl Iterator<Item = Segment> + Clone) -> bool {
        let has_changed = !finished.clone().eq(self.told.iter().copied());
        if has_changed {
            self.told = finished.collect();
            let _ = self.lists.send(self.told.clone());
        }
        has_changed
    }

    pub fn bytes(&self) -> u64 {
        self.bytes.load(Ordering::Relaxed)
    }
}

impl Work {
    fn run(mut self, lists: &Receiver<Vec<Segment>>) {
        let Ok(segments) = lists.recv() else { return };
        let mut wanted = Derived::all(&segments);
        self.remove_orphans(&wanted);
        loop {
            let current = FxHashSet::from_iter(wanted.iter().map(Derived::sources));
            for (_, (name, size)) in
                Vec::from_iter(self.made.extract_if(.., |it, _| !current.contains(it)))
            {
                self.remove(&name);
                self.bytes.fetch_sub(size, Ordering::Relaxed);
            }
            // A new list ends the round.
            let mut newer = None;
            for file in std::mem::take(&mut wanted) {
                if newer.is_none() && !self.made.contains_key(&file.sources()) {
                    self.add(&file);
                    newer = lists.try_iter().last();
                }
            }
            drop(current);
            allocator::release_free_memory();
            let Some(segments) = newer.or_else(|| lists.recv().ok()) else { return };
            wanted = Derived::all(&segments);
        }
    }

    fn add(&mut self, file: &Derived) {
        let name = file.name();
        if !file.is_in(&self.folder)
            && let Err(error) = self.write(file, &name)
        {
            tracing::debug!(file = name, error = format!("{error:#}"), "cannot sum up segments");
        }
        let path = self.folder.join(derived::FOLDER).join(&name);
        let size = path.metadata().map_or(0, |file| file.len().next_multiple_of(BLOCK_BYTES));
        self.made.insert(file.sources(), (name, size));
        self.bytes.fetch_add(size, Ordering::Relaxed);
    }

    /// One that is read half-written fails its checksum.
    fn write(&self, file: &Derived, name: &str) -> Result<()> {
        self.remove(name);
        let bytes = file.make(&self.folder)?;
        let folder = trusted_path::open_private_folder(&self.folder.join(derived::FOLDER))?;
        let flags =
            OFlags::WRONLY | OFlags::CREATE | OFlags::TRUNC | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let file = openat(folder, name, flags, Mode::RUSR | Mode::WUSR)?;
        Ok(File::from(file).write_all(&bytes)?)
    }

    fn remove_orphans(&self, wanted: &[Derived]) {
        let wanted = FxHashSet::from_iter(wanted.iter().map(Derived::name));
        let entries =
            std::fs::read_dir(self.folder.join(derived::FOLDER)).into_iter().flatten().flatten();
        let names = entries.filter_map(|entry| entry.file_name().into_string().ok());
        let is_ours = |name: &String| name.ends_with(".index") || name.ends_with(Block::EXTENSION);
        names
            .filter(|name| is_ours(name) && !wanted.contains(name))
            .for_each(|name| self.remove(&name));
    }

    fn remove(&self, name: &str) {
        if let Ok(folder) = trusted_path::open_folder(&self.folder.join(derived::FOLDER)) {
            let _ = unlinkat(folder, name, AtFlags::empty());
        }
    }
}
