//! Reads the requests, and gives each a thread.

use std::io;
use std::io::BufReader;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::Result;
use dashmap::DashMap;
use tokio::runtime::{Builder, Handle};
use tokio::sync::watch;

use super::copy::Copier;
use super::follow::Orders;
use super::lock::lock;
use super::shared::Shared;
use super::shares::Shares;
use super::{compare, follow, routes, runtimes, survey, waiting};
use crate::capture::allocators::attach::Attachments;
use crate::capture::asking::protocol;
use crate::capture::asking::protocol::InspectionOutcome;
use crate::capture::task_proc::{Guard, own_vdso};
use crate::capture::{Captured, Reply, Request, Stamp, ThreadRef};
use crate::format::store::{Store, StoreConfig};
use crate::model::{JitId, Liveness, Reason, Stored};
use crate::runtimes::Process;
use crate::sys::{clock, receive_descriptor};

/// Only file systems that have stalled keep more than a few busy.
const MAX_THREADS: usize = 2048;

/// For a follower that a file system keeps from its next look.
const MAX_WAITING_ADDRESSES: usize = 1 << 14;

const SPARE_THREADS: usize = 2;

/// Idle threads take jobs in turn, so with a long wait those of a burst would never end.
const KEEP_IDLE_THREAD: Duration = Duration::from_millis(50);

struct Server {
    shared: Shared,
    runtime: Handle,
    requests: Mutex<BufReader<UnixStream>>,
    followers: DashMap<JitId, watch::Sender<Orders>>,
    attachments: Attachments,
    threads: AtomicUsize,
    idle_threads: AtomicUsize,
}

/// Serves the recorder on standard input, and exits when the recorder hangs up.
pub fn serve<L: Liveness + 'static>(open_thread_map: fn(OwnedFd) -> Result<L>) -> Result<()> {
    let _ = rustix::thread::set_name(c"perfns-fetcher");
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let thread_map = receive_descriptor(&socket)?.map(open_thread_map).transpose()?;
    let mut requests = BufReader::new(socket.try_clone()?);
    let guard = Guard::new(thread_map.map(|map| Box::new(map) as _));
    let Some(store): Option<StoreConfig> = protocol::receive(&mut requests)? else {
        survey::serve(&guard, requests, socket)
    };

    let runtime = Builder::new_current_thread()
        .enable_all()
        .max_blocking_threads(MAX_THREADS)
        .thread_keep_alive(KEEP_IDLE_THREAD)
        .thread_name("perfns-fetcher")
        .build()?;
    let copier = Copier::new(Store::open(&store)?);
    let server: &Server = Box::leak(Box::new(Server {
        shared: Shared { guard, copier, shares: Shares::default(), replies: Mutex::new(socket) },
        runtime: runtime.handle().clone(),
        requests: Mutex::new(requests),
        followers: DashMap::new(),
        attachments: Attachments::default(),
        threads: AtomicUsize::new(0),
        idle_threads: AtomicUsize::new(0),
    }));
    (0..SPARE_THREADS).for_each(|_| server.add_thread());
    runtime.block_on(std::future::pending())
}

impl Server {
    fn add_thread(&'static self) {
        if self.threads.load(Ordering::Relaxed) >= MAX_THREADS {
            return;
        }
        self.idle_threads.fetch_add(1, Ordering::Relaxed);
        match std::thread::Builder::new().spawn(move || self.work()) {
            Ok(_) => self.threads.fetch_add(1, Ordering::Relaxed),
            Err(_) => self.idle_threads.fetch_sub(1, Ordering::Relaxed),
        };
    }

