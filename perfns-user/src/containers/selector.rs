//! Finds the selected cgroups, by path or by their container's name, each time that they are made.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;

use super::{
    Hierarchies, Names, describe_cgroup, hierarchy, open_cgroup, relative_path, runtime_files,
};
use crate::model::{CgroupId, CgroupInfo, SYSTEMD};
use crate::sys::clock::{self, MILLISECOND, SECOND, Time};

/// How long a new cgroup is given for its runtime's files to appear. runc writes them only after
/// the container's hooks, which can take long on a busy host.
const RETRY_FOR: Time = 120 * SECOND;
/// How often to look at first, and for how long. After that the pauses grow.
const RETRY_EVERY: Time = 50 * MILLISECOND;
const RETRY_OFTEN_FOR: Time = 3 * SECOND;
const RESCAN_AFTER_PROBLEM: Time = 5 * SECOND;

pub enum CgroupChange {
    Started(CgroupId, Arc<OwnedFd>),
    Removed(CgroupId),
}

enum Pattern {
    Containers(Names),
    /// Folders on the v2 hierarchy.
    Cgroups(Vec<PathBuf>),
}

/// A new cgroup that may yet turn out to be wanted.
struct Undecided {
    made_at: Time,
    retry_at: Time,
}

pub struct Selector {
    wanted: Pattern,
    root: PathBuf,
    inotify: OwnedFd,
    watched: FxHashMap<i32, PathBuf>,
    selected: FxHashMap<PathBuf, CgroupId>,
    has_matched: bool,
    undecided: FxHashMap<PathBuf, Undecided>,
    retried_at: Time,
    /// Why the last scan may have missed a cgroup. It is repeated until there is no such reason.
    problem: Option<String>,
    scanned_at: Time,
}

impl Selector {
    /// Also returns the containers that are running now.
    pub fn of_containers(names: Names) -> Result<(Self, Vec<CgroupChange>)> {
        let called = names.to_string();
        let (selector, running) = Self::new(Pattern::Containers(names))?;
        if running.is_empty() {
            tracing::warn!("no {called} is running");
        }
        Ok((selector, running))
    }

    /// The cgroups must exist now. They are returned too.
    pub fn of_cgroups(paths: &[PathBuf]) -> Result<(Self, Vec<CgroupChange>)> {
        let folder = |path: &PathBuf| folder_of(&open_cgroup(path)?.1, path);
        Self::new(Pattern::Cgroups(paths.iter().map(folder).collect::<Result<_>>()?))
    }

    fn new(wanted: Pattern) -> Result<(Self, Vec<CgroupChange>)> {
        let root = Hierarchies::mounted().require_unified()?.to_owned();
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .context("cannot watch for new cgroups (raise fs.inotify.max_user_instances)")?;
        let (watched, selected, undecided) = Default::default();
        let mut selector = Self {
            wanted,
            root,
            inotify,
            watched,
            selected,
            has_matched: false,
            undecided,
            retried_at: 0,
            problem: None,
            scanned_at: 0,
        };
        let mut changes = Vec::new();
        selector.scan_all(&mut changes);
        Ok((selector, changes))
    }

    pub fn problem(&self) -> Option<String> {
        self.problem.clone()
    }

    /// If no container has ever matched: says so, and which ones there are.
    pub fn explain_no_match(&self) -> Option<String> {
        const MAX_LISTED: usize = 20;
        let Pattern::Containers(names) = &self.wanted else { return None };
        if self.has_matched {
            return None;
        }
        let container = |folder: &PathBuf| describe(folder).container;
        let containers =
            self.watched.values().filter(|folder| has_processes(folder)).filter_map(container);
        // Services are many, and seldom what was meant.
        let running: BTreeSet<_> = containers
            .filter_map(|container| {
                Some((container.is_systemd_service(), names.suggest(&container)?))
            })
            .collect();
        let listed: Vec<_> =
            running.iter().take(MAX_LISTED).map(|(_, label)| label.as_str()).collect();
        let others = match running.len() {
            0 => format!("No {} is running", names.kind()),
            1..=MAX_LISTED => format!("These are running: {}", listed.join(", ")),
            all => format!(
                "These are running: {}, and {} more in `perfns-user ps`",
                listed.join(", "),
                all - MAX_LISTED
            ),
        };
        Some(format!("there are no samples, because no {names} ran. {others}"))
    }

