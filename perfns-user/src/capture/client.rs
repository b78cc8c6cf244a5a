//! The recorder's end of the fetcher. Nothing here waits for it.

use std::collections::VecDeque;
use std::io::BufReader;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{self, Receiver, TryRecvError};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::net::SendFlags;

use super::StoreConfig;
use super::protocol::{self, Greeting, Reply, Request};
use crate::wake::Waker;

/// Replies that may wait for the loop before the fetcher has to.
const REPLY_BACKLOG: usize = 1024;

pub struct Fetcher {
    child: Child,
    socket: UnixStream,
    unsent: VecDeque<u8>,
    was_asked: bool,
    replies: Receiver<Reply>,
}

impl Fetcher {
    pub fn start(store: &StoreConfig, thread_map: Option<OwnedFd>, waker: &Waker) -> Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let greeting = Greeting { store: store.clone(), has_tracker: thread_map.is_some() };
        let mut command = Command::new(crate::procfs::own_program());
        command.arg0("perfns-fetcher").arg(super::fetcher::COMMAND);
        // It holds none of our pipes, so that one that is stuck keeps no reader of ours waiting.
        command
            .stdin(OwnedFd::from(theirs))
            .stdout(thread_map.map_or_else(Stdio::null, Stdio::from))
            .stderr(Stdio::null());
        // A group of its own keeps the terminal's Ctrl-C from it.
        let child = command
            .process_group(0)
            .spawn()
            .context("cannot start the process that fetches files")?;

        let (sender, replies) = mpsc::sync_channel(REPLY_BACKLOG);
        let (mut reader, waker) = (BufReader::new(socket.try_clone()?), waker.clone());
        std::thread::Builder::new().name("perfns-replies".into()).spawn(move || {
            while protocol::receive(&mut reader).is_ok_and(|reply| sender.send(reply).is_ok()) {
                waker.wake();
            }
        })?;
        let mut fetcher = Self {
            child,
            socket,
            unsent: protocol::encode(&greeting).into(),
            was_asked: false,
            replies,
        };
        fetcher.write();
        Ok(fetcher)
    }

    pub fn send(&mut self, request: &Request) {
        self.unsent.extend(protocol::encode(request));
        self.was_asked = true;
        self.write();
    }

    /// Whether anything has been sent since the last call.
    pub fn take_was_asked(&mut self) -> bool {
        std::mem::take(&mut self.was_asked)
    }

    /// The next reply that has arrived.
    pub fn receive(&mut self) -> Result<Option<Reply>> {
        self.write();
        match self.replies.try_recv() {
            Ok(reply) => Ok(Some(reply)),
            Err(TryRecvError::Empty) => Ok(None),
            Err(TryRecvError::Disconnected) => {
                bail!("the process that fetches files has ended: look for the OOM killer in dmesg")
            }
        }
    }

    pub fn pid(&self) -> crate::ids::Pid {
        crate::ids::Pid(self.child.id() as i32)
    }

    fn write(&mut self) {
        while let (bytes @ [_, ..], _) = self.unsent.as_slices()
            && let Ok(sent) =
                rustix::net::send(&self.socket, bytes, SendFlags::DONTWAIT | SendFlags::NOSIGNAL)
        {
            self.unsent.drain(..sent);
        }
    }
}

impl Drop for Fetcher {
    fn drop(&mut self) {
        // It exits when the socket closes, unless a file system holds it, so do not wait for long.
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        for _ in 0..200 {
            if !matches!(self.child.try_wait(), Ok(None)) {
                return;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        let _ = self.child.kill();
    }
}
