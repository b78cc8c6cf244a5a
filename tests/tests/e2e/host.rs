//! A host for container runtimes, whose files and cgroups no other process sees or keeps.

use std::process::Command;

use perfns_tests::{Cgroup, Recording, Run, Scratch};

/// Binds the folders `run` and `var/lib` over the host's, and then runs its arguments.
const WITH_OWN_FILES: &str = r#"mount --bind run /run; mount --bind var/lib /var/lib; exec "$@""#;

pub struct Host<'a> {
    pub scratch: &'a Scratch,
    /// Every container goes below this.
    pub cgroup: Cgroup,
}

impl<'a> Host<'a> {
    pub fn new(scratch: &'a Scratch) -> Self {
        scratch.sh("mkdir -p run/runc var/lib; ln -s run/runc runc-state");
        Self { scratch, cgroup: Cgroup::new(scratch) }
    }

    /// `perfns-user WORDS`, to which the scratch folder's `run` and `var/lib` are the host's.
    pub fn perfns(&self, words: &str) -> Command {
        self.scratch.perfns_under(&["unshare", "-m", "sh", "-ec", WITH_OWN_FILES, "sh"], words)
    }

    #[track_caller]
    pub fn record(&self, flags: &str, script: &str) -> Recording<'a> {
        let recorder = self.perfns(&format!("record {flags} -- sh -ec")).arg(script).start();
        self.scratch.finish_recording(recorder)
    }
}

impl Drop for Host<'_> {
    /// Runtimes repeat the cgroup in each v1 hierarchy, and leave the upper levels behind.
    fn drop(&mut self) {
        let _ = self.cgroup.kill();
        let script = format!(
            "for top in /sys/fs/cgroup/*/{}; do
                while [ -d $top ]; do find $top -depth -type d -exec rmdir {{}} + || sleep 0.1; done
            done",
            self.cgroup.name()
        );
        self.scratch.shell(&script).finish();
    }
}

/// An id as container engines make them.
pub fn long_id(seed: &str) -> String {
    blake3::hash(seed.as_bytes()).to_string()
}
