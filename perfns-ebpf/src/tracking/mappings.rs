//! Reports all executable mappings of a sampled process, whenever they have changed.
//!
//! One sample takes a bounded number of steps, and the next goes on from there. Every entry is
//! checked to be a mapping of this process at this place.

use perfns_common::runtime::Placement;
use perfns_common::{ABSENT, MappingRecord, Memory, Task, kind, mix};

use super::task::KernelTask;
use super::{files, walk_budget};
use crate::kernel::{self, Address, at, setting, verified_once, vma};
use crate::maps::ring::{self, Ring, SampleRing};
use crate::maps::scratch::Scan;
use crate::maps::{self};

const WRITE_LOCKED: u64 = 0x1;
/// Enough for about 500 mappings, and for the 50 of a small program where the kernel times us.
const STEPS: u32 = 1024;
const TIMED_STEPS: u32 = 128;
/// Processes with more mappings than this are rescanned at a limited rate: a JIT changes its
/// code's layout all the time.
const SMALL_PROCESS: u64 = 128;
const PAUSE_NS_PER_MAPPING: u64 = 50_000;

/// Reports mappings of the current task, whose state is `thread`, if they may have changed.
/// Returns false if some are still to be reported.
#[inline(never)]
pub fn refresh(task: KernelTask, thread: &Task, time: u64) -> bool {
    let mm = task.0.follow(at!(task_mm));
    if mm.is_null() || task.is_kernel_thread() {
        return true;
    }
    let (Some(process), Some(scan)) = (maps::current_process(), maps::scan()) else { return false };
    let (memory, version) = (&mut process.memory, version(mm));
    if memory.scanned == version {
        return true;
    }
    walk_budget::spend(|| {
        scan.mnt_ns_id = thread.view.mnt_ns_id;
        scan.record.range.header = ring::header(kind::MAPPING, time);
        (scan.record.range.pid, scan.record.range.tid) = (thread.pid, thread.tid);
        if time >= memory.scan_not_before {
            scan.go_on(mm, memory, version);
        }
        if memory.scanned != version {
            scan.report_leaf(mm, memory, version);
        }
    });
    memory.scanned == version
}

/// Changes whenever the code in an address space may have. It is never 0.
#[inline(always)]
pub fn version(mm: Address) -> u64 {
    version_with(mm, mm.read(at!(mm_exec_pages)))
}

#[inline(always)]
pub fn version_with(mm: Address, code_pages: u64) -> u64 {
    let parts = [
        code_pages,
        maps::generation(mm).map_or(0, |generation| *generation),
        maps::control().map_or(0, |control| control.scan_round),
    ];
    parts.iter().fold(mm.0, mix) | 1
}

#[inline(always)]
pub fn is_changing(mm: Address) -> bool {
    /// What a real-time kernel's count of readers is while a writer has the lock.
    const WRITER_BIAS: u32 = 1 << 30;
    match at!(mm_lock_count) {
        ABSENT => mm.read::<u32>(at!(mm_lock_readers)) == WRITER_BIAS,
        count => mm.read::<u64>(count) & WRITE_LOCKED != 0,
    }
}

impl Scan {
    #[inline(always)]
    fn go_on(&mut self, mm: Address, memory: &mut Memory, version: u64) {
        // Threads on other CPUs may do the same. At worst, a part is reported twice.
        let from = memory.scan_next;
        let began_at = if from == 0 { version } else { memory.scanning };
        let was_changing = is_changing(mm);
        (self.before, self.until) = (Address::NULL, u64::MAX);
        self.walk(mm, from, memory);
        let is_whole = self.has_skipped == 0 && !was_changing && !is_changing(mm);
        (memory.scanning, memory.scan_next) =
            (if is_whole { began_at } else { 0 }, self.cursor.next);
        if self.has_ended != 0 {
            memory.scanned = memory.scanning;
            let count = u64::from(mm.read::<u32>(at!(mm_map_count)));
            if count > SMALL_PROCESS {
                memory.scan_not_before =
                    self.record.range.header.time + count * PAUSE_NS_PER_MAPPING;
            }
        }
    }

