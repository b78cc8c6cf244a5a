//! Wakes the recorder for code that it may want to capture before its process has gone.
//!
//! perf could wake it for each of its records, but each wake-up interrupts the workload, and nearly
//! all are about files that the recorder has.

use perfns_common::{Task, kind, mix};

use crate::kernel::{self, Address, at, setting};
use crate::maps::ring::{self, HookRing};
use crate::maps::{self};

/// A process may be gone before its file is opened, so the next few get their chance too.
const WAKE_UPS: u64 = 15;

/// `thread` has mapped `file`, or with a null one anonymous memory, as code.
#[inline(never)]
pub fn announce(thread: &Task, file: Address) {
    if setting!(announces_code) == 0 {
        return;
    }
    let inode = file.follow(at!(file_inode));
    let parts = if file.is_null() {
        [thread.kernel_pid.into(), thread.exec_id, thread.start_time, 0]
    } else {
        let changed = inode.read::<u32>(at!(inode_ctime_nsec)).into();
        [changed, inode.read(at!(inode_number)), thread.view.mnt_ns_id, thread.view.root_inode]
    };
    // The low bits of a slot count the wake-ups.
    let key = parts.iter().fold(inode.0, mix) & !WAKE_UPS;
    let Some(slot) = maps::announced_code(key) else { return };
    let count = if *slot & !WAKE_UPS == key { *slot & WAKE_UPS } else { 0 };
    if count < WAKE_UPS {
        *slot = key | (count + 1);
        wake_recorder();
    }
}

#[inline(always)]
pub fn wake_recorder() {
    HookRing::wake_with(&ring::header(kind::NEW_CODE, kernel::now()));
}
