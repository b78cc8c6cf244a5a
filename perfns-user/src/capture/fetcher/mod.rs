//! The process that opens and reads containers' files for the recorder.
//!
//! Each request gets a thread to itself, so one that stalls delays no other.

mod copy;
mod debug_file;
mod follow;
mod in_root;
mod jit_files;
mod layer;
mod routes;

use std::io::{self, BufReader, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use anyhow::Result;
use dashmap::DashMap;

use self::copy::Copier;
use self::follow::Control;
#[cfg(any(test, feature = "fuzzing"))]
pub use self::jit_files::{JitDump, PerfMap};
use super::protocol::{self, Greeting, Reply, Request};
use super::{Store, Stored};
use crate::clock;
use crate::ids::JitId;
use crate::procfs::{self, Guard};
use crate::symbols::Reason;
use crate::tracker::Liveness;

/// The hidden subcommand that runs the fetcher.
pub const COMMAND: &str = "internal-fetcher";
/// Most of them wait on a followed process, or on a file system that has stalled.
const MAX_THREADS: usize = 2048;
const SPARE_THREADS: usize = 2;

struct Shared {
    guard: Guard,
    copier: Copier,
    requests: Mutex<BufReader<UnixStream>>,
    replies: Mutex<UnixStream>,
    followers: DashMap<JitId, Arc<Control>>,
    threads: AtomicUsize,
    idle_threads: AtomicUsize,
}

/// Serves the recorder on standard input, and exits when the recorder hangs up.
pub fn serve() -> Result<()> {
    let _ = rustix::thread::set_name(c"perfns-fetcher");
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut requests = BufReader::new(socket.try_clone()?);
    let greeting: Greeting = protocol::receive(&mut requests)?;
    let thread_map =
        greeting.has_tracker.then(|| Liveness::from_fd(io::stdout().as_fd().try_clone_to_owned()?));
    let shared = Arc::new(Shared {
        guard: Guard::new(thread_map.transpose()?),
        copier: Copier::new(Store::open(&greeting.store)?),
        requests: Mutex::new(requests),
        replies: Mutex::new(socket),
        followers: DashMap::new(),
        threads: AtomicUsize::new(0),
        idle_threads: AtomicUsize::new(0),
    });
    (0..SPARE_THREADS).for_each(|_| shared.add_thread());
    loop {
        std::thread::park();
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
}

impl Shared {
    fn add_thread(self: &Arc<Self>) {
        if self.threads.load(Ordering::Relaxed) >= MAX_THREADS {
            return;
        }
        let shared = self.clone();
        self.idle_threads.fetch_add(1, Ordering::Relaxed);
        match std::thread::Builder::new().spawn(move || shared.work()) {
            Ok(_) => self.threads.fetch_add(1, Ordering::Relaxed),
            Err(_) => self.idle_threads.fetch_sub(1, Ordering::Relaxed),
        };
    }

    /// The thread that reads a request serves it, which spares a short-lived process a hand-over.
    fn work(self: Arc<Self>) {
        loop {
            let request = self.next_job();
            if self.idle_threads.fetch_sub(1, Ordering::Relaxed) == 1 {
                self.add_thread();
            }
            self.serve(request);
            if self.idle_threads.fetch_add(1, Ordering::Relaxed) > SPARE_THREADS {
                self.idle_threads.fetch_sub(1, Ordering::Relaxed);
                self.threads.fetch_sub(1, Ordering::Relaxed);
                return;
            }
        }
    }

    /// Messages to followers are handled here, under the lock, so that they stay in order.
    fn next_job(&self) -> Request {
        let mut requests = lock(&self.requests);
        loop {
            let Ok(request) = protocol::receive(&mut *requests) else { self.exit() };
            let tell = |jit, change: &dyn Fn(&mut follow::Orders)| {
                self.followers.get(&jit).map(|control| control.tell(change))
            };
            match request {
                Request::FollowDump(jit, mapping) => {
                    tell(jit, &|orders| orders.dump = Some(mapping.clone()))
                }
                Request::Pace(jit, pace) => tell(jit, &|orders| orders.pace = pace),
                Request::Unfollow(jit) => tell(jit, &|orders| orders.stop = true),
                Request::Follow(jit, _) => {
                    if let Ok(control) = Control::new() {
                        self.followers.insert(jit, Arc::new(control));
                    }
                    return request;
                }
                job => return job,
            };
        }
    }

    fn serve(&self, request: Request) {
        let since = clock::now();
        let reply = match request {
            Request::File(file, wanted) => {
                Reply::File(file, routes::fetch(&self.guard, &self.copier, &wanted))
            }
            Request::Vdso(file) => {
                let content = procfs::own_vdso()
                    .map_err(|error| Reason::from_io(&error))
                    .and_then(|image| self.copier.store.add(&image));
                Reply::File(file, content.map(|content| Stored { content, debug_file: None }))
            }
            Request::Listing(subject) => {
                let mappings = self.guard.enter(subject).and_then(|thread| thread.mappings()).ok();
                Reply::Listing { ids: subject.ids, since, mappings }
            }
            Request::Describe(subject) => {
                let thread = self.guard.enter(subject).and_then(|thread| thread.describe()).ok();
                Reply::Described { ids: subject.ids, since, thread }
            }
            Request::Follow(jit, subject) => {
                if let Some(control) = self.followers.get(&jit).map(|control| control.clone()) {
                    let _ = follow::run(&self.guard, subject, &control, &|entries| {
                        self.send(&Reply::JitEntries(jit, entries))
                    });
                }
                self.followers.remove(&jit);
                Reply::JitEnded(jit)
            }
            Request::FollowDump(..) | Request::Pace(..) | Request::Unfollow(_) => return,
        };
        self.send(&reply);
    }

    fn send(&self, reply: &Reply) {
        if lock(&self.replies).write_all(&protocol::encode(reply)).is_err() {
            self.exit();
        }
    }

    fn exit(&self) -> ! {
        self.copier.store.remove_own_drafts();
        std::process::exit(0)
    }
}