    /// The mapping that was sampled does not wait for its turn.
    #[inline(always)]
    fn report_leaf(&mut self, mm: Address, memory: &mut Memory, version: u64) {
        let ip = kernel::user_registers().read(at!(regs_ip));
        if !self.cursor.seek(mm, ip) || self.cursor.entry.is_null() {
            return;
        }
        let start: u64 = self.cursor.entry.read(at!(vma_start));
        let leaf = mix(version, &start);
        if memory.last_leaf != leaf {
            (self.before, self.until) = (Address::NULL, ip);
            self.walk(mm, start.wrapping_sub(1), memory);
            if self.has_ended != 0 && self.has_skipped == 0 && !is_changing(mm) {
                memory.last_leaf = leaf;
            }
        }
    }

    #[inline(always)]
    fn walk(&mut self, mm: Address, from: u64, memory: &mut Memory) {
        self.cursor.start(mm, from);
        (self.has_ended, self.has_skipped) = (0, 0);
        let steps = if setting!(allowed_ns_per_sample) == 0 { STEPS } else { TIMED_STEPS };
        kernel::repeat((self, memory), steps, || scan_mappings());
    }

    /// Returns false if the record could not be sent.
    #[inline(always)]
    fn visit(&mut self, vma: Address, memory: &mut Memory) -> bool {
        let range = &mut self.record.range;
        (range.start, range.end) = (vma.read(at!(vma_start)), vma.read(at!(vma_end)));
        if vma.follow(at!(vma_mm)) != self.cursor.mm
            || range.end != self.cursor.last.wrapping_add(1)
        {
            self.has_skipped = 1;
            return true;
        }
        if vma::may_be_generated(vma) {
            memory.note_generated(range.start, range.end);
        }
        let file = vma.follow(at!(vma_file));
        if file.is_null() {
            if !vma::is_writable(vma) {
                let on_stack = &mut memory.runtimes[Placement::OnStack as usize];
                on_stack.note_anonymous(range.start, range.end.wrapping_sub(range.start));
            }
            // The kernel traces a store both before and after it. Memory that was reported between
            // the two would seem to have been replaced.
            if is_changing(self.cursor.mm) {
                self.has_skipped = 1;
                return true;
            }
            range.header.kind = kind::ANONYMOUS_CODE;
            return !vma::is_anonymous(vma) || SampleRing::send(range);
        }
        range.header.kind = kind::MAPPING;
        self.record.file_offset =
            vma.read::<u64>(at!(vma_page_offset)) << (setting!(page_shift) & 63);
        let is_sent = files::report(&mut self.record, file, self.before, self.mnt_ns_id);
        note_runtime(&self.record, memory);
        is_sent
    }
}

#[inline(never)]
fn note_runtime(record: &MappingRecord, memory: &mut Memory) {
    let file = record.file.sent_key();
    if let Some(description) = maps::description(file) {
        let bias = record.range.start.wrapping_sub(record.file_offset);
        let Some(mapped) = memory.runtimes.get_mut(usize::from(description.placement)) else {
            return;
        };
        mapped.note(file, bias.wrapping_add(description.landmark));
    }
}

verified_once! {
    /// Looks at one slot of the tree. Returns nonzero to go on.
    fn scan_mappings() -> u32 {
        let Some(scan) = maps::scan() else { return 0 };
        if !scan.cursor.step() {
            return 1;
        }
        let vma = scan.cursor.entry;
        if !vma.is_null() {
            if vma::is_code(vma)
                && !maps::current_process().is_some_and(|it| scan.visit(vma, &mut it.memory))
            {
                return 0;
            }
            scan.before = vma;
        }
        scan.cursor.advance();
        scan.has_ended = (scan.cursor.last >= scan.until).into();
        (scan.has_ended == 0).into()
    }
}
