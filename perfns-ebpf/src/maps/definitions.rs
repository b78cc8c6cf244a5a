//! The maps. The recorder opens them by these names.
//!
//! The sample program can run in an NMI, on top of any other program. So it only looks up and
//! stores in place, which takes no lock, and it has a ring of its own. A test of the object's
//! instructions keeps it so.
#![expect(unsafe_code, reason = "map lookups return raw pointers")]

use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{
    Array, HashMap, LruHashMap, PerCpuArray, PerfEventByteArray, ProgramArray, RingBuf,
};
use perfns_common::memory::{Followed, MemorySampler};
use perfns_common::runtime::{CodeRecord, Description, FramesRecord, PointersRecord, WalkerId};
use perfns_common::unwind::store::{Block, Bucket, INDEX_BUCKETS, POOL_BLOCKS};
use perfns_common::{
    Control, CpuState, SENT_CODE_SLOTS, SENT_SLOTS, Task, Tracked, mix, sent_code_slot, sent_slot,
};

use super::scratch::{
    AllocatorCall, Batch, Handover, ListedWait, REGION_SLOTS, Region, Resumption, Scan, Scratch,
    Unwinding,
};
use crate::kernel::maple::Cursor;
use crate::kernel::{self, Address};

const GENERATION_SLOTS: u32 = 1 << 13;

/// The live, selected threads, by their id in the initial pid namespace.
#[map]
pub static THREADS: HashMap<u32, Tracked> = HashMap::with_max_entries(131_072, BPF_F_NO_PREALLOC);

/// The pids, tids or cgroup ids that the scope starts from.
#[map]
pub static SELECTED: HashMap<u64, u8> = HashMap::with_max_entries(32_768, BPF_F_NO_PREALLOC);

/// The sampled pages and blocks that have not been freed.
#[map]
pub static FOLLOWED: HashMap<u64, Followed> = HashMap::with_max_entries(1, BPF_F_NO_PREALLOC);

#[map]
pub static FOLLOWED_BY_BITS: Array<u32> = Array::with_max_entries(1, 0);

#[map]
static PAGE_SAMPLERS: PerCpuArray<MemorySampler> = PerCpuArray::with_max_entries(1, 0);

#[map]
static BLOCK_SAMPLERS: PerCpuArray<MemorySampler> = PerCpuArray::with_max_entries(1, 0);

/// Each thread's last call of an allocator, if the next probe needs to know of it.
#[map]
pub static ALLOCATOR_CALLS: LruHashMap<u32, AllocatorCall> = LruHashMap::with_max_entries(1, 0);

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

/// The runtimes' functions whose text has been sent.
#[map]
static SENT_CODE: Array<u64> = Array::with_max_entries(SENT_CODE_SLOTS, 0);

/// The runtimes that the recorder has described, by their files' keys. Only it writes here.
#[map]
static DESCRIPTIONS: HashMap<u64, Description> = HashMap::with_max_entries(8192, BPF_F_NO_PREALLOC);

/// The walkers' programs by their numbers, and then the sample program.
#[map]
pub static SAMPLE_PROGRAMS: ProgramArray =
    ProgramArray::with_max_entries(WalkerId::COUNT as u32 + 1, 0);

/// The same for waits, whose programs are of another type.
#[map]
pub static WAIT_PROGRAMS: ProgramArray =
    ProgramArray::with_max_entries(WalkerId::COUNT as u32 + 1, 0);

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

/// Each CPU's perf event for the samples that the sample program writes itself.
#[map]
pub static STACKS: PerfEventByteArray = PerfEventByteArray::new(0);

/// For the waits that `STACKS` has no room for, so that their time is still counted.
#[map]
pub static SPARE_WAITS: PerfEventByteArray = PerfEventByteArray::new(0);

/// A write to its event here has a CPU interrupt itself as soon as it can. Nobody reads them.
#[map]
pub static DOORBELLS: PerfEventByteArray = PerfEventByteArray::new(0);

// The unwind rules. `perfns_common::unwind::store` has their layout.
#[map]
static RULE_INDEX: Array<Bucket> = Array::with_max_entries(INDEX_BUCKETS, 0);

