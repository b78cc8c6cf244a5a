//! What ends a run: a signal, the time limit, or the exit of the command or the selected processes.

use std::future::pending;
use std::os::fd::OwnedFd;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, anyhow};
use rustix::process::{PidfdFlags, pidfd_open};
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::time::Instant;

use super::child::{HeldChild, RunningChild};
use crate::recorder::Selection;
use crate::sys::{Pid, pollable, procfs};

const REPEATS_WITHIN: Duration = Duration::from_secs(1);

pub struct Stop {
    signals: [Signal; 2],
    hang_up: Option<Signal>,
    deadline: Option<Instant>,
    child: Option<RunningChild>,
    processes: Vec<AsyncFd<OwnedFd>>,
    timed_out: bool,
}

impl Stop {
    /// Fails if no selected process exists. Signals are held from here on.
    pub fn new(selection: &Selection) -> Result<Self> {
        let open = |pid: &Pid| {
            let pidfd = rustix::process::Pid::from_raw(pid.0)
                .and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
            Ok(pollable(pidfd.ok_or_else(|| {
                anyhow!(
                    "there is no process {pid}: it may have exited. List processes with `ps -e`"
                )
            })?)?)
        };
        let processes = if let Selection::Processes { pids, .. } = selection {
            // Of a user's many processes, some end at any moment.
            let (living, gone): (Vec<_>, Vec<_>) = pids.iter().map(open).partition(Result::is_ok);
            (if living.is_empty() { gone } else { living }).into_iter().collect::<Result<_>>()?
        } else {
            Vec::new()
        };
        let signals = [signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?];
        // Under nohup, a terminal that closes must not end the run.
        let hang_up = (!procfs::ignores_signal(libc::SIGHUP))
            .then(|| signal(SignalKind::hangup()))
            .transpose()?;
        Ok(Self { signals, hang_up, deadline: None, child: None, processes, timed_out: false })
    }

    /// Starts the command and the clock.
    pub fn begin(&mut self, child: Option<HeldChild>, limit: Option<Duration>) -> Result<()> {
        self.child = child.map(HeldChild::release).transpose()?;
        self.deadline = limit.and_then(|limit| Instant::now().checked_add(limit));
        Ok(())
    }

    pub async fn reached(&mut self) {
        let [interrupt, terminate] = &mut self.signals;
        let processes = async {
            if self.processes.is_empty() {
                pending::<()>().await;
            }
            for process in &self.processes {
                let _ = process.readable().await;
            }
        };
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
            _ = or_never(self.hang_up.as_mut().map(Signal::recv)) => {}
            () = or_never(self.child.as_ref().map(RunningChild::exited)) => {}
            // The command was only a timer, and its status says nothing.
            () = processes => self.timed_out = true,
            () = or_never(self.deadline.map(tokio::time::sleep_until)) => self.timed_out = true,
        }
    }

    /// Ready at the next SIGINT or SIGTERM, but not within a moment from now: a terminal and a
    /// wrapper such as `timeout` may each send the same one.
    pub async fn interrupted(&mut self) {
        let [interrupt, terminate] = &mut self.signals;
        let not_before = Instant::now() + REPEATS_WITHIN;
        loop {
            tokio::select! {
                _ = interrupt.recv() => {}
                _ = terminate.recv() => {}
            }
            if Instant::now() >= not_before {
                return;
            }
        }
    }

    /// Ends the command, for a run that stops for another reason than its exit.
    pub fn end_command(&self) {
        if let Some(child) = &self.child {
            child.terminate();
        }
    }

    /// The command's status, unless it was the time limit that ended it.
    pub async fn exit_code(self) -> Result<ExitCode> {
        self.end_command();
        let Some(child) = self.child else { return Ok(ExitCode::SUCCESS) };
        let status = child.status().await?;
        Ok(if self.timed_out { ExitCode::SUCCESS } else { status })
    }
}

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
