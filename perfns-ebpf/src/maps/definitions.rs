//! The maps. The recorder opens them by these names.
//!
//! The sample program can run in an NMI, on top of any other program. So it only looks up and
//! stores in place, which takes no lock, and it has a ring of its own. A test of the object's
//! instructions keeps it so.
#![expect(unsafe_code, reason = "map lookups return raw pointers")]

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};
use perfns_common::{Control, CpuState, SENT_SLOTS, Task, Tracked, mix, sent_slot};

use super::scratch::{Scan, Scratch};
use crate::kernel::maple::Cursor;
use crate::kernel::{self, Address};

const GENERATION_SLOTS: u32 = 1 << 13;

/// The live, selected threads, by their id in the initial pid namespace.
#[map]
pub static THREADS: HashMap<u32, Tracked> = HashMap::with_max_entries(131_072, BPF_F_NO_PREALLOC);

/// The pids, tids or cgroup ids that the scope starts from.
#[map]
pub static SELECTED: HashMap<u64, u8> = HashMap::with_max_entries(32_768, BPF_F_NO_PREALLOC);

/// What the hooks and the iterator report.
#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(2 << 20, 0);

/// What the sample program reports.
#[map]
pub static SAMPLE_RECORDS: RingBuf = RingBuf::with_byte_size(1 << 20, 0);

/// The files whose path has been sent.
#[map]
static SENT_FILES: Array<u64> = Array::with_max_entries(SENT_SLOTS, 0);

/// The cgroups whose path has been sent.
#[map]
static SENT_CGROUPS: Array<u64> = Array::with_max_entries(SENT_SLOTS, 0);

/// The files, and the processes' anonymous code, that the recorder has been woken for.
#[map]
static ANNOUNCED_CODE: Array<u64> = Array::with_max_entries(SENT_SLOTS, 0);

/// When code was last mapped or moved, by a hash of the address space. Two that share a slot only
/// cause each other a needless scan.
#[map]
static GENERATIONS: Array<u64> = Array::with_max_entries(GENERATION_SLOTS, 0);

#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, 0);

/// When the first of the hooks' records was lost since the recorder last cleared this, or 0.
#[map]
static FIRST_LOSS: Array<u64> = Array::with_max_entries(1, 0);

#[map]
static CPUS: PerCpuArray<CpuState> = PerCpuArray::with_max_entries(1, 0);

// Working memory. The kernel does not let one program interrupt itself.
#[map]
static SCANS: PerCpuArray<Scan> = PerCpuArray::with_max_entries(1, 0);

#[map]
static SAMPLE_SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

#[map]
static STORE_CURSORS: PerCpuArray<Cursor> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
fn value<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
    // SAFETY: a map value stays allocated until the program returns. Another CPU may write it
    // meanwhile, which can tear a value but not invalidate it: all of them are plain integers.
    pointer.map(|pointer| unsafe { &mut *pointer })
}

#[inline(always)]
pub fn tracked(kernel_tid: u32) -> Option<&'static mut Tracked> {
    value(THREADS.get_ptr_mut(kernel_tid))
}

#[inline(always)]
pub fn thread(kernel_tid: u32) -> Option<&'static mut Task> {
    tracked(kernel_tid).map(|tracked| &mut tracked.task)
}

/// The entry whose `memory` the current task uses.
#[inline(always)]
pub fn current_process() -> Option<&'static mut Tracked> {
    let (pid, tid) = kernel::current_ids();
    tracked(pid).or_else(|| tracked(tid))
}

#[inline(always)]
pub fn sent_file(key: u64) -> Option<&'static mut u64> {
    value(SENT_FILES.get_ptr_mut(sent_slot(key)))
}

#[inline(always)]
pub fn sent_cgroup(id: u64) -> Option<&'static mut u64> {
    value(SENT_CGROUPS.get_ptr_mut(sent_slot(id)))
}

#[inline(always)]
pub fn announced_code(key: u64) -> Option<&'static mut u64> {
    value(ANNOUNCED_CODE.get_ptr_mut(sent_slot(key)))
}

#[inline(always)]
pub fn generation(mm: Address) -> Option<&'static mut u64> {
    value(GENERATIONS.get_ptr_mut((mix(0, &mm.0) >> 32) as u32 % GENERATION_SLOTS))
}

macro_rules! only_entries {
    ($($name:ident: $value:ty = $map:ident,)*) => {$(
        #[inline(always)]
        pub fn $name() -> Option<&'static mut $value> {
            value($map.get_ptr_mut(0))
        }
    )*};
}

only_entries! {
    control: Control = CONTROL,
    first_loss: u64 = FIRST_LOSS,
    cpu_state: CpuState = CPUS,
    scan: Scan = SCANS,
    sample_scratch: Scratch = SAMPLE_SCRATCH,
    store_cursor: Cursor = STORE_CURSORS,
}
