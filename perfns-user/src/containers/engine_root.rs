//! The root folder of a container engine, which need not be ours.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags, openat};
use serde_json::Value;

use crate::sys::procfs::Process;
use crate::sys::{Pid, in_root};

const MAX_FILE_BYTES: u64 = 8 << 20;
const MAX_CHILDREN: usize = 1 << 16;

pub struct EngineRoot {
    folder: OwnedFd,
    /// Only root can write its engines' files, so they may speak for any container.
    pub is_the_hosts: bool,
}

impl EngineRoot {
    /// Ours, and the host's if that is another.
    pub fn usual() -> Vec<Self> {
        let folders = [in_root::our_root().ok(), Process::host().and_then(|host| host.root())];
        folders.into_iter().flatten().map(|folder| Self { folder, is_the_hosts: true }).collect()
    }

    pub fn of(process: &Process) -> Option<Self> {
        let hosts = Process::open(Pid(1)).and_then(|first| first.mount_namespace());
        let is_the_hosts = hosts == Some(process.mount_namespace()?) && process.is_run_by_root();
        Some(Self { folder: process.root()?, is_the_hosts })
    }

    /// A rootless runtime's files are its user's, so they may be anything.
    pub fn open(&self, path: &Path) -> Option<File> {
        let found = in_root::resolve(self.folder.as_fd(), path, OFlags::empty()).ok()?;
        Some(in_root::open_regular(found).ok()?.0)
    }

    pub fn text(&self, path: &Path) -> Option<String> {
        std::io::read_to_string(self.open(path)?.take(MAX_FILE_BYTES)).ok()
    }

    pub fn json(&self, path: &Path) -> Option<Value> {
        serde_json::from_str(&self.text(path)?).ok()
    }

    pub fn children(&self, folder: &Path) -> Vec<PathBuf> {
        let entries = || {
            let found = in_root::resolve(self.folder.as_fd(), folder, OFlags::DIRECTORY).ok()?;
            Dir::new(openat(found, ".", OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?).ok()
        };
        let entries = entries().into_iter().flatten().map_while(Result::ok).take(MAX_CHILDREN);
        let entries = entries.filter(|entry| ![c".", c".."].contains(&entry.file_name()));
        entries.map(|entry| folder.join(OsStr::from_bytes(entry.file_name().to_bytes()))).collect()
    }
}
