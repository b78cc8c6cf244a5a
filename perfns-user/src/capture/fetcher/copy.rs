//! Copies an open ELF file into the store, once however many routes lead to it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use dashmap::{DashMap, DashSet};
use rustix::fs::{Stat, fstat, fstatfs};

use crate::capture::Stamp;
use crate::format::store::Store;
use crate::model::{ContentHash, FileId, Reason};
use crate::symbols::ElfSummary;
use crate::sys::clock::{self, MAX_FILE_TIME_LAG};
use crate::sys::in_root;

const MAX_REMEMBERED: usize = 8192;
/// From this size on, the store remembers where a copy came from, so that no later run repeats it.
const LARGE_FILE_BYTES: u64 = 16 << 20;
/// FUSE, and an overlay, which may lie on FUSE.
const FORGEABLE_FILE_SYSTEMS: [u32; 2] = [0x6573_5546, 0x794c_7630];

/// An open file that may be the one that is wanted.
pub struct Candidate {
    pub file: File,
    pub stat: Stat,
    /// `None` if it is not ELF.
    pub elf: Option<ElfSummary>,
}

impl Candidate {
    pub fn open(found: OwnedFd) -> std::io::Result<Self> {
        let (file, stat) = in_root::open_regular(found)?;
        Ok(Self { elf: ElfSummary::read(&file), file, stat })
    }

    pub fn stamp(&self) -> Stamp {
        Stamp {
            inode: self.stat.st_ino as u32,
            size: self.stat.st_size as u64,
            modified: clock::modified(&self.stat),
            changed: clock::changed(&self.stat),
            build_id: self.elf.as_ref().and_then(|elf| elf.build_id),
        }
    }

    fn has_times_from_the_kernel(&self) -> bool {
        fstatfs(&self.file)
            .is_ok_and(|found| !FORGEABLE_FILE_SYSTEMS.contains(&(found.f_type as u32)))
    }

    /// An overlay may put a layer's number in the upper bits.
    pub fn has_inode(&self, inode: u64) -> bool {
        self.stat.st_ino as u32 == inode as u32
    }
}

pub struct Copier {
    pub store: Store,
    copies: DashMap<Stamp, Arc<SharedCopy>>,
}

#[derive(Default)]
struct SharedCopy {
    outcome: OnceLock<Result<ContentHash, Reason>>,
    /// The requests that wait for it. Each hears of its progress.
    waiting: DashSet<FileId>,
}

impl Copier {
    pub fn new(store: Store) -> Self {
        Self { store, copies: DashMap::new() }
    }

    pub fn copy(
        &self,
        candidate: Candidate,
        file: FileId,
        progress: &dyn Fn(FileId),
    ) -> Result<ContentHash, Reason> {
        let key = candidate.stamp();
        // Another write within the same tick of the clock would leave the stamp as it is.
        let is_settled =
            key.changed.saturating_add(MAX_FILE_TIME_LAG) < clock::to_wall_clock(clock::now());
        if !key.is_unique() || !is_settled {
            return self.copy_now(candidate, &|| progress(file));
        }
        if self.copies.len() > MAX_REMEMBERED {
            self.copies.clear();
        }
        let known = self.copies.get(&key).and_then(|copy| copy.outcome.get().copied());
        if known.is_some_and(|known| !known.is_ok_and(|hash| self.store.touch(hash))) {
            self.copies.remove(&key);
        }

        let copy = self.copies.entry(key).or_default().clone();
        let progress = || copy.waiting.iter().for_each(|waiting| progress(*waiting));
        let source = (key.size >= LARGE_FILE_BYTES).then(|| key.digest());
        let is_vouched_for = source.is_some() && candidate.has_times_from_the_kernel();
        copy.waiting.insert(file);
        let outcome = *copy.outcome.get_or_init(|| {
            let stored = source.and_then(|source| self.store.copy_of(&source, &progress));
            stored.map_or_else(|| self.copy_now(candidate, &progress), Ok)
        });
        copy.waiting.remove(&file);
        if let (Some(source), Ok(hash), true) = (source, outcome, is_vouched_for) {
            self.store.remember_source(&source, hash);
        }
        outcome
    }

    fn copy_now(
        &self,
        Candidate { file, stat, elf }: Candidate,
        progress: &dyn Fn(),
    ) -> Result<ContentHash, Reason> {
        let draft = self.store.copy(&file, elf.ok_or(Reason::NotElf)?.extent, progress)?;
        let after = fstat(&file).map_err(|_| Reason::Unreadable)?;
        // The container's mount is free to go from here on.
        drop(file);
        if (after.st_size, clock::modified(&after)) != (stat.st_size, clock::modified(&stat)) {
            return Err(Reason::Mismatch);
        }
        draft.keep(progress)
    }
}
