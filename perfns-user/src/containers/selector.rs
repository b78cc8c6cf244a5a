//! Finds the cgroups of containers by name, as they start and restart.

use std::ffi::OsStr;
use std::fs;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};

use super::{CgroupInfo, Hierarchies, SYSTEMD, open_cgroup, relative_path, runtime_files};
use crate::clock;
use crate::ids::{CgroupId, MILLISECOND, SECOND, Time};

/// How long a new cgroup is given for its runtime's files to appear, and how often to look.
const RETRY_FOR: Time = 3 * SECOND;
const RETRY_EVERY: Time = 50 * MILLISECOND;

pub enum Change {
    Started(CgroupId, OwnedFd),
    Removed(CgroupId),
}

pub struct Selector {
    names: Vec<String>,
    root: PathBuf,
    inotify: OwnedFd,
    watched: FxHashMap<i32, PathBuf>,
    selected: FxHashMap<PathBuf, CgroupId>,
    /// New cgroups that may yet turn out to be wanted, and when to give up on them.
    undecided: FxHashMap<PathBuf, Time>,
    retried_at: Time,
}

impl Selector {
    /// Also returns the containers that are running now.
    pub fn new(names: Vec<String>) -> Result<(Self, Vec<Change>)> {
        let root = Hierarchies::mounted().require_unified()?.to_owned();
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)
            .context("cannot watch for new containers: raise fs.inotify.max_user_instances")?;
        let (watched, selected, undecided) = Default::default();
        let mut selector = Self {
            names,
            root: root.clone(),
            inotify,
            watched,
            selected,
            undecided,
            retried_at: 0,
        };
        let mut changes = Vec::new();
        selector.scan(&root, false, &mut changes);
        Ok((selector, changes))
    }

    pub fn poll(&mut self) -> Vec<Change> {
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
                    changes.extend(self.selected.remove(&path).map(Change::Removed));
                }
                _ if flags.contains(ReadFlags::QUEUE_OVERFLOW) => {
                    self.scan(&self.root.clone(), false, &mut changes)
                }
                _ => {}
            }
        }
        let now = clock::now();
        if now > self.retried_at + RETRY_EVERY {
            self.retried_at = now;
            for (path, until) in std::mem::take(&mut self.undecided) {
                if self.consider(&path, true, &mut changes).is_none() && now < until {
                    self.undecided.insert(path, until);
                }
            }
        }
        changes
    }

    fn scan(&mut self, folder: &Path, is_new: bool, changes: &mut Vec<Change>) {
        match self.consider(folder, is_new, changes) {
            Some(true) => return,
            None if is_new => drop(self.undecided.insert(folder.into(), clock::now() + RETRY_FOR)),
            _ => {}
        }
        // Watch first, so that a folder made during the listing is not missed.
        match inotify::add_watch(
            &self.inotify,
            folder,
            WatchFlags::CREATE | WatchFlags::DELETE | WatchFlags::ONLYDIR,
        ) {
            Ok(watch) => drop(self.watched.insert(watch, folder.into())),
            Err(rustix::io::Errno::NOSPC) => tracing::warn!(
                "cannot watch all cgroups for new containers: raise fs.inotify.max_user_watches"
            ),
            Err(_) => {}
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        for child in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            self.scan(&child.path(), is_new, changes);
        }
    }

    /// Selects the cgroup if it is wanted. `None` if that cannot be told yet.
    fn consider(&mut self, folder: &Path, is_new: bool, changes: &mut Vec<Change>) -> Option<bool> {
        if folder.ancestors().any(|above| self.selected.contains_key(above)) {
            return Some(true);
        }
        let info = runtime_files::complete(CgroupInfo::from_path(relative_path(folder)));
        let is_bare = info.container.as_ref().is_none_or(|container| container.runtime == SYSTEMD);
        // runc and crun name the cgroup after the container. They write their state only later,
        // and with --root somewhere that we cannot know.
        let is_wanted = self.names.iter().any(|name| {
            info.container.as_ref().is_some_and(|container| container.is_called(name))
                || (is_bare
                    && info.path.file_name().as_bytes() == name.as_bytes()
                    && (is_new || has_processes(folder)))
        });
        if !is_wanted {
            return info
                .container
                .and_then(|container| container.name)
                .filter(|_| !is_bare)
                .map(|_| false);
        }
        let (id, opened) = open_cgroup(folder).ok()?;
        self.selected.insert(folder.into(), id);
        changes.push(Change::Started(id, opened));
        Some(true)
    }
}

impl AsFd for Selector {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.inotify.as_fd()
    }
}

fn has_processes(cgroup: &Path) -> bool {
    fs::read(cgroup.join("cgroup.procs")).is_ok_and(|pids| !pids.is_empty())
}
