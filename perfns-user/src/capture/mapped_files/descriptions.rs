//! Finds out which files have a runtime that must be described to its walker, ahead of their copies.

use std::sync::Arc;

use perfns_common::runtime::Description;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::capture::asking::protocol::{FileInNamespace, Wanted};
use crate::capture::asking::requests::Requests;
use crate::capture::{Fetcher, Request};
use crate::model::{AddressSpace, FileId, Mapping, WalkerUpdate};
use crate::runtimes::{Described, NotRunning, RuntimeId};
use crate::sys::Pid;
use crate::sys::clock::{SECOND, Time};

const PATIENCE: Time = 3 * SECOND;
/// For each file and namespace, between two tidyings.
const MAX_QUESTIONS: u32 = 16;
const MAX_REMEMBERED_SPACES: usize = 4096;

#[derive(Default)]
pub struct Descriptions {
    /// Whether the sample program reads runtimes' frames at all.
    pub are_wanted: bool,
    files: FxHashMap<FileId, Entry>,
    /// With the process that is being asked. A later one is asked too, since this may have gone.
    requests: Requests<FileInNamespace, Option<Pid>, PATIENCE>,
    /// By the epochs of address spaces.
    in_spaces: FxHashMap<u64, Arc<[Arc<Described>]>>,
    updates: Vec<WalkerUpdate>,
}

#[derive(Default)]
struct Entry {
    /// The sample program's for the file, or 0 if that has not seen it.
    key: u64,
    /// `None` until the first answer.
    found: Option<Option<Arc<Described>>>,
    /// The mount namespaces in which it has been asked about.
    namespaces: FxHashMap<u64, InNamespace>,
}

#[derive(Default)]
struct InNamespace {
    /// From its own memory. `None` until that has been read.
    description: Option<Option<Box<Description>>>,
    questions: u32,
}

impl Descriptions {
    /// Loading a walker takes longer than describing a file, so it begins when a file's name suggests it.
    pub(in crate::capture) fn saw_mapping(&mut self, mapping: &Mapping) {
        let runtime = self.are_wanted.then(|| RuntimeId::of_file(&mapping.path.file_name()));
        self.updates.extend(runtime.flatten().and_then(|it| it.walker()).map(WalkerUpdate::Load));
    }

    /// `key` is the sample program's for the file, or 0 if that has not seen it.
    pub(in crate::capture) fn ask(
        &mut self,
        fetcher: &mut dyn Fetcher,
        subject: FileInNamespace,
        key: u64,
        wanted: impl FnOnce() -> Option<Wanted>,
    ) {
        if !self.are_wanted {
            return;
        }
        let entry =
            self.files.entry(subject.file).or_insert_with(|| Entry { key, ..Entry::default() });
        // What one container's memory says serves no other.
        let is_per_namespace =
            |found: &Option<Arc<Described>>| found.as_ref().is_some_and(|it| it.is_from_memory);
        if !entry.found.as_ref().is_none_or(is_per_namespace) {
            return;
        }
        let own = entry.namespaces.entry(subject.namespace).or_default();
        let process = |wanted: &Wanted| wanted.thread.map(|thread| thread.ids.pid);
        if own.description.is_none()
            && own.questions < MAX_QUESTIONS
            && let Some(wanted) = wanted()
            && self.requests.get(&subject) != Some(&process(&wanted))
        {
            own.questions += 1;
            self.requests.add(subject, process(&wanted));
            self.in_spaces.clear();
            fetcher.send(Request::DescribeRuntime(subject, Box::new(wanted)));
        }
    }

