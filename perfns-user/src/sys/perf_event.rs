//! The perf system call and its ioctls.

#![expect(unsafe_code, reason = "perf-event-open-sys gives raw bindings")]

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd};

use perf_event_open_sys::{bindings as sys, ioctls};

use super::Pid;

/// Whose activity an event counts.
#[derive(Clone, Copy)]
pub enum EventScope<'a> {
    Thread(Pid),
    Cgroup(BorrowedFd<'a>),
    Everyone,
    Ourselves,
}

pub struct PerfEvent(OwnedFd);

impl PerfEvent {
    /// With no `cpu`, the event follows its thread everywhere.
    pub fn open(attr: &Attr, scope: EventScope<'_>, cpu: Option<u32>) -> io::Result<Self> {
        let (pid, flags) = match scope {
            EventScope::Thread(tid) => (tid.0, 0),
            EventScope::Cgroup(folder) => (folder.as_raw_fd(), sys::PERF_FLAG_PID_CGROUP),
            EventScope::Everyone => (-1, 0),
            // The main thread, since another may end before the event should.
            EventScope::Ourselves => (std::process::id() as i32, 0),
        };
        let (mut attr, cpu) = (*attr, cpu.map_or(-1, |cpu| cpu as i32));
        let flags = (flags | sys::PERF_FLAG_FD_CLOEXEC).into();
        // SAFETY: `attr` is valid for its stated size.
        let fd =
            check(unsafe { perf_event_open_sys::perf_event_open(&mut attr, pid, cpu, -1, flags) })?;
        // SAFETY: the descriptor is new, so nothing else owns it.
        Ok(Self(unsafe { OwnedFd::from_raw_fd(fd) }))
    }

    pub fn set_enabled(&self, enabled: bool) -> io::Result<()> {
        let ioctl = if enabled { ioctls::ENABLE } else { ioctls::DISABLE };
        // SAFETY: the argument is a plain number.
        check(unsafe { ioctl(self.0.as_raw_fd(), 0) }).map(drop)
    }

    /// Sends this event's records to the ring that `owner` has mapped.
    pub fn write_to(&self, owner: &Self) -> io::Result<()> {
        // SAFETY: the argument is a plain number.
        check(unsafe { ioctls::SET_OUTPUT(self.0.as_raw_fd(), owner.0.as_raw_fd()) }).map(drop)
    }

    pub fn run_with_each_sample(&self, program: BorrowedFd<'_>) -> io::Result<()> {
        // SAFETY: the argument is a plain number.
        check(unsafe { ioctls::SET_BPF(self.0.as_raw_fd(), program.as_raw_fd() as u32) }).map(drop)
    }

    /// The id that this event's samples carry, and those of the events inherited from it.
    pub fn id(&self) -> io::Result<u64> {
        let mut id = 0;
        // SAFETY: the kernel writes one u64.
        check(unsafe { ioctls::ID(self.0.as_raw_fd(), &mut id) }).map(|_| id)
    }

    /// The one value besides the count that the event's `read_format` asks for.
    pub fn read_extra(&self) -> Option<u64> {
        let mut words = [0_u64; 2];
        let len = rustix::io::read(&self.0, bytemuck::cast_slice_mut::<_, u8>(&mut words)).ok()?;
        (len == size_of_val(&words)).then_some(words[1])
    }
}

impl AsFd for PerfEvent {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

pub fn attr_bytes(attr: &Attr) -> &[u8] {
    // SAFETY: the structure has no padding, and every `Attr` starts out zeroed.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(attr).cast(), size_of::<Attr>()) }
}

fn check(result: i32) -> io::Result<i32> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

pub type Attr = sys::perf_event_attr;
