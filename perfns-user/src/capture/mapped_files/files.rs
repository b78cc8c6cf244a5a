//! Keeps track of every mapped file: asked for, stored, parsed, or given up on.

use std::sync::Arc;

use perfns_common::FileVersion;
use rustc_hash::{FxHashMap, FxHashSet};

use super::early_copies::EarlyCopies;
use super::fresh_files::{self, FreshFiles};
use super::symbol_loader::SymbolLoader;
use crate::capture::asking::access::FileAccess;
use crate::capture::asking::protocol::{RealFile, Wanted};
use crate::capture::asking::requests::Requests;
use crate::capture::kernel::kernels::Kernels;
use crate::capture::{Captured, Fetcher, Request, ThreadRef};
use crate::format::store::Store;
use crate::model::{
    Address, Backing, BuildId, ContentHash, FileId, FileStatus, Interpreter, Mapping, Origin,
    Reason, RuntimeGlobals, SeenMapping, Stored,
};
use crate::symbols::Object;
use crate::sys::clock::{self, SECOND, Time};
use crate::sys::{Text, Waker};

/// After this long without progress, a file counts as timed out until it arrives after all.
const PATIENCE: Time = 3 * SECOND;
const RETRY_PAUSE: Time = SECOND;
/// Retries that need not wait, because another process has the file.
const QUICK_RETRIES: u32 = 16;

struct Entry {
    /// `None` while the fetcher is at work.
    outcome: Option<Result<Stored, Reason>>,
    /// As last asked for.
    wanted: Wanted,
    /// As the process's memory had it, and then as the copy has.
    build_id: Option<BuildId>,
    /// When it was last asked for, which paces retries.
    asked_at: Time,
    attempts: u32,
    is_used: bool,
}

pub struct Files {
    entries: FxHashMap<FileId, Entry>,
    by_version: FxHashMap<FileVersion, FileId>,
    /// The deleted files that are not ELF, by their versions without the times. A JIT that keeps its
    /// code in one changes those with every page that it writes.
    code_heaps: FxHashMap<FileVersion, FileId>,
    requests: Requests<FileId, (), PATIENCE>,
    early: EarlyCopies,
    pub fresh: FreshFiles,
    kernels: Kernels,
    debug_files: FxHashMap<ContentHash, ContentHash>,
    /// Those of the files that have been parsed.
    interpreters: FxHashMap<FileId, Arc<Interpreter>>,
    globals: FxHashMap<FileId, Arc<RuntimeGlobals>>,
    /// Grows with each file that is added to those.
    pub globals_found: u64,
    loader: SymbolLoader,
    /// Evicted before they were parsed.
    to_fetch_again: Vec<FileId>,
    ids: FileIds,
}

/// The next file's.
struct FileIds(u32);

impl FileIds {
    const FIRST: u32 = 2;

    fn take(&mut self) -> FileId {
        let file = FileId(self.0);
        self.0 = self.0.checked_add(1).unwrap_or(Self::FIRST);
        file
    }
}

impl Files {
    /// The kernel with the modules that it had at the start.
    pub const KERNEL: FileId = FileId(0);
    pub const VDSO: FileId = FileId(1);

    pub fn new(store: Store, waker: &Waker) -> Self {
        Self {
            entries: FxHashMap::default(),
            by_version: FxHashMap::default(),
            code_heaps: FxHashMap::default(),
            requests: Requests::default(),
            early: EarlyCopies::default(),
            fresh: FreshFiles::default(),
            kernels: Kernels::new(Self::KERNEL),
            debug_files: FxHashMap::default(),
            interpreters: FxHashMap::default(),
            globals: FxHashMap::default(),
            globals_found: 0,
            loader: SymbolLoader::new(store, waker),
            to_fetch_again: Vec::new(),
            ids: FileIds(FileIds::FIRST),
        }
    }

