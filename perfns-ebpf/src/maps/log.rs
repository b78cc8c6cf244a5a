//! Says, under `-v`, what a hook could not do and why. Thread ids are the initial pid namespace's.
//!
//! The log has a ring and so a lock, which the sample program must not take. It counts its troubles
//! in `CpuState` instead, and the recorder logs those.

use aya_log_ebpf::debug;

use crate::kernel::setting;

#[inline(never)]
pub fn ring_full(kind: u32, tid: u32) {
    if setting!(verbose) != 0 {
        debug!((), "cannot send a record of kind {} on thread {}: the ring is full", kind, tid);
    }
}

#[inline(never)]
pub fn map_full(tid: u32) {
    if setting!(verbose) != 0 {
        debug!((), "cannot track thread {}: the thread map is full", tid);
    }
}

#[inline(never)]
pub fn insert_failed(tid: u32, error: i32) {
    if setting!(verbose) != 0 {
        debug!((), "cannot track thread {} yet: the thread map gave error {}", tid, error);
    }
}

#[inline(never)]
pub fn move_cut_short(tid: u32) {
    if setting!(verbose) != 0 {
        debug!(
            (),
            "cannot follow the cgroup move of all the siblings of thread {}: they are too many",
            tid
        );
    }
}