#[map]
static RULE_POOL: Array<Block> = Array::with_max_entries(POOL_BLOCKS, 0);

/// The position in the pool before which cells may have been written over.
#[map]
static OLDEST_RULE: Array<u64> = Array::with_max_entries(1, 0);

/// The mappings that recent stacks went through, by a hash of the address space and the address.
#[map]
static REGIONS: PerCpuArray<[Region; REGION_SLOTS]> = PerCpuArray::with_max_entries(1, 0);

// Working memory. The kernel does not let one program interrupt itself.
#[map]
static SCANS: PerCpuArray<Scan> = PerCpuArray::with_max_entries(1, 0);

#[map]
static RESUMPTIONS: PerCpuArray<Resumption> = PerCpuArray::with_max_entries(1, 0);

/// Only the recorder's one thread runs the iterator.
#[map]
static LISTED_WAIT: Array<ListedWait> = Array::with_max_entries(1, 0);

#[map]
static SAMPLE_SCRATCH: PerCpuArray<Scratch> = PerCpuArray::with_max_entries(1, 0);

#[map]
static STORE_CURSORS: PerCpuArray<Cursor> = PerCpuArray::with_max_entries(1, 0);

#[map]
static UNWINDINGS: PerCpuArray<Unwinding> = PerCpuArray::with_max_entries(1, 0);

#[map]
static STACK_POINTERS: PerCpuArray<PointersRecord> = PerCpuArray::with_max_entries(1, 0);

#[map]
static RUNTIME_FRAMES: PerCpuArray<FramesRecord> = PerCpuArray::with_max_entries(1, 0);

#[map]
static RUNTIME_CODE: PerCpuArray<CodeRecord> = PerCpuArray::with_max_entries(1, 0);

#[map]
static COMPILED_CODE: PerCpuArray<CodeRecord> = PerCpuArray::with_max_entries(1, 0);

#[map]
static HANDOVERS: PerCpuArray<Handover> = PerCpuArray::with_max_entries(1, 0);

#[map]
static BATCHES: PerCpuArray<Batch> = PerCpuArray::with_max_entries(1, 0);

#[inline(always)]
pub fn value<T>(pointer: Option<*mut T>) -> Option<&'static mut T> {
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
pub fn sent_code(key: u64) -> Option<&'static mut u64> {
    value(SENT_CODE.get_ptr_mut(sent_code_slot(key)))
}

#[inline(always)]
pub fn description(key: u64) -> Option<&'static mut Description> {
    value(DESCRIPTIONS.get_ptr_mut(key))
}

#[inline(always)]
pub fn announced_code(key: u64) -> Option<&'static mut u64> {
    value(ANNOUNCED_CODE.get_ptr_mut(sent_slot(key)))
}

#[inline(always)]
pub fn generation(mm: Address) -> Option<&'static mut u64> {
    value(GENERATIONS.get_ptr_mut((mix(0, &mm.0) >> 32) as u32 % GENERATION_SLOTS))
}

#[inline(always)]
pub fn rule_bucket(index: u32) -> Option<&'static mut Bucket> {
    value(RULE_INDEX.get_ptr_mut(index))
}

#[inline(always)]
pub fn rule_block(index: u32) -> Option<&'static mut Block> {
    value(RULE_POOL.get_ptr_mut(index))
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
    resumption: Resumption = RESUMPTIONS,
    page_sampler: MemorySampler = PAGE_SAMPLERS,
    block_sampler: MemorySampler = BLOCK_SAMPLERS,
    listed_wait: ListedWait = LISTED_WAIT,
    sample_scratch: Scratch = SAMPLE_SCRATCH,
    store_cursor: Cursor = STORE_CURSORS,
    oldest_rule: u64 = OLDEST_RULE,
    regions: [Region; REGION_SLOTS] = REGIONS,
    unwinding: Unwinding = UNWINDINGS,
    stack_pointers: PointersRecord = STACK_POINTERS,
    runtime_frames: FramesRecord = RUNTIME_FRAMES,
    runtime_code: CodeRecord = RUNTIME_CODE,
    compiled_code: CodeRecord = COMPILED_CODE,
    handover: Handover = HANDOVERS,
    batch: Batch = BATCHES,
}
