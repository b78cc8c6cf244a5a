//! Sends records to the recorder, and counts those that do not fit.

#![expect(unsafe_code, reason = "reserved ring space is uninitialised")]

use aya_ebpf::bindings::{
    BPF_RB_AVAIL_DATA, BPF_RB_FORCE_WAKEUP, BPF_RB_NO_WAKEUP, BPF_RB_RING_SIZE,
};
use bytemuck::Pod;
use perfns_common::{Header, ReversedPath};

use crate::kernel::{self, setting};
use crate::maps::{self, RECORDS};

#[derive(Clone, Copy, PartialEq)]
pub enum Urgency {
    /// The recorder must act while the task still exists.
    Now,
    /// The recorder's next regular read will do, which spares the workload an interrupt.
    Later,
}

#[repr(C)]
struct WithPath<R> {
    record: R,
    path: ReversedPath,
}

#[inline(always)]
pub fn header(kind: u32, time: u64) -> Header {
    Header { kind, cpu: kernel::cpu(), time }
}

/// Returns whether the record was sent.
#[inline(always)]
pub fn send<R: Pod>(record: &R) -> bool {
    let sent = RECORDS.output::<R>(record, wakeup(Urgency::Later)).is_ok();
    if !sent {
        count_full_ring();
    }
    sent
}

/// Sends `record` followed by the path that `fill` writes, and returns whether it was sent.
#[inline(always)]
pub fn send_with_path<R: Pod>(
    record: &R,
    urgency: Urgency,
    fill: impl FnOnce(&mut ReversedPath),
) -> bool {
    let Some(mut entry) = RECORDS.reserve::<WithPath<R>>(0) else {
        count_full_ring();
        return false;
    };
    // SAFETY: the ring's memory starts zeroed and only ever holds plain integers.
    let slot = unsafe { entry.assume_init_mut() };
    slot.record = *record;
    slot.path.len = 0;
    slot.path.complete = 0;
    fill(&mut slot.path);
    entry.submit(wakeup(urgency));
    true
}

#[inline(always)]
fn wakeup(urgency: Urgency) -> u64 {
    if setting!(wake_always) != 0 {
        // With no flag, the kernel wakes the reader unless it is still reading.
        return 0;
    }
    let filling =
        || RECORDS.query(BPF_RB_AVAIL_DATA.into()) > RECORDS.query(BPF_RB_RING_SIZE.into()) / 4;
    if urgency == Urgency::Now || filling() { BPF_RB_FORCE_WAKEUP } else { BPF_RB_NO_WAKEUP }.into()
}

#[inline(never)]
fn count_full_ring() {
    if let Some(state) = maps::cpu_state() {
        state.ring_full += 1;
    }
}
