//! What the threads of one process share.

use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::{AddressSpace, Backing, Mapping};
use crate::ids::{Address, FileId, JitId, Pid, Time};

#[derive(Default)]
pub struct Process {
    pub space: AddressSpace,
    /// When the address space began, or was last forgotten.
    pub space_since: Time,
    /// Every mapping has been reported, because we saw the exec that began the address space.
    pub is_fully_known: bool,
    pub listing_was_asked_for: bool,
    /// Some mappings have not been looked at for capture.
    pub has_new_mappings: bool,
    /// The new program is being loaded, and the user registers are still the old one's.
    pub in_exec: bool,
    /// perf has reported an exec that the tracker has yet to.
    pub(super) awaits_tracker_exec: bool,
    pub jit: Option<JitId>,
    pub(super) tids: FxHashSet<Pid>,
}

impl Process {
    pub(super) fn forget_mappings(&mut self, time: Time) {
        self.space = AddressSpace::default();
        self.space_since = time;
        (self.is_fully_known, self.listing_was_asked_for) = (false, false);
    }

    pub(super) fn map(&mut self, mapping: Arc<Mapping>) {
        self.has_new_mappings = true;
        self.space.insert(mapping);
    }

    pub(super) fn bind(&mut self, address: Address, file: FileId) {
        if let Some(mapping) = self.space.find(address) {
            let bound = Mapping { file: Some(file), ..Mapping::clone(mapping) };
            self.space.insert(Arc::new(bound));
        }
    }

    /// Joins the tracker's view of a mapping with perf's. Where they disagree, perf's is out of
    /// date, because the tracker looked later.
    pub(super) fn confirm(&mut self, seen: &Arc<Mapping>) {
        let agrees = |known: &&Arc<Mapping>| {
            known.backing() == Backing::File
                && known.load_bias() == seen.load_bias()
                && known.sighted_inode.is_none_or(|inode| Some(inode) == seen.sighted_inode)
        };
        let Some(known) = self.space.find(seen.start).filter(agrees) else {
            return self.map(seen.clone());
        };
        if known.sighted_inode.is_none() {
            let (file, sighted_inode) = (seen.file, seen.sighted_inode);
            let confirmed = Mapping { file, sighted_inode, ..Mapping::clone(known) };
            self.map(Arc::new(confirmed));
        }
    }

    /// Adds what /proc listed, where the kernel has not told us something more recent.
    pub(super) fn fill_in(&mut self, listed: &Arc<Mapping>) {
        let lacks_path = |known: &Mapping| {
            known.path.as_bytes().starts_with(Mapping::LOST_FOLDER.as_bytes())
                && known.load_bias() == listed.load_bias()
                && known.path.file_name() == listed.path.file_name()
        };
        let known = self.space.overlapping(listed).to_vec();
        let mut next = listed.start;
        for known in known {
            if lacks_path(&known) {
                self.space.insert(Arc::new(Mapping {
                    path: listed.path.clone(),
                    ..Mapping::clone(&known)
                }));
            }
            self.map(Arc::new(listed.part(next, known.start)));
            next = known.end;
        }
        self.map(Arc::new(listed.part(next, listed.end)));
    }
}
