//! Keeps track of every mapped file: asked for, stored, parsed, or given up on.

use std::sync::Arc;

use perfns_common::FileVersion;
use rustc_hash::{FxHashMap, FxHashSet};

use super::parses::{Origin, Parses};
use super::protocol::{RealFile, Wanted};
use super::{Fetcher, Request, Store, Stored};
use crate::clock;
use crate::ids::{BuildId, ContentHash, FileId, SECOND, Time};
use crate::model::{Backing, Claim, Mapping};
use crate::procfs::Subject;
use crate::symbols::{Object, Reason};
use crate::tracker::SeenMapping;
use crate::wake::Waker;

/// After this, a file counts as timed out until it arrives after all.
const PATIENCE: Time = 3 * SECOND;
const RETRY_PAUSE: Time = SECOND;
/// Retries that need not wait, because another process has the file.
const QUICK_RETRIES: u32 = 16;

/// A thread through which a file may be reached.
#[derive(Clone, Copy, Default)]
pub struct Witness {
    pub subject: Option<Subject>,
    pub shares_our_root: bool,
    pub root_inode: Option<u64>,
}

pub enum Status {
    Pending,
    Ready(Origin, Arc<Object>),
    Failed(Reason),
}

struct Entry {
    /// `None` while the fetcher is at work.
    outcome: Option<Result<Stored, Reason>>,
    /// As last asked for.
    wanted: Wanted,
    /// A file with this id will do if this very one cannot be had.
    build_id: Option<BuildId>,
    asked_at: Time,
    attempts: u32,
    is_used: bool,
}

pub struct Files {
    entries: FxHashMap<FileId, Entry>,
    by_version: FxHashMap<FileVersion, FileId>,
    by_build_id: FxHashMap<BuildId, FileId>,
    debug_files: FxHashMap<ContentHash, ContentHash>,
    parses: Parses,
    /// Evicted before they were parsed.
    to_fetch_again: Vec<FileId>,
    next_id: u32,
}

impl Files {
    pub const KERNEL: FileId = FileId(0);
    const VDSO: FileId = FileId(1);

    pub fn new(store: Store, for_unwinding: bool, waker: &Waker) -> Self {
        Self {
            entries: FxHashMap::default(),
            by_version: FxHashMap::default(),
            by_build_id: FxHashMap::default(),
            debug_files: FxHashMap::default(),
            parses: Parses::new(store, for_unwinding, waker),
            to_fetch_again: Vec::new(),
            next_id: 2,
        }
    }

    /// The file of a mapping that the tracker has seen. `hint` describes it if it is new.
    pub fn for_sighting(
        &mut self,
        fetcher: &mut Fetcher,
        seen: &SeenMapping,
        hint: impl FnOnce() -> (Mapping, Witness),
    ) -> FileId {
        if let Some(&file) = self.by_version.get(&seen.version) {
            self.entries.entry(file).and_modify(|entry| entry.is_used = true);
            return file;
        }
        let (mapping, witness) = hint();
        let file = self.add(Some(RealFile::new(seen.version, seen.path.clone(), seen.in_layer)));
        self.by_version.insert(seen.version, file);
        self.ask(fetcher, file, &mapping, witness);
        file
    }

    /// The last name in the path that the tracker saw.
    pub fn name_of(&self, file: FileId) -> Option<crate::text::Text> {
        Some(self.entries.get(&file)?.wanted.real.as_ref()?.path.as_ref()?.file_name())
    }

    /// The file of a mapping, going by what perf or /proc says of it.
    pub fn for_mapping(
        &mut self,
        fetcher: &mut Fetcher,
        mapping: &Mapping,
        witness: Witness,
    ) -> Option<FileId> {
        let known = match (mapping.backing(), mapping.claim) {
            // A 32-bit process has another vDSO than ours.
            (Backing::Vdso, _) if mapping.start.0 > u32::MAX.into() => {
                if self.entries.entry(Self::VDSO).or_insert_with(|| Entry::new(None)).attempts == 0
                {
                    self.send(fetcher, Self::VDSO);
                }
                return Some(Self::VDSO);
            }
            (Backing::File, Claim::BuildId(id)) => self.by_build_id.get(&id).copied(),
            (Backing::File, _) => None,
            _ => return None,
        };
        if let Some(file) = known {
            self.needed(fetcher, file, mapping, witness);
            return Some(file);
        }
        let file = self.add(None);
        self.by_build_id.extend(mapping.build_id().map(|id| (id, file)));
        self.ask(fetcher, file, mapping, witness);
        Some(file)
    }

    /// Notes that a live thread runs this file, which is a chance to get it if that has failed.
    pub fn needed(
        &mut self,
        fetcher: &mut Fetcher,
        file: FileId,
        mapping: &Mapping,
        witness: Witness,
    ) {
        let Some(entry) = self.entries.get_mut(&file) else { return };
        entry.is_used = true;
        entry.build_id = entry.build_id.or(mapping.build_id());
        if matches!(entry.outcome, None | Some(Ok(_) | Err(Reason::NotElf | Reason::TooLarge))) {
            return;
        }
        let pid = |subject: Option<Subject>| subject.map(|subject| subject.ids.pid);
        let is_new_chance =
            entry.attempts < QUICK_RETRIES && pid(entry.wanted.subject) != pid(witness.subject);
        if is_new_chance
            || clock::now() > entry.asked_at + RETRY_PAUSE * Time::from(entry.attempts.min(60))
        {
            self.ask(fetcher, file, mapping, witness);
        }
    }

    pub fn has_failed(&self, file: FileId) -> bool {
        self.entries.get(&file).is_some_and(|entry| matches!(entry.outcome, Some(Err(_))))
    }