    pub fn poll(&mut self) -> Vec<CgroupChange> {
        let (mut changes, mut buffer, mut events) =
            (Vec::new(), [MaybeUninit::uninit(); 4096], Vec::new());
        let mut reader = inotify::Reader::new(&self.inotify, &mut buffer);
        while let Ok(event) = reader.next() {
            let name = event.file_name().map(|name| OsStr::from_bytes(name.to_bytes()));
            events.push((
                event.events(),
                self.watched.get(&event.wd()).zip(name).map(|(parent, name)| parent.join(name)),
            ));
        }
        for (flags, path) in events {
            match path {
                Some(path) if flags.contains(ReadFlags::CREATE) => {
                    self.scan(&path, true, &mut changes)
                }
                Some(path) if flags.contains(ReadFlags::DELETE) => {
                    // The kernel does not end the watch on a cgroup that is removed.
                    for (watch, _) in self.watched.extract_if(|_, watched| *watched == path) {
                        let _ = inotify::remove_watch(&self.inotify, watch);
                    }
                    self.undecided.remove(&path);
                    changes.extend(self.selected.remove(&path).map(CgroupChange::Removed));
                }
                // Its first process leads to its engine's files, wherever those are.
                Some(path) if flags.contains(ReadFlags::MODIFY) => {
                    let folder = path.parent().filter(|_| path.ends_with("cgroup.events"));
                    if let Some(cgroup) = folder.and_then(|folder| self.undecided.get_mut(folder)) {
                        (cgroup.retry_at, self.retried_at) = (0, 0);
                    }
                }
                _ if flags.contains(ReadFlags::QUEUE_OVERFLOW) => self.scan_all(&mut changes),
                _ => {}
            }
        }
        let now = clock::now();
        if self.problem.is_some() && now > self.scanned_at + RESCAN_AFTER_PROBLEM {
            self.scan_all(&mut changes);
        }
        if now > self.retried_at + RETRY_EVERY {
            self.retried_at = now;
            for (path, mut cgroup) in std::mem::take(&mut self.undecided) {
                if now >= cgroup.retry_at {
                    let age = now.saturating_sub(cgroup.made_at);
                    if self.consider(&path, true, &mut changes).is_some() || age > RETRY_FOR {
                        self.watch(&path);
                        continue;
                    }
                    cgroup.retry_at = now + age.saturating_sub(RETRY_OFTEN_FOR) / 4;
                }
                self.undecided.insert(path, cgroup);
            }
        }
        changes
    }

    /// Catches up with all that has happened unseen.
    fn scan_all(&mut self, changes: &mut Vec<CgroupChange>) {
        (self.problem, self.scanned_at) = (None, clock::now());
        let is_replaced = |folder: &PathBuf, id: &mut CgroupId| {
            !fs::metadata(folder).is_ok_and(|found| found.ino() == id.0)
        };
        changes
            .extend(self.selected.extract_if(is_replaced).map(|(_, id)| CgroupChange::Removed(id)));
        let before = std::mem::take(&mut self.watched);
        self.scan(&self.root.clone(), false, changes);
        for watch in before.into_keys().filter(|watch| !self.watched.contains_key(watch)) {
            let _ = inotify::remove_watch(&self.inotify, watch);
        }
    }

    fn scan(&mut self, folder: &Path, is_new: bool, changes: &mut Vec<CgroupChange>) {
        if let Pattern::Cgroups(wanted) = &self.wanted
            && !wanted.iter().any(|wanted| wanted.starts_with(folder))
        {
            return;
        }
        match self.consider(folder, is_new, changes) {
            Some(true) => return,
            None if is_new => {
                let cgroup = Undecided { made_at: clock::now(), retry_at: 0 };
                self.undecided.insert(folder.into(), cgroup);
            }
            _ => {}
        }
        // Watch first, so that a folder made during the listing is not missed.
        self.watch(folder);
        hierarchy::children(folder).for_each(|child| self.scan(&child, is_new, changes));
    }

