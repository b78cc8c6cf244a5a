//! Lists the threads that have been waiting for long, when the recorder asks. It also starts to
//! watch those that were there before.

#![expect(unsafe_code, reason = "aya has no macro for iterators")]

use core::mem::offset_of;

use perfns_common::wait::{WaitHead, Waiting, WaitingThread};
use perfns_common::{ABSENT, kind};

use super::iterator::Context;
use crate::kernel::{self, Typed, at, opaque, setting};
use crate::maps;
use crate::maps::scratch::ListedWait;
use crate::tracking::task::KernelTask;
use crate::tracking::{threads, waits};

#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/task")]
extern "C" fn each_waiting_task(context: &Context) -> u32 {
    let Some(typed) = context.task else { return 0 };
    let Some(tracked) = maps::tracked(typed.load(at!(task_tid))) else { return 0 };
    let (Some(control), Some(listed)) = (maps::control(), maps::listed_wait()) else { return 0 };
    let (task, waiting) = (KernelTask(typed.address()), &mut tracked.waiting);
    waits::watch(task, Waiting::RUNNING);
    let (since, now) = (opaque(&waiting.since), kernel::now());
    if since == Waiting::NOT_WATCHED || is_on_a_cpu(task) {
        return 0;
    }
    if since == Waiting::RUNNING {
        waits::begin(waiting, typed, typed.load(at!(task_state)), now);
        waiting.is_inferred = 1;
        return 0;
    }
    if now.saturating_sub(since) < control.listed_wait_ns {
        return 0;
    }
    waiting.listed = since;
    listed.wait.head.since = since;
    listed.wait.head.lengths = waits::lengths_so_far(waiting, now);
    listed.wait.head.kernel_len = typed.kernel_stack(&mut listed.wait.kernel_frames);
    threads::copy(&tracked.task, &mut listed.thread.task);
    describe(&mut listed.thread, typed, task);
    // No sample comes that would notice a move to another cgroup.
    threads::refresh(task, kind::NOTICED, now);

    let frames = 8 * opaque(&listed.wait.head.kernel_len) as usize;
    let len = offset_of!(ListedWait, wait) + size_of::<WaitHead>() + frames;
    if opaque(&waiting.since) == since
        && let Some(reader) = context.meta.follow(0)
        && let Some(record) = bytemuck::bytes_of(listed).get(..opaque(&len))
    {
        reader.write_to_reader(record);
    }
    0
}

#[inline(always)]
fn is_on_a_cpu(task: KernelTask) -> bool {
    match at!(task_on_cpu) {
        ABSENT => task.0 == kernel::current_task(),
        field => task.0.read::<u8>(field) != 0,
    }
}

#[inline(always)]
fn describe(thread: &mut WaitingThread, typed: Typed, task: KernelTask) {
    thread.cpu = if at!(task_cpu) == ABSENT { 0 } else { task.0.read::<u32>(at!(task_cpu)).into() };
    thread.thread_pointer = task.0.read(at!(task_thread_pointer));
    thread.stack_start = task.0.follow(at!(task_mm)).read(at!(mm_stack_start));
    thread.idle_for = idle_for(task);
    if let Some(registers) = thread.registers.get_mut(..setting!(registers.words).into()) {
        typed.user_registers().read_words(registers);
    }
}

/// The clock is that of the task's CPU. It lags while the CPU is idle, and leaves out interrupts.
#[inline(always)]
fn idle_for(task: KernelTask) -> u64 {
    if at!(task_queue) == ABSENT || at!(queue_cpu) == ABSENT || at!(cpu_task_clock) == ABSENT {
        return 0;
    }
    let ran_at: u64 = task.0.read(at!(task_ran_at));
    let cpu = task.0.follow(at!(task_queue)).follow(at!(queue_cpu));
    if ran_at == 0 { 0 } else { cpu.read::<u64>(at!(cpu_task_clock)).saturating_sub(ran_at) }
}
