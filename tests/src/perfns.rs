//! Command lines of the binary under test.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::fixture::path_from_env;
use crate::{Recording, Run, Running, Scratch};

pub const NOBODY: u32 = 65534;
/// A wrapper that drops all privilege.
pub const AS_NOBODY: &str = "setpriv --reuid 65534 --regid 65534 --clear-groups";

pub fn binary() -> PathBuf {
    let binary = path_from_env("PERFNS_BIN", "release/perfns-user");
    assert!(binary.exists(), "no {}: use `cargo xtask test`, or set PERFNS_BIN", binary.display());
    binary
}

impl Scratch {
    /// `perfns-user WORDS`, split at spaces.
    pub fn perfns(&self, words: &str) -> Command {
        self.perfns_under(&[], words)
    }

    /// The same, started by a wrapper such as `["unshare", "-pf"]`.
    pub fn perfns_under(&self, wrapper: &[&str], words: &str) -> Command {
        self.command_line(wrapper, &binary(), words)
    }

    /// The same as the user nobody, who is given the folder and a copy of the binary.
    pub fn perfns_as_nobody(&self, words: &str) -> Command {
        self.copy_in(&binary(), "perfns-user");
        for folder in [".", "home"] {
            std::os::unix::fs::chown(self.path(folder), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        let wrapper: Vec<_> = AS_NOBODY.split(' ').collect();
        self.command_line(&wrapper, &self.path("perfns-user"), words)
    }

    /// Starts `record FLAGS -- sh -ec SCRIPT`.
    pub fn start_recording(&self, flags: &str, script: &str) -> Running {
        self.perfns(&format!("record {flags} -- sh -ec")).arg(script).start()
    }

    /// Records a script into `perf.data`. Both must succeed.
    #[track_caller]
    pub fn record(&self, flags: &str, script: &str) -> Recording<'_> {
        self.finish_recording(self.start_recording(flags, script))
    }

    /// The same, but the recorder is stopped for as long as the script runs.
    #[track_caller]
    pub fn record_too_late(&self, flags: &str, script: &str) -> Recording<'_> {
        let script = format!("echo paused; read go\n{script}\necho paused; read go");
        let mut recorder = self.start_recording(flags, &script).paused();
        recorder.miss_until_next_pause();
        recorder.resume();
        self.finish_recording(recorder)
    }

    /// Starts `record FLAGS`, and waits until `perf.data` has a sample.
    #[track_caller]
    pub fn attach(&self, flags: &str) -> Running {
        let recorder = self.perfns(&format!("record {flags}")).start();
        recorder.wait_until("a first sample", || !self.recording().samples_so_far().is_empty());
        recorder
    }

    #[track_caller]
    pub fn finish_recording(&self, recorder: Running) -> Recording<'_> {
        Recording { messages: recorder.succeed().stderr, ..self.recording() }
    }

    pub fn recording(&self) -> Recording<'_> {
        self.recording_at("perf.data")
    }

    pub fn recording_at(&self, file: &str) -> Recording<'_> {
        Recording { scratch: self, file: file.into(), messages: String::new() }
    }

    fn command_line(&self, wrapper: &[&str], binary: &Path, words: &str) -> Command {
        let mut line = wrapper.iter().map(Path::new).chain([binary]);
        let mut command = self.command(line.next().unwrap());
        // A tier makes missing eBPF an error, which would defeat the tests of doing without it.
        let lacks_ebpf = words.contains("--no-ebpf")
            || wrapper.iter().any(|word| word.contains("setpriv") || word.contains("btf"));
        let mut words = words.split_whitespace();
        let subcommand = words.next();
        command.args(line).args(subcommand);
        let tier = env::var("PERFNS_TIER").unwrap_or_default();
        if !tier.is_empty() && !lacks_ebpf && matches!(subcommand, Some("record" | "watch")) {
            command.args(["--tier", &tier]);
        }
        command.args(words);
        command
    }
}
