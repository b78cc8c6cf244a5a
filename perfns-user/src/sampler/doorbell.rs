//! An event that the scheduler's hook writes to only to have its CPU interrupt itself.
//!
//! perf announces each record that way. The ring is mapped read-only, so it never fills up.

use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use anyhow::{Context, Result};
use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings as sys;
use rustix::param::page_size;

use super::config;
use crate::model::Counter;
use crate::sys::{EventScope, PerfEvent, bpf};

pub struct Doorbell {
    _ring: MmapRaw,
    _event: PerfEvent,
}

impl Doorbell {
    /// Puts it in the hook's array.
    pub fn open(array: BorrowedFd<'_>, cpu: u32) -> Result<Self> {
        let mut attr = Counter::off_cpu(1).attr();
        (attr.sample_type, attr.wakeup_events) = (sys::PERF_SAMPLE_RAW.into(), 1);
        let opened = PerfEvent::open(&attr, EventScope::Everyone, Some(cpu));
        let event = config::explain(opened, Counter::OFF_CPU)?;
        let ring = MmapOptions::new()
            .len(2 * page_size())
            .map_raw_read_only(event.as_fd().as_raw_fd())
            .context("cannot map a ring: raise kernel.perf_event_mlock_kb or `ulimit -l`")?;
        bpf::set_event(array, cpu, event.as_fd())?;
        Ok(Self { _ring: ring, _event: event })
    }
}
