//! Measures each wait of a watched thread, and chooses those that become samples.
//!
//! These run with a run queue's lock held, for every task on the machine. Like the sample program,
//! they only look up, store in place and write to their own CPU's rings.

#![expect(unsafe_code, reason = "aya's macro gives arguments no types that the verifier knows")]

use perfns_common::wait::{Waiting, reason};

use super::resumed;
use crate::kernel::{self, Trigger, Typed, at, opaque, setting};
use crate::maps::scratch::{Resumption, resumption_stage};
use crate::maps::{self, DOORBELLS};
use crate::tracking::waits::{self, TASK_RUNNING};

/// The arguments of `sched_switch`.
#[repr(C)]
struct Switch {
    is_preemption: u64,
    previous: Typed,
    next: Typed,
    previous_state: u64,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "tp_btf/sched_switch")]
extern "C" fn on_switch(switch: &Switch) -> u32 {
    let Some(cpu) = maps::resumption() else { return 0 };
    if cpu.stage != resumption_stage::NONE {
        // The interrupt has not come, as on a real-time kernel, which defers it.
        resumed::send(cpu, Trigger::of(switch), false);
    }
    // The clock is read only for a watched thread, and once.
    let mut now = 0;
    if let Some(waiting) = waits::of(switch.previous) {
        now = kernel::now();
        waits::count_if_lost(waiting, now);
        // With a signal pending, a thread that meant to sleep stays in the queue.
        let can_run = opaque(&switch.is_preemption) as u8 != 0
            || switch.previous.load::<u32>(at!(task_state)) == TASK_RUNNING;
        let state = if can_run { TASK_RUNNING } else { opaque(&switch.previous_state) as u32 };
        waits::begin(waiting, switch.previous, state, now);
    }
    if let Some(waiting) = waits::of(switch.next)
        && waiting.since != Waiting::RUNNING
        && end_wait(waiting, cpu, if now == 0 { kernel::now() } else { now })
    {
        // The thread's memory cannot be read before the switch, so it is interrupted just after.
        ask_for_stack(cpu, switch.next, 0, Trigger::of(switch));
    }
    0
}

/// Has `resumed` unwind the task, which must be the next to run here with interrupts on.
#[inline(always)]
fn ask_for_stack(cpu: &mut Resumption, task: Typed, woken: u32, trigger: Trigger) {
    cpu.work_began_at = kernel::now();
    cpu.wait.head.woken = woken;
    cpu.wait.head.kernel_len = task.kernel_stack(&mut cpu.wait.kernel_frames);
    (cpu.stage, cpu.place) = (resumption_stage::DUE, resumed::place(task.user_registers()));
    trigger.write(&DOORBELLS, bytemuck::bytes_of(&cpu.stage));
}

/// Returns whether it is to be a sample.
#[inline(always)]
fn end_wait(waiting: &mut Waiting, cpu: &mut Resumption, now: u64) -> bool {
    let (head, least_bits) = (&mut cpu.wait.head, setting!(wait_bits) & 31);
    head.lengths = waits::lengths_at_end(waiting, now);
    head.since = core::mem::replace(&mut waiting.since, Waiting::RUNNING);
    if head.since == waiting.listed {
        return true;
    }
    let (bits, mut weight) = (cpu.budget.interval_bits(now, least_bits), 0);
    for (length, lottery) in head.lengths.iter_mut().zip(&mut waiting.lotteries) {
        *length = lottery.weigh(*length, bits, kernel::random);
        weight |= *length;
    }
    if weight != 0 {
        cpu.budget.spend(now, least_bits);
    }
    weight != 0
}

/// Samples the thread that releases a futex, if the wait that this ends is going to be a sample.
/// Unlike `sched_wakeup`, this always runs on that thread's CPU.
#[unsafe(no_mangle)]
#[unsafe(link_section = "tp_btf/sched_waking")]
extern "C" fn on_waking(task: &Typed) -> u32 {
    let Some(woken) = maps::tracked(task.load(at!(task_tid))) else { return 0 };
    let (since, current) = (opaque(&woken.waiting.since), Typed::current_task());
    let Some(cpu) = maps::resumption().filter(|_| since > Waiting::RUNNING) else { return 0 };
    let (now, least_bits) = (kernel::now(), setting!(wait_bits) & 31);
    let bits = cpu.budget.interval_bits(now, least_bits);
    let lottery = &woken.waiting.lotteries[reason::SLEEP];
    if (since == woken.waiting.listed || lottery.would_choose(now.saturating_sub(since), bits))
        && cpu.stage == resumption_stage::NONE
        && waits::of(current).is_some()
        && is_in_futex_call(current)
    {
        cpu.budget.spend(now, least_bits);
        (cpu.wait.head.since, cpu.wait.head.lengths[0]) = (since, now);
        ask_for_stack(cpu, current, woken.task.tid, Trigger::of(task));
    }
    0
}

/// The wake-up may still come from an interrupt on top of the call, which the kernel's frames show.
#[inline(always)]
fn is_in_futex_call(task: Typed) -> bool {
    let call: u32 = task.user_registers().read(at!(regs_syscall));
    call == setting!(futex_calls[0]) || call == setting!(futex_calls[1])
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "tp_btf/sched_wakeup")]
extern "C" fn on_wakeup(task: &Typed) -> u32 {
    // A thread can be woken before it has left its CPU, or after it was preempted on its way to sleep.
    if let Some(waiting) = waits::of(*task)
        && waiting.since != Waiting::RUNNING
        && waiting.woken_at == 0
    {
        waits::enqueue(waiting, *task, kernel::now());
    }
    0
}

/// The arguments of `sched_migrate_task`.
#[repr(C)]
struct Migration {
    task: Typed,
    cpu: u64,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "tp_btf/sched_migrate_task")]
extern "C" fn on_migration(migration: &Migration) -> u32 {
    if let Some(waiting) = waits::of(migration.task)
        && waiting.since != Waiting::RUNNING
        && waiting.queue != 0
    {
        waits::move_to(waiting, migration.task.address(), opaque(&migration.cpu) as u32);
    }
    0
}
