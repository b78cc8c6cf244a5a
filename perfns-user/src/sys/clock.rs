//! The kernel's clocks. Those of userspace are shifted if the recorder is in a time namespace.

use std::sync::LazyLock;

use rustix::fs::Stat;
use rustix::time::{ClockId, Timespec, clock_gettime};

use super::procfs;

/// How far this process's time namespace is ahead of the kernel's clocks.
pub static OWN_SHIFT: LazyLock<Shift> =
    LazyLock::new(|| Shift::parse(&procfs::read_text("self/timens_offsets").unwrap_or_default()));

#[derive(Clone, Copy, Default)]
pub struct Shift {
    pub monotonic: i64,
    pub boottime: i64,
}

impl Shift {
    /// Reads the text of a `timens_offsets` file.
    pub fn parse(offsets: &str) -> Self {
        let offset = |clock: &str| {
            let mut numbers =
                offsets.lines().find_map(|line| line.strip_prefix(clock))?.split_whitespace();
            let (tv_sec, tv_nsec) = (numbers.next()?.parse().ok()?, numbers.next()?.parse().ok()?);
            Some(nanoseconds(Timespec { tv_sec, tv_nsec }))
        };
        Self {
            monotonic: offset("monotonic").unwrap_or(0),
            boottime: offset("boottime").unwrap_or(0),
        }
    }
}

pub fn nanoseconds(time: Timespec) -> i64 {
    time.tv_sec.wrapping_mul(SECOND as i64).wrapping_add(time.tv_nsec)
}

/// What the calling thread has used.
pub fn thread_cpu_time() -> Time {
    nanoseconds(clock_gettime(ClockId::ThreadCPUTime)) as Time
}

/// The clock of samples and tracker records.
pub fn now() -> Time {
    let time = (nanoseconds(clock_gettime(ClockId::Monotonic)) - OWN_SHIFT.monotonic) as Time;
    #[cfg(test)]
    let time = time + SKIPPED.get();
    time
}

#[cfg(test)]
thread_local! {
    static SKIPPED: std::cell::Cell<Time> = const { std::cell::Cell::new(0) };
}

/// Moves this thread's [`now`] ahead, so that a test reaches a timeout without waiting for it.
#[cfg(test)]
pub fn skip(time: Time) {
    SKIPPED.set(SKIPPED.get() + time);
}

/// The clock of threads' start times.
pub fn since_boot() -> u64 {
    (nanoseconds(clock_gettime(ClockId::Boottime)) - OWN_SHIFT.boottime) as u64
}

/// What to add to [`now`] to get nanoseconds since 1970.
pub fn wall_offset() -> i64 {
    nanoseconds(clock_gettime(ClockId::Realtime)) - now() as i64
}

/// A recent `time` on the clock of start times.
pub fn to_boot_clock(time: Time) -> u64 {
    (time + since_boot()).saturating_sub(now())
}

/// The reverse. It is too early by any time that the machine has slept since.
pub fn from_boot_clock(time: u64) -> Time {
    (time + now()).saturating_sub(since_boot())
}

/// A recent `time` in nanoseconds since 1970.
pub fn to_wall_clock(time: Time) -> i64 {
    (time as i64).wrapping_add(wall_offset())
}

/// A file's times lag the clock, mostly by less than one tick of the kernel's slowest timer.
pub const FILE_TIME_LAG: i64 = 10_000_000;
/// They advance in whole ticks, and only at a tick, which can be late.
pub const MAX_FILE_TIME_LAG: i64 = 3 * FILE_TIME_LAG;

/// When a file's content last changed, in nanoseconds since 1970.
pub fn modified(stat: &Stat) -> i64 {
    nanoseconds(Timespec { tv_sec: stat.st_mtime, tv_nsec: stat.st_mtime_nsec as _ })
}

/// When anything about a file last changed. Unlike the other times, this cannot be set.
pub fn changed(stat: &Stat) -> i64 {
    nanoseconds(Timespec { tv_sec: stat.st_ctime, tv_nsec: stat.st_ctime_nsec as _ })
}

/// Nanoseconds on the kernel's CLOCK_MONOTONIC, outside any time namespace.
pub type Time = u64;

pub const MILLISECOND: Time = 1_000_000;

pub const SECOND: Time = 1000 * MILLISECOND;