    pub fn arrived(&mut self, file: FileId, outcome: Result<Stored, Reason>) {
        tracing::debug!(
            "file {file}: {}",
            outcome.map_or_else(
                |reason| reason.explanation().1.into(),
                |stored| stored.content.to_string()
            )
        );
        if let Ok(Stored { content, debug_file: Some(debug_file) }) = outcome {
            self.debug_files.entry(content).or_insert(debug_file);
        }
        outcome.into_iter().for_each(|stored| self.parses.hold(stored));
        self.entries.entry(file).and_modify(|entry| entry.outcome = Some(outcome));
    }

    /// Lets go of old copies, and asks again for those that were evicted too early.
    pub fn maintain(&mut self, fetcher: &mut Fetcher) {
        self.parses.release_old_copies();
        std::mem::take(&mut self.to_fetch_again)
            .into_iter()
            .for_each(|file| self.send(fetcher, file));
    }

    /// The parsed file. The first call starts parsing it.
    pub fn status(&mut self, file: FileId) -> Status {
        let origin = match self.outcome(file) {
            _ if file == Self::KERNEL => Origin::Kernel,
            Some(Ok(Stored { content, .. })) => Origin::Stored(Stored {
                content,
                debug_file: self.debug_files.get(&content).copied(),
            }),
            Some(Err(reason)) => return Status::Failed(reason),
            None => return Status::Pending,
        };
        match self.parses.get(origin) {
            None => Status::Pending,
            Some(Ok(object)) => Status::Ready(origin, object),
            Some(Err(Reason::StoreFailed)) => {
                self.parses.forget(origin);
                self.was_evicted(origin);
                self.outcome(file).map_or(Status::Pending, |_| Status::Failed(Reason::StoreFailed))
            }
            Some(Err(reason)) => Status::Failed(reason),
        }
    }

    /// Forgets what has not been used since the last call and is not `mapped`. Returns the
    /// versions that the tracker must introduce again.
    pub fn tidy(&mut self, mapped: &FxHashSet<FileId>) -> Vec<FileVersion> {
        self.parses.tidy();
        self.entries.retain(|file, entry| {
            std::mem::take(&mut entry.is_used) || entry.outcome.is_none() || mapped.contains(file)
        });
        let contents: FxHashSet<_> =
            self.entries.values().filter_map(|entry| Some(entry.outcome?.ok()?.content)).collect();
        self.debug_files.retain(|content, _| contents.contains(content));
        self.by_build_id.retain(|_, file| self.entries.contains_key(file));
        self.by_version
            .extract_if(|_, file| !self.entries.contains_key(file))
            .map(|(version, _)| version)
            .collect()
    }

    pub fn check_kernel_modules(&mut self) {
        self.parses.check_kernel_modules();
    }

    pub fn store(&self) -> &Store {
        &self.parses.store
    }

    fn was_evicted(&mut self, origin: Origin) {
        let Origin::Stored(evicted) = origin else { return };
        let has_it = |entry: &Entry| matches!(entry.outcome, Some(Ok(stored)) if stored.content == evicted.content);
        for (&file, entry) in self.entries.iter_mut().filter(|(_, entry)| has_it(entry)) {
            // A store too small for what is needed at once would have us fetch in a circle.
            if entry.attempts < QUICK_RETRIES {
                (entry.outcome, entry.asked_at) = (None, clock::now());
                self.to_fetch_again.push(file);
            } else {
                entry.outcome = Some(Err(Reason::StoreFailed));
            }
        }
    }

    fn outcome(&self, file: FileId) -> Option<Result<Stored, Reason>> {
        let own = |entry: &Entry| {
            entry.outcome.or_else(|| {
                (clock::now() > entry.asked_at + PATIENCE).then_some(Err(Reason::TimedOut))
            })
        };
        let Some(entry) = self.entries.get(&file) else { return Some(Err(Reason::Gone)) };
        let Err(reason) = own(entry)? else { return entry.outcome };
        let twin = entry.build_id.and_then(|id| self.entries.get(self.by_build_id.get(&id)?));
        twin.map_or(Some(Err(reason)), |twin| Some(own(twin)?.or(Err(reason))))
    }

    fn add(&mut self, real: Option<RealFile>) -> FileId {
        let file = FileId(self.next_id);
        self.next_id = self.next_id.checked_add(1).unwrap_or(2);
        self.entries.insert(file, Entry::new(real));
        file
    }

    fn ask(&mut self, fetcher: &mut Fetcher, file: FileId, mapping: &Mapping, witness: Witness) {
        let Some(entry) = self.entries.get_mut(&file) else { return };
        let Witness { subject, shares_our_root, root_inode } = witness;
        let (mapping, real) = (mapping.clone(), entry.wanted.real.take());
        entry.wanted = Wanted { mapping, subject, shares_our_root, root_inode, real };
        self.send(fetcher, file);
    }

    fn send(&mut self, fetcher: &mut Fetcher, file: FileId) {
        let Some(entry) = self.entries.get_mut(&file) else { return };
        (entry.outcome, entry.asked_at) = (None, clock::now());
        entry.attempts += 1;
        tracing::debug!("file {file}: fetching {}", entry.wanted.mapping.path);
        let wanted = Box::new(entry.wanted.clone());
        fetcher.send(&if file == Self::VDSO {
            Request::Vdso(file)
        } else {
            Request::File(file, wanted)
        });
    }
}

impl Entry {
    fn new(real: Option<RealFile>) -> Self {
        let wanted = Wanted { real, ..Wanted::default() };
        Self {
            outcome: None,
            wanted,
            build_id: None,
            asked_at: clock::now(),
            attempts: 0,
            is_used: true,
        }
    }
}
