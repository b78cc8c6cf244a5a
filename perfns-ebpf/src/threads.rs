//! Keeps the thread map current, and reports each change to it.

use bytemuck::Zeroable;
use perfns_common::{ThreadRecord, View, kind};

use crate::kernel::{Address, at};
use crate::maps::{self, THREADS};
use crate::ring::{self, Urgency};
use crate::task::{KernelTask, mount_id};
use crate::{cgroups, paths};

/// Reports the thread if it differs from its entry in the map, or has none.
#[inline(always)]
pub fn refresh(task: KernelTask, cause: u32, time: u64) {
    if has_changed(task) {
        report(task, cause, time, 0, Address::NULL);
    }
}

#[inline(never)]
pub fn has_changed(task: KernelTask) -> bool {
    let Some(stored) = maps::thread(task.kernel_tid()) else { return true };
    let mut view = View::zeroed();
    task.read_view(&mut view);
    let words = bytemuck::cast_ref::<View, [u64; size_of::<View>() / 8]>;
    let difference =
        words(&view).iter().zip(words(&stored.view)).fold(0, |bits, (a, b)| bits | (a ^ b));
    difference != 0
        || stored.reported == 0
        || stored.start_time != task.0.read::<u64>(at!(task_start))
}

/// Whether the thread's root has changed within its mount namespace. Any other change is the
/// thread's own doing, and is left to its own hook, which knows the cause and sees it finished.
/// It takes two looks in a row, because one may fall between the thread's own call and that hook.
#[inline(always)]
pub fn was_moved(task: KernelTask) -> bool {
    let Some(stored) = maps::thread(task.kernel_tid()) else { return false };
    let (dentry, mount) = task.root();
    let root = (mount_id(mount), dentry.follow(at!(dentry_inode)).read(at!(inode_number)));
    let namespace = mount.follow(at!(mount_namespace));
    let seems_moved = root != (stored.view.root_mount, stored.view.root_inode)
        && namespace.read::<u64>(at!(mnt_ns_id)) == stored.view.mnt_ns_id;
    core::mem::replace(&mut stored.seemed_moved, seems_moved.into()) != 0 && seems_moved
}

/// Stores and sends the thread's state. `time` must be taken first: if another CPU changes the
/// thread meanwhile, the stale record then sorts before the fresh one.
#[inline(never)]
pub fn report(task: KernelTask, cause: u32, time: u64, other_tid: u32, new_name: Address) {
    let mut record = ThreadRecord::zeroed();
    task.read_identity(&mut record.task);
    if record.task.tid == 0 {
        return;
    }
    task.read_view(&mut record.task.view);
    if !new_name.is_null() {
        record.task.comm = new_name.read(0);
    }
    record.header = ring::header(cause, time);
    record.other_tid = other_tid.into();

    let kernel_tid = record.task.kernel_tid;
    if cause == kind::EXIT || cause == kind::LEFT {
        let _ = THREADS.remove(kernel_tid);
        // The cgroup that a thread left for is not selected, so its path is not ours to send.
        send(task, &record, cause == kind::EXIT);
        return;
    }
    // The recorder may ask the map about the thread as soon as the record is out.
    record.task.reported = 1;
    if THREADS.insert(kernel_tid, &record.task, 0).is_err() {
        count_full_map();
    }
    if task.is_exiting() {
        // Its exit hook may have run already, and then nothing else would remove it.
        let _ = THREADS.remove(kernel_tid);
    } else if !send(task, &record, true)
        && let Some(stored) = maps::thread(kernel_tid)
    {
        stored.reported = 0;
    }
}

#[inline(always)]
fn send(task: KernelTask, record: &ThreadRecord, with_cgroups: bool) -> bool {
    if with_cgroups {
        let (unified, legacy) = cgroups::of(task);
        unified.introduce(record.task.view.cgroup, record.header.time);
        legacy.introduce(record.task.view.legacy_cgroup, record.header.time);
    }
    let sent = if task.may_be_chrooted() {
        let (dentry, mount) = task.root();
        ring::send_with_path(record, Urgency::Later, |path| paths::of_dentry(path, dentry, mount))
    } else {
        ring::send(record)
    };
    if !sent
        && let Some(control) = maps::control()
        && control.first_loss == 0
    {
        control.first_loss = record.header.time;
    }
    sent
}

#[inline(always)]
fn count_full_map() {
    if let Some(state) = maps::cpu_state() {
        state.map_full += 1;
    }
}
