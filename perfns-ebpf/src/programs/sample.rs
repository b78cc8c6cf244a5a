//! Runs with every sample, and reports whatever the sample needs that the recorder lacks. With
//! `--call-graph auto` it also unwinds the stack, and hands the sample to the runtimes' walkers.
//!
//! It can run in an NMI, on top of any other program. `maps` has the rules that follow from that.

#![expect(unsafe_code, reason = "aya's perf_event macro returns 0, which drops the sample")]

use perfns_common::unwind::taken_by;

use crate::kernel::{self, Address, Trigger, at, opaque, setting};
use crate::maps::scratch::{Handover, resumption_stage, stage};
use crate::maps::{self, SAMPLE_PROGRAMS};
use crate::tracking::task::KernelTask;
use crate::tracking::{sampled, scope};
use crate::unwinding;

pub const KEEP_SAMPLE: u32 = 1;
const DROP_SAMPLE: u32 = 0;
const PERF_SAMPLE_TIME: u64 = 1 << 2;

#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_sample(trigger: Trigger) -> u32 {
    let Some(handover) = maps::handover() else { return KEEP_SAMPLE };
    if is_on_top_of_a_wait() {
        // That is a selected thread's, and has just reported all that there is.
        return KEEP_SAMPLE;
    }
    if core::mem::take(&mut handover.has_returned) == 0 {
        let (task, overflow) = (KernelTask(kernel::current_task()), trigger.address());
        if !scope::takes_sample(task, overflow)
            || !sampled::track(task, |now| sample_time(overflow, now))
        {
            return DROP_SAMPLE;
        }
        if setting!(unwinds) == 0
            && (setting!(adds_leaf_function) == 0 || !is_in_user_mode(overflow))
        {
            return KEEP_SAMPLE;
        }
        handover.begin();
        handover.has_returned = 1;
        trigger.hand_over(&SAMPLE_PROGRAMS, handover.next_program());
        handover.has_returned = 0;
    }
    if opaque(&handover.stage) == stage::IN_HEAP && !begin_stack(trigger.address(), handover) {
        return KEEP_SAMPLE;
    }
    if unwinding::unwind(handover) {
        trigger.hand_over(&SAMPLE_PROGRAMS, handover.walk.start.description.walker.into());
    }
    if unwinding::write_sample(trigger, handover) { DROP_SAMPLE } else { KEEP_SAMPLE }
}

/// Returns false if perf must write the sample.
#[inline(always)]
fn begin_stack(overflow: Address, handover: &mut Handover) -> bool {
    (handover.leave_heap() || setting!(unwinds) != 0 || handover.walks != 0)
        && !is_saving_registers(overflow)
        && unwinding::begin()
        && note_event(overflow)
}

/// An NMI can come while a wait is being unwound in the same working memory.
#[inline(always)]
fn is_on_top_of_a_wait() -> bool {
    setting!(has_doorbells) != 0
        && maps::resumption().is_some_and(|wait| wait.stage == resumption_stage::UNWINDING)
}

/// An NMI can come while the kernel's entry code is still saving the user's.
#[inline(never)]
fn is_saving_registers(overflow: Address) -> bool {
    let kernel_sp = overflow.follow(at!(overflow_registers)).read::<u64>(at!(regs_sp));
    kernel_sp.wrapping_sub(kernel::user_registers().0 + 1)
        < 8 * u64::from(setting!(registers.words))
}

/// Returns whether that worked.
#[inline(never)]
fn note_event(overflow: Address) -> bool {
    let Some(state) = maps::unwinding() else { return false };
    let event = overflow.follow(at!(overflow_event));
    let inherited_from = event.follow(at!(event_parent));
    let opened = if inherited_from.is_null() { event } else { inherited_from };
    state.chain.head.taken_by = taken_by::PERF_EVENT;
    state.chain.head.perf_event = opened.read(at!(event_id));
    state.chain.head.period = overflow.follow(at!(overflow_sample)).read(at!(sample_period));
    // Interrupts are off while a wait is recorded. A timer that expires meanwhile fires just afterwards,
    // and would blame the scheduler's function in which they come on again.
    if setting!(has_doorbells) != 0
        && let Some(wait) = maps::resumption()
    {
        let due_at: u64 = event.read(at!(event_due_at));
        state.chain.head.is_of_own_work =
            (wait.work_began_at..wait.work_ended_at).contains(&due_at).into();
    }
    true
}

/// The kernel has the upper half of the addresses.
#[inline(always)]
fn is_in_user_mode(overflow: Address) -> bool {
    overflow.follow(at!(overflow_registers)).read::<i64>(at!(regs_ip)) >= 0
}

/// A time that is not after the sample's, so that what we send is applied first. Newer kernels
/// stamp the sample before this program runs, older ones after it.
#[inline(always)]
fn sample_time(overflow: Address, now: u64) -> u64 {
    let sample = overflow.follow(at!(overflow_sample));
    if sample.read::<u64>(at!(sample_flags)) & PERF_SAMPLE_TIME != 0 {
        sample.read(at!(sample_time))
    } else {
        now
    }
}
