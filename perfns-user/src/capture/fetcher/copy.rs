//! Copies an open ELF file into the store, once however many routes lead to it.

use std::fs::File;
use std::os::fd::OwnedFd;
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use rustix::fs::{Stat, fstat};

use super::in_root;
use crate::capture::Store;
use crate::capture::protocol::Stamp;
use crate::clock::{self, MAX_FILE_TIME_LAG};
use crate::ids::ContentHash;
use crate::symbols::{ElfSummary, Reason};

const MAX_REMEMBERED: usize = 8192;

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

    /// An overlay may put a layer's number in the upper bits.
    pub fn has_inode(&self, inode: u64) -> bool {
        self.stat.st_ino as u32 == inode as u32
    }
}

pub struct Copier {
    pub store: Store,
    copies: DashMap<Stamp, Arc<OnceLock<Result<ContentHash, Reason>>>>,
}

impl Copier {
    pub fn new(store: Store) -> Self {
        Self { store, copies: DashMap::new() }
    }

    pub fn copy(&self, candidate: Candidate) -> Result<ContentHash, Reason> {
        let key = candidate.stamp();
        // Another write within the same tick of the clock would leave the stamp as it is.
        let is_settled =
            key.changed.saturating_add(MAX_FILE_TIME_LAG) < clock::to_wall_clock(clock::now());
        if !key.is_unique() || !is_settled {
            return self.copy_now(candidate);
        }
        if self.copies.len() > MAX_REMEMBERED {
            self.copies.clear();
        }
        let known = self.copies.get(&key).and_then(|copy| copy.get().copied());
        if known.is_some_and(|known| !known.is_ok_and(|hash| self.store.touch(hash))) {
            self.copies.remove(&key);
        }
        let copy = self.copies.entry(key).or_default().clone();
        *copy.get_or_init(|| self.copy_now(candidate))
    }

    fn copy_now(&self, Candidate { file, stat, elf }: Candidate) -> Result<ContentHash, Reason> {
        let draft = self.store.copy(&file, elf.ok_or(Reason::NotElf)?.extent)?;
        let after = fstat(&file).map_err(|_| Reason::Unreadable)?;
        // The container's mount is free to go from here on.
        drop(file);
        if (after.st_size, clock::modified(&after)) != (stat.st_size, clock::modified(&stat)) {
            return Err(Reason::Mismatch);
        }
        draft.keep()
    }
}
