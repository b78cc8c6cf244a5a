//! The maps. The recorder opens them by these names.

#![expect(unsafe_code, reason = "map lookups return raw pointers")]

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, LruHashMap, PerCpuArray, RingBuf};
use perfns_common::{Control, CpuState, FileVersion, Scan, Task};

use crate::mappings::Cursor;

/// The live, selected threads, by their id in the initial pid namespace.
#[map]
pub static THREADS: HashMap<u32, Task> = HashMap::with_max_entries(131_072, BPF_F_NO_PREALLOC);

/// The pids, tids or cgroup ids that the scope starts from.
#[map]
pub static SELECTED: HashMap<u64, u8> = HashMap::with_max_entries(32_768, BPF_F_NO_PREALLOC);

/// By the process's id in the initial pid namespace.
#[map]
pub static SCANS: LruHashMap<u32, Scan> = LruHashMap::with_max_entries(4096, 0);

/// The files whose path has been sent.
#[map]
pub static SENT_FILES: LruHashMap<FileVersion, u8> = LruHashMap::with_max_entries(4096, 0);

/// The cgroups whose path has been sent.
#[map]
pub static SENT_CGROUPS: LruHashMap<u64, u8> = LruHashMap::with_max_entries(4096, 0);

#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(2 << 20, 0);

#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, 0);

#[map]
static CPUS: PerCpuArray<CpuState> = PerCpuArray::with_max_entries(1, 0);

#[map]
static CURSORS: PerCpuArray<Cursor> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn value<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: a map value stays allocated until the program returns. Another CPU may write it
    // meanwhile, which can tear a value but not invalidate it: all of them are plain integers.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn thread(kernel_tid: u32) -> Option<&'static mut Task> {
    value(THREADS.get_ptr_mut(kernel_tid))
}

#[inline(always)]
pub fn scan(kernel_pid: u32) -> Option<&'static mut Scan> {
    value(SCANS.get_ptr_mut(kernel_pid))
}

#[inline(always)]
pub fn control() -> Option<&'static mut Control> {
    value(CONTROL.get_ptr_mut(0))
}

#[inline(always)]
pub fn cpu_state() -> Option<&'static mut CpuState> {
    value(CPUS.get_ptr_mut(0))
}

#[inline(always)]
pub fn cursor() -> Option<&'static mut Cursor> {
    value(CURSORS.get_ptr_mut(0))
}