    /// The file of a mapping that the tracker has seen. `hint` describes it if it is new.
    pub fn for_sighting(
        &mut self,
        fetcher: &mut dyn Fetcher,
        time: Time,
        seen: &SeenMapping,
        hint: impl FnOnce() -> (Mapping, FileAccess),
    ) -> FileId {
        let heap = self.code_heaps.get(&timeless(seen.version));
        if let Some(&file) = heap.filter(|_| seen.build_id.is_none()) {
            self.entries.entry(file).and_modify(|entry| entry.is_used = true);
            return file;
        }
        let settles_at = fresh_files::settles_after(seen, time);
        let mut file = self.by_version.get(&seen.version).copied().unwrap_or_else(|| {
            let file =
                self.add(Some(RealFile::new(seen.version, seen.path.clone(), seen.in_layer)));
            self.entries.entry(file).and_modify(|entry| entry.outcome = Some(Err(Reason::Gone)));
            *self.by_version.entry(seen.version).insert_entry(file).get()
        });
        let Some(entry) = self.entries.get_mut(&file) else { return file };
        entry.is_used = true;
        if let Some(settles_at) = settles_at {
            let real = entry.wanted.real.clone();
            file = self.add(real);
            self.fresh.add(file, seen, time..settles_at);
        } else if entry.attempts > 0 {
            return file;
        }
        let (mapping, access) = hint();
        self.entries.entry(file).and_modify(|entry| entry.build_id = seen.build_id);
        self.ask(fetcher, file, &mapping, access);
        file
    }

    /// The last name in the path that the tracker saw.
    pub fn name_of(&self, file: FileId) -> Option<Text> {
        Some(self.entries.get(&file)?.wanted.real.as_ref()?.path.as_ref()?.file_name())
    }

    /// The file as the tracker saw it, by way of this mapping.
    pub(in crate::capture) fn wanted(
        &self,
        file: FileId,
        mapping: Mapping,
        access: FileAccess,
    ) -> Option<Wanted> {
        Some(access.wanting(mapping, self.entries.get(&file)?.wanted.real.clone()))
    }

    pub fn version_of(&self, file: FileId) -> Option<FileVersion> {
        Some(self.entries.get(&file)?.wanted.real.as_ref()?.version())
    }

    /// The file that the sample program knows by this key.
    pub fn with_key(&self, key: u64) -> Option<FileId> {
        let (_, file) = self.by_version.iter().find(|(version, _)| version.sent_key() == key)?;
        // A version that was sighted only while it was fresh has not been fetched under this id.
        Some(*file).filter(|file| self.entries.get(file).is_some_and(|entry| entry.attempts > 0))
    }

    pub fn build_id_of(&self, file: FileId) -> Option<BuildId> {
        self.entries.get(&file)?.build_id
    }

    /// Takes a copy of a file that has just been mapped, in case it is gone by the first sample.
    pub fn fetch_early(
        &mut self,
        fetcher: &mut dyn Fetcher,
        mapping: &Mapping,
        access: FileAccess,
    ) {
        match self.early.find(mapping, access) {
            Some(file) => self.needed(fetcher, file, mapping, access),
            None => {
                let file = self.add(None);
                self.early.add(mapping, access, file);
                self.ask(fetcher, file, mapping, access);
            }
        }
    }

    /// Asks whether the thread's memory holds a copy of `suspect`'s file.
    pub fn compare(&self, fetcher: &mut dyn Fetcher, suspect: Mapping, access: FileAccess) {
        let entry = suspect.file.and_then(|file| self.entries.get(&file));
        let stored = entry.and_then(|entry| Some(entry.outcome?.ok()?.content));
        let real = entry.and_then(|entry| entry.wanted.real.clone());
        fetcher.send(Request::Compare(Box::new(access.wanting(suspect, real)), stored));
    }

    /// The file of a mapping, going by what perf or /proc says of it.
    pub fn for_mapping(
        &mut self,
        fetcher: &mut dyn Fetcher,
        mapping: &Mapping,
        access: FileAccess,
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
            // A file can be written anew in place, so a copy serves only the mapping it was made for.
            (Backing::File, _) => self.early.find(mapping, access).filter(|file| {
                self.entries
                    .get(file)
                    .is_some_and(|entry| entry.wanted.mapping.time == mapping.time)
            }),
            _ => return None,
        };
        if let Some(file) = known {
            self.needed(fetcher, file, mapping, access);
            return Some(file);
        }
        let file = self.add(None);

