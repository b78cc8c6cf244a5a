//! Cgroups that end with their test. So does every process in one of v2.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use crate::{Run, Scratch, wait};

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

    /// In whichever hierarchy has the cpu controller, which its children get too.
    pub fn with_cpu_controller(scratch: &Scratch) -> Self {
        Self::of_legacy_cpu(scratch).unwrap_or_else(|| {
            let cgroup = Self::new(scratch);
            cgroup.pass_on_cpu_controller();
            cgroup
        })
    }

    /// `None` unless the cpu controller is on v1.
    pub fn of_legacy_cpu(scratch: &Scratch) -> Option<Self> {
        Self::of_legacy(scratch, "cpu")
    }

    /// A container's cgroups with a limit on its memory, that of v2 first. Their parents are the second half.
    pub fn with_memory_limit(scratch: &Scratch, id: &str, bytes: u64) -> Vec<Self> {
        let (unified, legacy) = (Self::new(scratch), Self::of_legacy(scratch, "memory"));
        if legacy.is_none() {
            fs::write(unified.path().join("cgroup.subtree_control"), "+memory")
                .expect("this test needs the memory controller");
        }
        let parents = Vec::from_iter([unified].into_iter().chain(legacy));
        let own = Vec::from_iter(parents.iter().map(|it| it.child(&format!("docker-{id}.scope"))));
        let limits = [
            ("memory.max", bytes),
            ("memory.swap.max", 0),
            ("memory.limit_in_bytes", bytes),
            ("memory.swappiness", 0),
        ];
        for (name, value) in limits {
            let files = own.iter().map(|it| it.path().join(name)).filter(|file| file.exists());
            files.for_each(|file| fs::write(file, value.to_string()).unwrap());
        }
        own.into_iter().chain(parents).collect()
    }

    fn of_legacy(scratch: &Scratch, controller: &str) -> Option<Self> {
        let mounts = scratch
            .shell(&format!(
                "findmnt --noheadings --list --types cgroup --options {controller} --output TARGET"
            ))
            .finish();
        Some(Self::create(mounts.stdout.lines().next()?.into(), scratch.unique_name()))
    }

    /// Of one of v2.
    pub fn pass_on_cpu_controller(&self) {
        fs::write(self.path().join("cgroup.subtree_control"), "+cpu")
            .expect("this test needs the cpu controller");
    }

    /// Allows it so many percent of a CPU.
    pub fn limit(&self, percent: u32) {
        let quota = ["cpu.max", "cpu.cfs_quota_us"].map(|name| self.path().join(name));
        fs::write(quota.iter().find(|file| file.exists()).unwrap(), (1000 * percent).to_string())
            .unwrap();
    }

    /// Of one of v2. It includes processes that have ended.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(self.path().join("cpu.stat")).unwrap();
        let usage = stat.lines().find_map(|line| line.strip_prefix("usage_usec "));
        usage.expect(&stat).parse::<f64>().unwrap() / 1e6
    }

    pub fn is_legacy(&self) -> bool {
        self.path().join("tasks").exists()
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