    /// The thread that reads a request serves it, which spares a short-lived process a hand-over.
    fn work(&'static self) {
        loop {
            let request = self.next_job();
            let cgroup = request.cgroup();
            let Some(_permit) = self.shared.shares.try_take(cgroup) else {
                self.runtime.spawn(self.shared.shares.run(cgroup, move || self.serve(request)));
                continue;
            };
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
    fn next_job(&'static self) -> Request {
        let mut requests = lock(&self.requests);
        loop {
            let Ok(request) = protocol::receive(&mut *requests) else { self.shared.exit() };
            match request {
                Request::Follow(jit, task) => self.follow(jit, task),
                Request::FollowDump(jit, mapping) => {
                    self.tell(jit, |orders| orders.dump = Some(mapping))
                }
                Request::Pace(jit, pace) => self.tell(jit, |orders| orders.pace = pace),
                Request::Watch(jit, sampled) => self.tell(jit, |orders| {
                    orders.sampled.truncate(MAX_WAITING_ADDRESSES);
                    orders.sampled.extend(sampled)
                }),
                Request::Unfollow(jit) => self.tell(jit, |orders| orders.stop = true),
                // The runtime answers, since all followers hang if it does.
                Request::Ping => drop(self.runtime.spawn(async { self.shared.send(&Reply::Pong) })),
                job => return job,
            }
        }
    }

    fn tell(&self, jit: JitId, change: impl FnOnce(&mut Orders)) {
        if let Some(orders) = self.followers.get(&jit) {
            orders.send_modify(change);
        }
    }

    fn follow(&'static self, jit: JitId, task: ThreadRef) {
        if self.followers.contains_key(&jit) {
            return self.tell(jit, |orders| (orders.thread, orders.dump) = (Some(task), None));
        }
        let orders = self.followers.entry(jit).or_default().clone();
        self.runtime.spawn(async move {
            follow::run(&self.shared, jit, task, orders).await;
            self.followers.remove(&jit);
            self.shared.send(&Reply::JitEnded(jit));
        });
    }

    fn serve(&self, request: Request) {
        let since = clock::now();
        let reply = match request {
            Request::File(file, wanted) => {
                Reply::File(file, routes::fetch(&self.shared, file, &wanted))
            }
            Request::Vdso(file) => {
                let content = own_vdso()
                    .map_err(|error| Reason::from_io(&error))
                    .and_then(|image| self.shared.copier.store.add(&image));
                let stored = content.map(|content| Stored { content, debug_file: None });
                Reply::File(file, stored.map(|stored| Captured { stored, stamp: Stamp::default() }))
            }
            Request::Compare(wanted, stored) => {
                let equal =
                    compare::equal_ranges(&self.shared, &wanted, stored).unwrap_or_default();
                Reply::Compared(
                    wanted.thread.map(|thread| thread.ids).unwrap_or_default(),
                    wanted.mapping,
                    equal,
                )
            }
            Request::DescribeRuntime(subject, wanted) => {
                Reply::DescribedRuntime(subject, runtimes::describe(&self.shared.guard, &wanted))
            }
            Request::ReadLater { key, thread, runtime, request } => {
                let read = |process: Process<'_>| runtime.read_later(&request, process);
                Reply::ReadLater(key, runtimes::in_process(&self.shared.guard, thread, read))
            }
            Request::LookUpCode { number, thread, runtime, query } => {
                let (began, read) = (clock::now(), |process: Process<'_>| {
                    Some(runtime.look_up_code(&query, process))
                });
                let found = runtimes::in_process(&self.shared.guard, thread, read);
                Reply::FoundCode(number, began..clock::now(), found.unwrap_or_default())
            }
            Request::Inspect { thread, runtime, inspection } => {
                let began = clock::thread_cpu_time();
                let read = |process: Process<'_>| runtime.inspect(&inspection, process.memory);
                let found = runtimes::in_process(&self.shared.guard, thread, read).map(Box::new);
                let cpu_time = clock::thread_cpu_time() - began;
                let is_of_heap = inspection.wants_heap;
                Reply::Inspected(InspectionOutcome { is_of_heap, thread, runtime, found, cpu_time })
            }
            Request::Probe { thread, programs } => {
                let problem = self.attachments.probe(&self.shared.guard, thread, programs);
                self.shared.send(&Reply::Probed(problem));
                return self.attachments.release_exited();
            }
            Request::Stack(wanted) => Reply::Stack(
                wanted.thread.ids.tid,
                wanted.since,
                waiting::read(&self.shared, &wanted),
            ),
            Request::Listing(task) => {
                let mappings =
                    self.shared.guard.enter(task).and_then(|thread| thread.mappings()).ok();
                Reply::Listing { ids: task.ids, since, mappings }
            }
            Request::ProcessName(task) => {
                let name =
                    self.shared.guard.enter(task).and_then(|thread| thread.process_name()).ok();
                Reply::ProcessName(task.ids, name)
            }
            Request::Describe(task) => {
                let thread =
                    self.shared.guard.enter(task).and_then(|thread| thread.describe()).ok();
                Reply::Described { ids: task.ids, since, thread }
            }
            Request::Runtime(_)
            | Request::Follow(..)
            | Request::FollowDump(..)
            | Request::Pace(..)
            | Request::Watch(..)
            | Request::Unfollow(_)
            | Request::Ping => return,
        };
        self.shared.send(&reply);
    }
}
