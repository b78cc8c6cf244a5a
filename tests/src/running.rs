//! Child processes that cannot outlive their test.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{
    Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group, waitid,
};
use tempfile::TempDir;

use crate::wait;

/// Ways to run a command under the harness's time limit.
pub trait Run {
    fn start(&mut self) -> Running;

    #[track_caller]
    fn finish(&mut self) -> Finished {
        self.start().finish()
    }

    /// Runs it to a successful end, and returns its standard output.
    #[track_caller]
    fn succeed(&mut self) -> String {
        self.start().succeed().stdout
    }
}

impl Run for Command {
    fn start(&mut self) -> Running {
        // Files, because a pipe would fill up, or be kept open by a descendant.
        let logs = TempDir::new().unwrap();
        let log = |name| File::create(logs.path().join(name)).unwrap();
        self.stdin(Stdio::piped()).stdout(log("stdout")).stderr(log("stderr")).process_group(0);
        let child = self.spawn().unwrap_or_else(|error| panic!("cannot start {self:?}: {error}"));
        let words: Vec<_> = [self.get_program()].into_iter().chain(self.get_args()).collect();
        Running { child, logs, line: format!("{words:?}"), pauses_seen: 0, is_reaped: false }
    }
}

/// A child in a process group of its own. The group is killed on drop.
pub struct Running {
    child: Child,
    logs: TempDir,
    line: String,
    pauses_seen: usize,
    is_reaped: bool,
}

#[derive(Debug)]
pub struct Finished {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Running {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn stdout(&self) -> String {
        self.log("stdout")
    }

    pub fn stderr(&self) -> String {
        self.log("stderr")
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Signals the whole group, as a terminal does.
    pub fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Does not reap, so the pid stays ours.
    pub fn has_exited(&self) -> bool {
        let options = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        waitid(WaitId::Pid(Pid::from_child(&self.child)), options).unwrap().is_some()
    }

    /// Waits for something that needs this process to be running.
    #[track_caller]
    pub fn wait_until(&self, what: &str, mut holds: impl FnMut() -> bool) {
        let outcome = wait::poll(|| {
            let has_exited = self.has_exited();
            if holds() { Some(true) } else { has_exited.then_some(false) }
        });
        assert!(
            outcome == Some(true),
            "waited in vain for {what}: {}\n{}",
            self.line,
            self.stderr()
        );
    }

    /// Waits for the next line `paused`, which a workload's `pause` and `warm` print.
    #[track_caller]
    pub fn wait_for_pause(&mut self) {
        self.wait_until("a pause", || self.stdout().matches("paused\n").count() > self.pauses_seen);
        self.pauses_seen += 1;
    }

    /// The same, for a process that was just started.
    #[track_caller]
    pub fn paused(mut self) -> Self {
        self.wait_for_pause();
        self
    }

    pub fn resume(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    /// Keeps a recorder stopped while its command goes from one pause to the next, so that it
    /// loses every race.
    #[track_caller]
    pub fn miss_until_next_pause(&mut self) {
        self.signal(Signal::STOP);
        self.resume();
        self.wait_for_pause();
        self.signal(Signal::CONT);
    }

    #[track_caller]
    pub fn finish(mut self) -> Finished {
        let has_exited = wait::poll(|| self.has_exited().then_some(())).is_some();
        assert!(has_exited, "{} does not end:\n{}", self.line, self.stderr());
        Finished { status: self.reap().unwrap(), stdout: self.stdout(), stderr: self.stderr() }
    }

    #[track_caller]
    pub fn succeed(self) -> Finished {
        let line = self.line.clone();
        let finished = self.finish();
        assert!(finished.status.success(), "{line}: {}\n{}", finished.status, finished.stderr);
        finished
    }

    fn log(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.logs.path().join(name)).unwrap()).into_owned()
    }

    fn reap(&mut self) -> std::io::Result<ExitStatus> {
        // Once the leader is reaped, its number may be another group's.
        if !std::mem::replace(&mut self.is_reaped, true) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
        }
        self.child.wait()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.reap();
    }
}