    pub(in crate::capture) fn arrived(
        &mut self,
        subject: FileInNamespace,
        found: Result<Option<Described>, NotRunning>,
    ) {
        self.requests.close(&subject);
        let (Some(entry), Ok(found)) = (self.files.get_mut(&subject.file), found) else { return };
        let description = found.as_ref().and_then(Described::description).map(Box::new);
        entry.namespaces.entry(subject.namespace).or_default().description =
            Some(description.clone());
        let known = entry.found.as_ref().and_then(|known| known.as_ref()?.description());
        let is_new_file = known.is_none() && description.is_some();
        if let Some(Described { title, .. }) = &found {
            let not = if description.is_some() { "" } else { "not " };
            tracing::debug!("file {}: {title}, whose layout is {not}known", subject.file);
        }
        if let Some(description) = description.filter(|_| entry.key != 0) {
            if description.is_from_memory != 0 {
                let key = Description::key_in_namespace(entry.key, subject.namespace);
                let description = description.clone();
                self.updates.push(WalkerUpdate::Describe { key, description, is_new_file: false });
            }
            if is_new_file {
                self.updates.push(WalkerUpdate::Describe {
                    key: entry.key,
                    description,
                    is_new_file,
                });
            }
        }
        if entry.found.is_none() || is_new_file {
            entry.found = Some(found.map(Arc::new));
        }
        self.in_spaces.clear();
    }

    /// A cgroup has a limit on its memory, so the stack of a kill may be needed.
    pub fn expect_kills(&mut self) {
        self.updates.push(WalkerUpdate::LoadForKills);
    }

    pub fn take_updates(&mut self) -> Vec<WalkerUpdate> {
        std::mem::take(&mut self.updates)
    }

    /// The runtimes that a process has, or else the file whose answer is still to come.
    pub fn in_space(&mut self, space: &AddressSpace) -> Result<Arc<[Arc<Described>]>, FileId> {
        if self.files.is_empty() {
            return Ok(Arc::default());
        }
        if let Some(known) = self.in_spaces.get(&space.epoch()) {
            return Ok(known.clone());
        }
        let mut files = space.mappings().iter().filter_map(|mapping| mapping.file);
        let found: Arc<[_]> =
            files.clone().filter_map(|file| self.in_file(file).cloned()).collect();
        if let Some(file) =
            files.find(|&file| !found.iter().any(|it| it.has_frames()) && self.is_awaited(file))
        {
            return Err(file);
        }
        if self.in_spaces.len() >= MAX_REMEMBERED_SPACES {
            self.in_spaces.clear();
        }
        self.in_spaces.insert(space.epoch(), found.clone());
        Ok(found)
    }

    /// Whether the process has a runtime whose code is looked up by its address, or may turn out to.
    pub fn may_look_up_code(&mut self, space: &AddressSpace) -> bool {
        self.in_space(space).map_or(true, |all| all.iter().any(|it| it.looked_up_as.is_some()))
    }

    pub fn in_file(&self, file: FileId) -> Option<&Arc<Described>> {
        self.files.get(&file)?.found.as_ref()?.as_ref()
    }

    /// As the sample program would have it.
    pub(in crate::capture) fn description(&self, subject: FileInNamespace) -> Option<Description> {
        match self.in_file(subject.file)? {
            found if found.is_from_memory => {
                let own = self.files.get(&subject.file)?.namespaces.get(&subject.namespace)?;
                own.description.as_ref()?.as_deref().copied()
            }
            found => found.description(),
        }
    }

    /// Whether the description for the processes of that namespace is still to come.
    pub(in crate::capture) fn is_awaited_in(&self, subject: FileInNamespace) -> bool {
        self.is_awaited(subject.file) || self.requests.is_awaited(&subject)
    }

    /// Whether it is still to be heard if the file has a runtime at all.
    pub fn is_awaited(&self, file: FileId) -> bool {
        self.files.get(&file).is_some_and(|entry| entry.found.is_none())
            && self.requests.awaited().any(|(subject, _)| subject.file == file)
    }

    pub(in crate::capture) fn tidy(
        &mut self,
        is_kept: impl Fn(FileId) -> bool,
        namespaces: &FxHashSet<u64>,
    ) {
        let mut forget = |key| self.updates.push(WalkerUpdate::Forget { key });
        self.files.retain(|&file, entry| {
            entry.namespaces.values_mut().for_each(|own| own.questions = 0);
            let is_kept = is_kept(file);
            let gone = entry
                .namespaces
                .extract_if(|namespace, _| !is_kept || !namespaces.contains(namespace));
            gone.for_each(|(namespace, _)| {
                forget(Description::key_in_namespace(entry.key, namespace))
            });
            if !is_kept {
                forget(entry.key);
            }
            is_kept
        });
        self.in_spaces.clear();
    }
}
