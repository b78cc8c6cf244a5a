//! Asks the kernel which threads are waiting.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::{Context, Result};
use bytemuck::Zeroable;
use perfns_common::unwind::Cursor;
use perfns_common::wait::WaitingThread;

use super::{Tracker, decode, programs};
use crate::model::{Ids, ListedWait, RawSample, Wait};
use crate::sys::clock::Time;
use crate::sys::{arch, split};

impl Tracker {
    /// Where the scheduler's hook finds the event that interrupts each CPU, and its spare ring.
    pub fn wait_arrays(&self) -> Result<[OwnedFd; 2]> {
        Ok([self.event_array("DOORBELLS")?, self.event_array("SPARE_WAITS")?])
    }

    /// Watches each thread from its next fork or exec, or from the next listing.
    pub fn watch_waits(&mut self) -> Result<()> {
        self.list_from(Time::MAX)
    }

    /// The waits that have lasted at least so long.
    pub fn list_waits(&mut self, length: Time) -> Result<Vec<ListedWait>> {
        self.list_from(length.max(1))?;
        let records = programs::visit_tasks(
            self.wait_iterator.as_ref().context("waits are not being watched")?.as_fd(),
        )?;
        let mut rest = &records[..];
        Ok(std::iter::from_fn(|| read_next(&mut rest)).collect())
    }

    fn list_from(&mut self, listed_wait_ns: Time) -> Result<()> {
        self.change_control(|control| control.listed_wait_ns = listed_wait_ns)
    }
}

fn read_next(bytes: &mut &[u8]) -> Option<ListedWait> {
    let thread: WaitingThread;
    (thread, *bytes) = split(bytes)?;
    let WaitingThread { task, cpu, thread_pointer, stack_start, idle_for, registers } = thread;
    let mut cursor = Cursor::zeroed();
    cursor.sampled_mut().iter_mut().zip(registers).for_each(|(slot, value)| *slot = value);
    cursor.begin(arch::register_layout());
    let ids = Ids::new(task.pid as i32, task.tid as i32);
    let wait = Wait::read(bytes, RawSample { ids, cpu: cpu as u32, ..RawSample::default() })?;
    Some(ListedWait {
        wait,
        identity: decode::identity(&task),
        cursor,
        thread_pointer,
        stack_start,
        idle_for,
    })
}
