//! Reports all executable file mappings of a sampled process, whenever they have changed.
//!
//! `bpf_find_vma` answers for one address in each interrupt, which would leave callers out. So this
//! walks the process's maple tree itself, without its lock. A racing change can derail the walk,
//! but not mislead it: every entry is checked to be a mapping of this process at this place.

use perfns_common::{ABSENT, MappingRecord, Scan, Task, kind};

use crate::kernel::{self, Address, Walk, at, setting};
use crate::maps::{self, SCANS};
use crate::task::KernelTask;
use crate::{files, ring};

const VM_EXEC: u64 = 0x4;
const WRITE_LOCKED: u64 = 0x1;
const NODE_ALIGNMENT: u64 = 256;
/// Bounds the time in the interrupt. The recorder fetches what lies beyond through /proc.
const MAX_STEPS: u32 = 16_384;
/// Processes with more mappings than this are rescanned at a limited rate: a JIT changes its
/// executable size all the time.
const SMALL_PROCESS: u64 = 128;
const PAUSE_NS_PER_MAPPING: u64 = 50_000;

/// The walk's position. It is in a map because the verifier would trace every value on the stack.
#[repr(C)]
pub struct Cursor {
    mm: Address,
    mnt_ns_id: u64,
    /// The tagged pointer to the current node, or 0 to start again from the root.
    node: u64,
    /// The highest address that the node covers.
    node_last: u64,
    slot: u32,
    incomplete: u32,
    /// The lowest address that has not been visited.
    next: u64,
    record: MappingRecord,
}

/// Scans the mappings of `task`, whose entry in the map is `thread`, if they may have changed.
/// Returns false if some are still to be reported.
#[inline(never)]
pub fn refresh(task: KernelTask, thread: &Task, time: u64) -> bool {
    let mm = task.0.follow(at!(task_mm));
    let mut scan = Scan {
        start_time: task.leader().0.read(at!(task_start)),
        exec_id: task.0.read(at!(task_exec_id)),
        exec_pages: mm.read(at!(mm_exec_pages)),
        not_before: 0,
    };
    let is_current = maps::scan(thread.kernel_pid).is_some_and(|last| {
        last.start_time == scan.start_time
            && last.exec_id == scan.exec_id
            && (last.exec_pages == scan.exec_pages || time < last.not_before)
    });
    if is_current || mm.is_null() || task.is_kernel_thread() {
        return true;
    }
    let Some(cursor) = maps::cursor() else { return false };
    cursor.mm = mm;
    cursor.mnt_ns_id = thread.view.mnt_ns_id;
    cursor.node = 0;
    cursor.next = 0;
    cursor.incomplete = is_changing(mm).into();
    cursor.record.header = ring::header(kind::MAPPING, time);
    cursor.record.pid = thread.pid;
    cursor.record.tid = thread.tid;
    kernel::run(&mut Tree(cursor), MAX_STEPS);

    if cursor.incomplete != 0 || is_changing(mm) {
        scan.exec_pages = u64::MAX;
    }
    let count = u64::from(mm.read::<u32>(at!(mm_map_count)));
    if count > SMALL_PROCESS {
        scan.not_before = time + count * PAUSE_NS_PER_MAPPING;
    }
    let _ = SCANS.insert(thread.kernel_pid, &scan, 0);
    scan.exec_pages != u64::MAX
}

#[inline(always)]
fn is_changing(mm: Address) -> bool {
    at!(mm_lock_count) != ABSENT && mm.read::<u64>(at!(mm_lock_count)) & WRITE_LOCKED != 0
}

struct Tree<'a>(&'a mut Cursor);

impl Walk for Tree<'_> {
    /// Looks at one slot. Going back to the root after each leaf spares a stack of parents.
    #[inline(always)]
    fn step(&mut self) -> bool {
        let cursor = &mut *self.0;
        if cursor.node == 0 {
            cursor.enter(cursor.mm.read(at!(mm_tree_root)), u64::MAX);
            return cursor.node != 0;
        }
        let node = Address(cursor.node & !(NODE_ALIGNMENT - 1));
        let node_type = (cursor.node >> 3) as u32 & 0xf;
        let slots =
            if node_type == at!(maple_gapped) { at!(maple_gapped_slots) } else { at!(maple_slots) };

        // A pivot is the last address of its slot. The node's final slot has none.
        let slot_offset = cursor.slot.wrapping_mul(8);
        let pivot_offset = at!(maple_pivots).wrapping_add(slot_offset);
        let pivot = if pivot_offset < slots { node.read(pivot_offset) } else { 0 };
        let last = if pivot == 0 && cursor.slot > 0 { cursor.node_last } else { pivot };
        cursor.slot += 1;
        if last < cursor.next {
            return true;
        }
        let entry = node.plus(slots).follow(slot_offset);
        if node_type != at!(maple_leaf) {
            cursor.enter(entry.0, last);
            return true;
        }
        if !entry.is_null() {
            cursor.visit(entry, last);
        }
        if last >= cursor.node_last {
            cursor.node = 0;
        }
        cursor.next = last.wrapping_add(1);
        cursor.next != 0
    }
}

impl Cursor {
    #[inline(always)]
    fn enter(&mut self, node: u64, last: u64) {
        (self.node, self.node_last, self.slot) = (node, last, 0);
    }

    #[inline(always)]
    fn visit(&mut self, vma: Address, last: u64) {
        if vma.read::<u64>(at!(vma_flags)) & VM_EXEC == 0 {
            return;
        }
        let file = vma.follow(at!(vma_file));
        if file.is_null() {
            return;
        }
        let record = &mut self.record;
        record.start = vma.read(at!(vma_start));
        record.end = vma.read(at!(vma_end));
        record.file_offset = vma.read::<u64>(at!(vma_page_offset)) << (setting!(page_shift) & 63);
        let is_intact = vma.follow(at!(vma_mm)) == self.mm && record.end == last.wrapping_add(1);
        if !is_intact || !files::report(record, file, self.mnt_ns_id) {
            self.incomplete = 1;
        }
    }
}