    fn watch(&mut self, folder: &Path) {
        let mut flags = WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::ONLYDIR;
        flags.set(WatchFlags::MODIFY, self.undecided.contains_key(folder));
        match inotify::add_watch(&self.inotify, folder, flags) {
            Ok(watch) => drop(self.watched.insert(watch, folder.into())),
            Err(Errno::NOSPC) => self.note_problem(
                "cannot watch for new cgroups: raise fs.inotify.max_user_watches".into(),
            ),
            Err(_) => {}
        }
    }

    /// Selects the cgroup if it is wanted. `None` if that cannot be told yet.
    fn consider(
        &mut self,
        folder: &Path,
        is_new: bool,
        changes: &mut Vec<CgroupChange>,
    ) -> Option<bool> {
        if folder.ancestors().any(|above| self.selected.contains_key(above)) {
            return Some(true);
        }
        let is_wanted = match &self.wanted {
            Pattern::Containers(names) => is_container_called(names, folder, is_new)?,
            Pattern::Cgroups(wanted) => wanted.iter().any(|wanted| wanted == folder),
        };
        if is_wanted {
            match open_cgroup(folder) {
                Ok((id, opened)) => {
                    self.selected.insert(folder.into(), id);
                    self.has_matched = true;
                    changes.push(CgroupChange::Started(id, Arc::new(opened)));
                }
                Err(error) if folder.exists() => self
                    .note_problem(format!("cannot open a selected cgroup: {}", error.root_cause())),
                Err(_) => {}
            }
        }
        Some(is_wanted)
    }

    fn note_problem(&mut self, problem: String) {
        if self.problem.is_none() {
            tracing::warn!("{problem}");
            self.problem = Some(problem);
        }
    }
}

/// `None` if that cannot be told yet.
fn is_container_called(names: &Names, folder: &Path, is_new: bool) -> Option<bool> {
    let info = describe(folder);
    let is_bare = info.container.as_ref().is_none_or(|container| container.runtime == SYSTEMD);
    let is_wanted =
        info.container.as_ref().is_some_and(|container| names.match_container(container))
            || (is_bare && names.match_folder(&info) && (is_new || has_processes(folder)));
    let has_its_name = !is_bare && info.container.is_some_and(|container| container.name.is_some());
    (is_wanted || has_its_name).then_some(is_wanted)
}

fn describe(folder: &Path) -> CgroupInfo {
    let mut info = describe_cgroup(relative_path(folder));
    runtime_files::complete(&mut info, fs::File::open(folder).ok().map(OwnedFd::from).as_ref());
    info
}

/// Where an open cgroup, which the user called `given`, is below the mount that is watched.
fn folder_of(opened: &OwnedFd, given: &Path) -> Result<PathBuf> {
    let (root, id) = (Hierarchies::mounted().require_unified()?, rustix::fs::fstat(opened)?.st_ino);
    let real = given.canonicalize().unwrap_or_else(|_| given.into());
    // It may have been given through another mount of the hierarchy.
    let names: Vec<_> = real.iter().filter(|name| *name != "/").collect();
    let mut candidates = (0..=names.len())
        .filter_map(|skipped| root.join(PathBuf::from_iter(&names[skipped..])).canonicalize().ok());
    candidates
        .find(|folder| fs::metadata(folder).is_ok_and(|found| found.ino() == id))
        .with_context(|| {
            format!("{} is not below {}: give its path there", given.display(), root.display())
        })
}

impl AsFd for Selector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

fn has_processes(cgroup: &Path) -> bool {
    fs::read(cgroup.join("cgroup.procs")).is_ok_and(|pids| !pids.is_empty())
}
