//! Follows one process's perf map or jitdump as it grows, and lets go of it when the process exits.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::fs::OFlags;

use super::jit_files::{JitDump, Line, PerfMap};
use super::{in_root, lock};
use crate::capture::jits::FASTEST_PACE;
use crate::clock::{self, FILE_TIME_LAG};
use crate::ids::{MILLISECOND, Time};
use crate::model::Mapping;
use crate::procfs::{Guard, Subject, ThreadDir};
use crate::symbols::JitEntry;

/// Bound the memory that one process can make the recorder use.
const MAX_ENTRIES: u32 = 1 << 20;
const MAX_NAME_BYTES: usize = 64 << 20;
const ENTRIES_PER_REPLY: usize = 1024;
/// A process may mount its /tmp after it has begun to generate code.
const LOOK_FOR_TMP_EVERY: Time = 100 * MILLISECOND;

pub struct Orders {
    pub pace: Time,
    pub dump: Option<Mapping>,
    pub stop: bool,
}

pub struct Control {
    orders: Mutex<Orders>,
    bell: OwnedFd,
}

impl Control {
    pub fn new() -> io::Result<Self> {
        let orders = Mutex::new(Orders { pace: FASTEST_PACE, dump: None, stop: false });
        Ok(Self { orders, bell: eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)? })
    }

    pub fn tell(&self, change: &dyn Fn(&mut Orders)) {
        change(&mut lock(&self.orders));
        let _ = rustix::io::write(&self.bell, &1_u64.to_ne_bytes());
    }
}

struct Follower<'a> {
    thread: ThreadDir<'a>,
    map_name: String,
    owners: Vec<u32>,
    /// When the process started, in nanoseconds since 1970.
    started: i64,
    /// Held until the map appears, because a JVM writes it only as it exits.
    tmp: Option<OwnedFd>,
    tmp_found_at: Time,
    map: Option<PerfMap>,
    dump: Option<JitDump>,
}

pub fn run(
    guard: &Guard,
    subject: Subject,
    control: &Control,
    send: &dyn Fn(Vec<JitEntry>),
) -> io::Result<()> {
    let thread = guard.enter(subject)?;
    let (exit, credentials) = (thread.pidfd()?, thread.credentials()?);
    let age = clock::since_boot().saturating_sub(thread.process_start_time()?);
    let mut follower = Follower {
        thread,
        map_name: format!("perf-{}.map", credentials.ns_pid),
        owners: credentials.uids,
        started: clock::to_wall_clock(clock::now()) - age as i64,
        tmp: None,
        tmp_found_at: 0,
        map: None,
        dump: None,
    };
    let (mut last_read, mut serial, mut name_bytes, mut has_exited, mut is_announced) =
        (0, 0, 0, false, false);
    loop {
        let (pace, dump, stop) = {
            let mut orders = lock(&control.orders);
            (orders.pace, orders.dump.take(), orders.stop)
        };
        let began = clock::now();
        let (lines, by) = follower.read(dump, has_exited);
        let entries: Vec<_> = lines
            .into_iter()
            .zip(serial..MAX_ENTRIES)
            .map(|(line, serial)| line.into_entry(serial, last_read, by))
            .collect();
        (last_read, serial) = (began, serial + entries.len() as u32);
        name_bytes += entries.iter().map(|entry| entry.name.as_bytes().len()).sum::<usize>();
        if (follower.map.is_some() || follower.dump.is_some())
            && !std::mem::replace(&mut is_announced, true)
        {
            send(Vec::new());
        }
        entries.chunks(ENTRIES_PER_REPLY).for_each(|chunk| send(chunk.to_vec()));
        if stop || has_exited || serial == MAX_ENTRIES || name_bytes > MAX_NAME_BYTES {
            return Ok(());
        }
        let mut waits =
            [PollFd::new(&exit, PollFlags::IN), PollFd::new(&control.bell, PollFlags::IN)];
        let _ = poll(&mut waits, Duration::from_nanos(pace).try_into().ok().as_ref());
        has_exited = !waits[0].revents().is_empty();
        if !waits[1].revents().is_empty() {
            let _ = rustix::io::read(&control.bell, &mut [0; 8]);
        }
    }
}

impl Follower<'_> {
    /// The new lines, and a time by which they had been written.
    fn read(&mut self, dump: Option<Mapping>, has_exited: bool) -> (Vec<Line>, Time) {
        if let Some(opened) = dump.and_then(|mapping| self.open_dump(&mapping).ok()) {
            // A dump says all that a map does, and when.
            (self.dump, self.map, self.tmp) = (Some(opened), None, None);
        }
        if let Some(dump) = &mut self.dump {
            return (dump.read(), clock::now());
        }
        if self.map.as_ref().is_none_or(PerfMap::is_deleted) {
            self.map = self.open_map().or(self.map.take());
        }
        let Some((lines, modified)) = self.map.as_mut().and_then(|map| map.read(has_exited)) else {
            return (Vec::new(), 0);
        };
        let (now, written) = (
            clock::now(),
            modified.saturating_add(FILE_TIME_LAG).saturating_sub(clock::wall_offset()),
        );
        (lines, now.min(written.max(1) as Time))
    }

    fn open_map(&mut self) -> Option<PerfMap> {
        if clock::now() > self.tmp_found_at + LOOK_FOR_TMP_EVERY {
            let tmp = self.thread.root().and_then(|root| {
                in_root::resolve(root.as_fd(), Path::new("/tmp"), OFlags::DIRECTORY)
            });
            (self.tmp, self.tmp_found_at) = (tmp.ok().or(self.tmp.take()), clock::now());
        }
        let found = in_root::resolve(
            self.tmp.as_ref()?.as_fd(),
            Path::new(&self.map_name),
            OFlags::NOFOLLOW,
        )
        .ok()?;
        let (file, stat) = in_root::open_regular(found).ok()?;
        // An earlier process with this pid may have left its map, and another user may plant one.
        let is_ours = clock::modified(&stat).saturating_add(FILE_TIME_LAG) >= self.started
            && (stat.st_uid == 0 || self.owners.contains(&stat.st_uid));
        is_ours.then(|| {
            self.tmp = None;
            PerfMap::new(file)
        })
    }

    fn open_dump(&self, mapping: &Mapping) -> io::Result<JitDump> {
        let by_path = |_| {
            in_root::resolve(self.thread.root()?.as_fd(), mapping.path.as_path(), OFlags::empty())
        };
        let (file, _) = in_root::open_regular(
            self.thread.mapped_file(mapping.start, mapping.end).or_else(by_path)?,
        )?;
        Ok(JitDump::new(file, self.thread.clock_shift().monotonic))
    }
}
