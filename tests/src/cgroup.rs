//! Cgroups (v2) that end with their test, as does every process in them.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::{Scratch, wait};

pub struct Cgroup {
    mount: PathBuf,
    name: String,
}

impl Cgroup {
    pub fn new(scratch: &Scratch) -> Self {
        let mounts = scratch.sh("findmnt --noheadings --list --types cgroup2 --output TARGET");
        let mount = mounts.lines().next().expect("this test needs cgroup v2");
        Self::create(mount.into(), scratch.unique_name())
    }

    pub fn child(&self, name: &str) -> Self {
        Self::create(self.mount.clone(), format!("{}/{name}", self.name))
    }

    /// Its path below the mount, without a leading slash.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn path(&self) -> PathBuf {
        self.mount.join(&self.name)
    }

    /// A shell command that moves its shell into this cgroup.
    pub fn enter(&self) -> String {
        format!("echo 0 > {}/cgroup.procs", self.path().display())
    }

    /// Sends SIGKILL to every process in it.
    pub fn kill(&self) -> std::io::Result<()> {
        fs::write(self.path().join("cgroup.kill"), "1")
    }

    fn create(mount: PathBuf, name: String) -> Self {
        fs::create_dir(mount.join(&name)).unwrap();
        Self { mount, name }
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = self.kill();
        wait::poll(|| remove_tree(&self.path()).then_some(()));
    }
}

fn remove_tree(cgroup: &Path) -> bool {
    let entries = fs::read_dir(cgroup).into_iter().flatten().flatten().map(|entry| entry.path());
    entries.filter(|path| path.is_dir()).all(|child| remove_tree(&child))
        && !fs::remove_dir(cgroup).is_err_and(|error| error.kind() == ErrorKind::ResourceBusy)
}