        self.ask(fetcher, file, mapping, access);
        Some(file)
    }

    /// Notes that a live thread runs this file, which is a chance to get it if that has failed.
    pub fn needed(
        &mut self,
        fetcher: &mut dyn Fetcher,
        file: FileId,
        mapping: &Mapping,
        access: FileAccess,
    ) {
        let Some(entry) = self.entries.get_mut(&file) else { return };
        entry.is_used = true;

        if matches!(entry.outcome, None | Some(Ok(_) | Err(Reason::NotElf | Reason::TooLarge))) {
            return;
        }
        let pid = |thread: Option<ThreadRef>| thread.map(|thread| thread.ids.pid);
        let is_new_chance =
            entry.attempts < QUICK_RETRIES && pid(entry.wanted.thread) != pid(access.thread);
        if is_new_chance
            || clock::now() > entry.asked_at + RETRY_PAUSE * Time::from(entry.attempts.min(60))
        {
            self.ask(fetcher, file, mapping, access);
        }
    }

    pub fn has_failed(&self, file: FileId) -> bool {
        self.entries.get(&file).is_some_and(|entry| matches!(entry.outcome, Some(Err(_))))
    }

    pub fn is_not_elf(&self, file: FileId) -> bool {
        self.entries.get(&file).is_some_and(|it| matches!(it.outcome, Some(Err(Reason::NotElf))))
    }

    pub fn arrived(&mut self, file: FileId, captured: Result<Captured, Reason>) {
        self.requests.close(&file);
        self.early.arrived(file, captured.ok());
        if let Ok(Captured { stamp, .. }) = captured {
            self.entries.entry(file).and_modify(|entry| entry.build_id = stamp.build_id);
        }
        let outcome = captured.map(|captured| captured.stored);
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
        if let Ok(stored) = outcome {
            self.loader.hold(stored);
            self.fresh.copied(file);
        }
        if let Some(version) = self.version_of(file).filter(|version| version.links == 0)
            && matches!(outcome, Err(Reason::NotElf))
        {
            self.code_heaps.entry(timeless(version)).or_insert(file);
        }
        self.entries.entry(file).and_modify(|entry| entry.outcome = Some(outcome));
    }

    pub fn progressed(&mut self, file: FileId) {
        self.requests.renew(&file);
    }

    /// Lets go of old copies, and asks again for those that were evicted too early.
    pub fn maintain(&mut self, fetcher: &mut dyn Fetcher) {
        self.loader.release_old_copies();
        std::mem::take(&mut self.to_fetch_again)
            .into_iter()
            .for_each(|file| self.send(fetcher, file));
    }

    /// The parsed file. The first call starts parsing it, and each keeps it from being forgotten.
    pub fn status(&mut self, file: FileId) -> FileStatus<Object> {
        let status = |origin, parsed| match parsed {
            None => FileStatus::Pending,
            Some(Ok(object)) => FileStatus::Ready(origin, object),
            Some(Err(reason)) => FileStatus::Failed(reason),
        };
        if self.kernels.has(file) {
            return status(Origin::Kernel, self.kernels.get(file, &mut self.loader));
        }
        self.entries.entry(file).and_modify(|entry| entry.is_used = true);
        let is_what_ran = |stored| Some(self.fresh.verdict(file)?.map(|()| stored));
        let stored = match self.outcome(file).and_then(|it| it.map_or(Some(it), is_what_ran)) {
            Some(Ok(Stored { content, .. })) => {
                Stored { content, debug_file: self.debug_files.get(&content).copied() }
            }
            Some(Err(reason)) => return FileStatus::Failed(reason),
            None => return FileStatus::Pending,
        };
        match self.loader.get(stored) {
            Some(Err(Reason::StoreFailed)) => {
                self.loader.forget(stored);
                self.was_evicted(stored);
                self.outcome(file)
                    .map_or(FileStatus::Pending, |_| FileStatus::Failed(Reason::StoreFailed))
            }
            parsed => {
                if let Some(Ok(object)) = &parsed
                    && let Some(interpreter) = &object.interpreter
                {
                    self.interpreters.entry(file).or_insert_with(|| interpreter.clone());
                }
                if let Some(Ok(object)) = &parsed
                    && let Some(globals) = &object.globals
                    && self.globals.insert(file, globals.clone()).is_none()
                {
                    self.globals_found += 1;
                }
                status(Origin::Stored(stored), parsed)
            }
        }
    }

    /// It is known once `status` has found the file ready.
    pub fn interpreter_in(&self, mapping: &Mapping) -> Option<&Arc<Interpreter>> {
        self.interpreters.get(&mapping.file?)
    }

    /// The same.
    pub fn globals_in(&self, mapping: &Mapping) -> Option<&Arc<RuntimeGlobals>> {
        self.globals.get(&mapping.file?)
    }

    pub fn interpreters(&self) -> impl Iterator<Item = &Arc<Interpreter>> {
        self.interpreters.values()
    }

    /// Forgets what has not been used since the last call and is not `mapped`. Returns the
    /// versions that the tracker must introduce again.
    pub fn tidy(&mut self, mapped: &FxHashSet<FileId>, kernel: FileId) -> Vec<FileVersion> {
        self.loader.tidy();
        self.entries.retain(|file, entry| {
            std::mem::take(&mut entry.is_used) || entry.outcome.is_none() || mapped.contains(file)
        });
        let contents: FxHashSet<_> =
            self.entries.values().filter_map(|entry| Some(entry.outcome?.ok()?.content)).collect();
        self.interpreters.retain(|file, _| self.entries.contains_key(file));
        self.code_heaps.retain(|_, file| self.entries.contains_key(file));
        self.globals.retain(|file, _| self.entries.contains_key(file));
        self.debug_files.retain(|content, _| contents.contains(content));
        self.early
            .retain(|file| self.entries.contains_key(&file), |content| contents.contains(&content));
        self.fresh.retain(|file| self.entries.contains_key(&file));
        self.kernels.tidy(kernel);
        self.by_version
            .extract_if(|_, file| !self.entries.contains_key(file))
            .map(|(version, _)| version)
            .collect()
    }

    /// Passes on the kernel's symbols from each time on, if its modules have changed.
    pub fn check_kernel_modules(&mut self, emit: impl FnMut(Time, FileId)) {
        self.kernels.check_modules(|| self.ids.take(), emit);
    }

    /// `kernel`, with any eBPF programs that these frames were in.
    pub fn kernel_for(&mut self, kernel: FileId, time: Time, frames: &[Address]) -> FileId {
        self.kernels.for_stack(kernel, time, frames, &mut self.loader, || self.ids.take())
    }

    pub fn store(&self) -> &Store {
        &self.loader.store
    }

    fn was_evicted(&mut self, evicted: Stored) {
        self.early.retain(|_| true, |content| content != evicted.content);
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
        let own = |file, entry: &Entry| {
            entry
                .outcome
                .or_else(|| (!self.requests.is_awaited(&file)).then_some(Err(Reason::TimedOut)))
        };
        let Some(entry) = self.entries.get(&file) else { return Some(Err(Reason::Gone)) };
        let Err(reason) = own(file, entry)? else { return entry.outcome };
        let Some(version) = entry.wanted.real.as_ref().map(RealFile::version) else {
            return Some(Err(reason));
        };
        if let Some(stored) = self.early.of_version(&version, entry.build_id) {
            return Some(Ok(stored));
        }
        let is_awaited =
            |early| self.entries.get(&early).is_some_and(|entry| own(early, entry).is_none());
        (!self.early.candidates(&version).any(is_awaited)).then_some(Err(reason))
    }

    fn add(&mut self, real: Option<RealFile>) -> FileId {
        let file = self.ids.take();
        self.entries.insert(file, Entry::new(real));
        file
    }

    fn ask(
        &mut self,
        fetcher: &mut dyn Fetcher,
        file: FileId,
        mapping: &Mapping,
        access: FileAccess,
    ) {
        let Some(entry) = self.entries.get_mut(&file) else { return };
        entry.wanted = access.wanting(mapping.clone(), entry.wanted.real.take());
        self.send(fetcher, file);
    }

    fn send(&mut self, fetcher: &mut dyn Fetcher, file: FileId) {
        let Some(entry) = self.entries.get_mut(&file) else { return };
        (entry.outcome, entry.asked_at) = (None, clock::now());
        entry.attempts += 1;
        self.requests.add(file, ());
        if entry.wanted.real.is_none() {
            self.early.asked(file, &entry.wanted.mapping);
        }
        tracing::debug!("file {file}: fetching {}", entry.wanted.mapping.path);
        let wanted = Box::new(entry.wanted.clone());
        fetcher.send(if file == Self::VDSO {
            Request::Vdso(file)
        } else {
            Request::File(file, wanted)
        });
    }
}

fn timeless(version: FileVersion) -> FileVersion {
    FileVersion { mtime_ns: 0, ctime_ns: 0, ..version }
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
