//! Samples the pages that selected threads make resident, follows each until it is freed, and
//! reports kills for want of memory.
//!
//! The hooks on pages run for every page on the machine, so they return as early as they can.

use aya_ebpf::EbpfContext;
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use perfns_common::memory::{Followed, FreedRecord, KillRecord, LEAST_INTERVAL_BITS, Victim};
use perfns_common::unwind::stack_kind;
use perfns_common::{ABSENT, kind, mix};

use super::resumed;
use crate::kernel::{self, Address, Trigger, at, opaque, publish, setting};
use crate::maps::ring::{self, HookRing, Ring, Urgency};
use crate::maps::{self, DOORBELLS, followed};
use crate::tracking::task::KernelTask;
use crate::tracking::threads;

/// `__GFP_MOVABLE`, which heap, page cache and tmpfs have, and the kernel's own memory lacks.
const MOVABLE: u64 = 0x08;
const MAX_CGROUP_DEPTH: usize = 12;
/// A cgroup with fewer free pages than this is full. Each CPU keeps a few for itself.
const FEW_PAGES: i64 = 1024;

#[raw_tracepoint(tracepoint = "mm_page_alloc")]
fn on_page_alloc(context: RawTracePointContext) -> u32 {
    let (page, order, flags): (u64, u64, u64) = (context.arg(0), context.arg(1), context.arg(2));
    let Some(sampler) = maps::page_sampler().filter(|_| flags & MOVABLE != 0 && page != 0) else {
        return 0;
    };
    let (order, bits) = (order % 32, LEAST_INTERVAL_BITS + sampler.doublings as u32 % 32);
    let size = 1 << ((order + u64::from(setting!(page_shift))) % 64);
    let bytes = sampler.lottery.weigh(size, bits, kernel::random);
    if bytes == 0 {
        return 0;
    }
    let (now, time_bits) = (kernel::now(), setting!(memory_bits) & 31);
    let task = KernelTask(kernel::current_task());
    let has_begun = maps::control().is_some_and(|control| control.samples_memory != 0);
    if has_begun && maps::thread(task.kernel_tid()).is_some() && !task.is_kernel_thread() {
        sampler.budget.spend(now, time_bits);
        let id = mix(now, &page) | 1;
        let id = if follow(page, order, id) { id } else { 0 };
        ask_for_stack(Trigger::at(context.as_ptr()), stack_kind::MEMORY, bytes, id);
    }
    sampler.doublings = (sampler.budget.interval_bits(now, time_bits) - time_bits).into();
    0
}

/// Returns whether its end will be seen.
#[inline(always)]
fn follow(page: u64, order: u64, id: u64) -> bool {
    let mut partner = 0;
    if order != 0 {
        // The first page has the run's own key.
        let index = (kernel::random() & ((1 << order) - 1)).max(1);
        partner = page + index * u64::from(at!(page_size));
        if !followed::insert(partner, &Followed { id, order: 0, partner: page, process: 0 }) {
            return false;
        }
    }
    followed::insert(page, &Followed { id, order, partner, process: 0 })
}

#[raw_tracepoint(tracepoint = "mm_page_free")]
fn on_page_free(context: RawTracePointContext) -> u32 {
    let page: u64 = context.arg(0);
    let Some(Followed { id, order, partner, .. }) = followed::take(page, |_| true) else {
        return 0;
    };
    if order != context.arg::<u64>(1) % 32 {
        return 0;
    }
    followed::take(partner, |other| other.id == id);
    report_free(id);
    0
}

#[inline(always)]
pub fn report_free(id: u64) {
    let is_at_exit = KernelTask(kernel::current_task()).is_exiting().into();
    let record = FreedRecord { header: ring::header(kind::FREED, kernel::now()), id, is_at_exit };
    if !HookRing::send(&record)
        && let Some(state) = maps::cpu_state()
    {
        state.unsent_frees += 1;
    }
}

/// It runs in the task that has asked for the memory.
#[raw_tracepoint(tracepoint = "mark_victim")]
fn on_oom_kill(context: RawTracePointContext) -> u32 {
    // Before Linux 6.9 the argument is only the victim's id, and the cgroup that is full is the asker's.
    let (argument, current): (u64, _) = (context.arg(0), KernelTask(kernel::current_task()));
    let (task, tid) = match argument >> 32 {
        0 => (current, argument as u32),
        _ => (KernelTask(Address(argument)), KernelTask(Address(argument)).kernel_tid()),
    };
    let Some(victim) = maps::thread(tid) else { return 0 };
    let header = ring::header(kind::OOM_KILL, kernel::now());
    let record = KillRecord { header, limit_bytes: full_limit(task) };
    HookRing::send_long(&record, Urgency::Now, |into: &mut Victim| threads::copy(victim, into));
    if setting!(has_doorbells) != 0 && maps::thread(current.kernel_tid()).is_some() {
        ask_for_stack(Trigger::at(context.as_ptr()), stack_kind::MEMORY, 0, 0);
    }
    0
}

/// The limit of the innermost memory cgroup of the task that is full, in bytes, or 0.
#[inline(always)]
fn full_limit(task: KernelTask) -> u64 {
    if at!(memory_controller) == ABSENT {
        return 0;
    }
    let controllers = task.0.follow(at!(task_cgroups)).plus(at!(set_controllers));
    let cgroup = controllers.follow(at!(memory_controller).wrapping_mul(8));
    let mut counter = cgroup.plus(at!(memory_counter));
    for _ in 0..MAX_CGROUP_DEPTH {
        let limit: i64 = counter.read(at!(counter_limit));
        if limit.wrapping_sub(counter.read(at!(counter_usage))) < FEW_PAGES {
            return (limit as u64) << (setting!(page_shift) % 32);
        }
        counter = counter.follow(at!(counter_parent));
    }
    0
}

/// Has `resumed` unwind the current thread, as soon as interrupts are on.
#[inline(always)]
pub fn ask_for_stack(trigger: Trigger, kind: u32, bytes: u64, id: u64) {
    let Some(cpu) = maps::resumption() else { return };
    let request = &mut cpu.request;
    if opaque(&request.tid) != 0
        && let Some(state) = maps::cpu_state()
    {
        state.dropped_samples += 1;
    }
    publish(&mut request.tid, 0);
    publish(&mut request.head.bytes, bytes);
    publish(&mut request.head.id, id);
    publish(&mut request.head.kind, kind);
    publish(&mut request.place, resumed::place(kernel::user_registers()));
    publish(&mut request.tid, kernel::current_ids().1.into());
    trigger.write(&DOORBELLS, bytemuck::bytes_of(&request.tid));
}
