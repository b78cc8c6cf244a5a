//! The command to record. It is forked at once, but held back from its exec until we are ready.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitCode};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use rustix::process::{PidfdFlags, Signal, pidfd_open, pidfd_send_signal};
use tokio::io::unix::AsyncFd;

use crate::sys::{Pid, pollable};

/// How long a command has to end after SIGTERM, before it is left running.
const GRACE: Duration = Duration::from_secs(2);

/// Dropping this ends the child before it has run anything.
pub struct HeldChild {
    pub pid: Pid,
    program: OsString,
    gate: UnixStream,
    spawner: JoinHandle<io::Result<Child>>,
}

pub struct RunningChild {
    child: Child,
    exit: AsyncFd<OwnedFd>,
}

impl HeldChild {
    /// `None` if there is no command.
    pub fn fork(words: &[OsString]) -> Result<Option<Self>> {
        let Some((program, arguments)) = words.split_first() else { return Ok(None) };
        let (mut gate, theirs) = UnixStream::pair()?;
        let mut command = Command::new(program);
        hold_before_exec(command.args(arguments), theirs, &gate);
        // `spawn` returns only after the exec, with its error if it fails.
        let spawner = std::thread::Builder::new().spawn(move || command.spawn())?;
        let mut pid = [0; 4];
        gate.read_exact(&mut pid)
            .with_context(|| format!("cannot start a process for {program:?}"))?;
        Ok(Some(Self {
            pid: Pid(i32::from_ne_bytes(pid)),
            program: program.clone(),
            gate,
            spawner,
        }))
    }

    pub fn release(mut self) -> Result<RunningChild> {
        self.gate.write_all(&[1]).ok();
        let spawned = self
            .spawner
            .join()
            .map_err(|_| anyhow!("the thread that starts the command failed"))?;
        let child = spawned.map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => anyhow!(
                "cannot run {:?}: no such command. Check its spelling and PATH, which sudo changes",
                self.program
            ),
            _ => anyhow!(
                "cannot run {:?} ({error}): check that it is an executable file",
                self.program
            ),
        })?;
        let exit =
            pollable(pidfd_open(rustix::process::Pid::from_child(&child), PidfdFlags::empty())?)?;
        Ok(RunningChild { child, exit })
    }
}

#[expect(unsafe_code, reason = "code runs between fork and exec")]
fn hold_before_exec(command: &mut Command, theirs: UnixStream, ours: &UnixStream) {
    let ours = ours.as_raw_fd();
    let hold = move || {
        // SAFETY: this is the child's own copy. It must go, or the child would not see us die.
        unsafe { rustix::io::close(ours) };
        (&theirs).write_all(&std::process::id().to_ne_bytes())?;
        if (&theirs).read_exact(&mut [0]).is_err() {
            // SAFETY: `_exit` is safe after a fork.
            unsafe { libc::_exit(127) };
        }
        Ok(())
    };
    // SAFETY: the closure only makes system calls. It neither allocates nor locks.
    unsafe { command.pre_exec(hold) };
}

impl RunningChild {
    /// Ready once the command itself has exited, whatever it has left running.
    pub async fn exited(&self) {
        let _ = self.exit.readable().await;
    }

    /// Ends the command if it still runs, as perf does.
    pub fn terminate(&self) {
        let _ = pidfd_send_signal(self.exit.get_ref(), Signal::TERM);
    }

    /// Its status as a shell would give it.
    pub async fn status(mut self) -> Result<ExitCode> {
        if tokio::time::timeout(GRACE, self.exited()).await.is_err() {
            tracing::warn!(
                "the command (pid {}) ignored SIGTERM, and is still running",
                self.child.id()
            );
            return Ok(ExitCode::SUCCESS);
        }
        let status = self.child.wait()?;
        Ok(ExitCode::from(
            status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8,
        ))
    }
}
