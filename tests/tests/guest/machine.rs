//! The guest, which one test has to itself at a time.

use std::fs;
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError};

use perfns_tests::{Recording, Run, Running, Scratch};

/// An emulated CPU does little else if it is interrupted at the default rate.
pub const GENTLY: &str = "-F 250";
/// A command that keeps a recording going until the test resumes it.
pub const HOLD: &str = "echo paused; read go";

pub const KPTR_RESTRICT: &str = "/proc/sys/kernel/kptr_restrict";
pub const PARANOID: &str = "/proc/sys/kernel/perf_event_paranoid";
pub const SECOND_CPU_ONLINE: &str = "/sys/devices/system/cpu/cpu1/online";

static TURN: Mutex<()> = Mutex::new(());

/// A scratch folder, and the right to change the settings above, which are put back on drop.
pub struct Machine {
    scratch: Scratch,
    settings: [(&'static str, String); 3],
    _turn: MutexGuard<'static, ()>,
}

impl Machine {
    pub fn take() -> Self {
        let arguments = fs::read_to_string("/proc/cmdline").unwrap();
        assert!(
            arguments.split_whitespace().any(|argument| argument == "perfns.guest=1"),
            "this test takes over the whole machine: use `cargo xtask vm`"
        );
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let settings = [KPTR_RESTRICT, PARANOID, SECOND_CPU_ONLINE]
            .map(|file| (file, fs::read_to_string(file).unwrap()));
        Self { scratch: Scratch::new(), settings, _turn }
    }

    pub fn set(&self, setting: &str, value: i32) {
        fs::write(setting, value.to_string()).unwrap();
    }

    /// Starts `record FLAGS`, which goes on until [`Self::stop`].
    #[track_caller]
    pub fn start(&self, flags: &str) -> Running {
        self.start_recording(&format!("{GENTLY} {flags}"), HOLD).paused()
    }

    #[track_caller]
    pub fn stop(&self, mut recorder: Running) -> Recording<'_> {
        recorder.resume();
        self.finish_recording(recorder)
    }

    /// Starts a workload, and waits for its first pause.
    #[track_caller]
    pub fn launch(&self, command: &str) -> Running {
        self.shell(&format!("exec {command}")).start().paused()
    }
}

impl Deref for Machine {
    type Target = Scratch;

    fn deref(&self) -> &Scratch {
        &self.scratch
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        for (file, value) in &self.settings {
            fs::write(file, value).unwrap();
        }
    }
}
