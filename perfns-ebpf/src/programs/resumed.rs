//! Unwinds a thread whose wait has just ended, or that is ending another's or taking memory, in the
//! interrupt that `scheduler` or `memory` has asked for.
//!
//! The thread is still in the kernel, so its own stack is as it was throughout the wait.

#![expect(unsafe_code, reason = "it has the sample program's kind of argument")]

use perfns_common::mix;
use perfns_common::unwind::stack_kind;
use perfns_common::wait::WaitHead;

use crate::kernel::{self, Address, Trigger, at, opaque};
use crate::maps::scratch::{Resumption, resumption_stage, stage};
use crate::maps::{self, SPARE_WAITS, STACKS, WAIT_PROGRAMS};
use crate::tracking::sampled;
use crate::tracking::task::KernelTask;
use crate::unwinding;

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/irq_work_entry")]
extern "C" fn on_resume(trigger: Trigger) -> u32 {
    let (Some(cpu), Some(handover)) = (maps::resumption(), maps::handover()) else { return 0 };
    match opaque(&cpu.stage) {
        resumption_stage::NONE if !take_request(cpu) => return 0,
        resumption_stage::UNWINDING => handover.has_returned = 0,
        _ => {
            cpu.stage = resumption_stage::UNWINDING;
            if !sampled::track(KernelTask(kernel::current_task()), |now| now) {
                (cpu.stage, cpu.memory.kind) = (resumption_stage::NONE, 0);
                return 0;
            }
            // After a doorbell that did not ring, this is some later interrupt.
            if cpu.place != place(kernel::user_registers()) {
                send(cpu, trigger, false);
                return 0;
            }
            handover.begin();
            trigger.hand_over(&WAIT_PROGRAMS, handover.next_program());
        }
    }
    if opaque(&handover.stage) == stage::IN_HEAP {
        handover.leave_heap();
        if !unwinding::begin() {
            send(cpu, trigger, false);
            return 0;
        }
    }
    if unwinding::unwind(handover) {
        trigger.hand_over(&WAIT_PROGRAMS, handover.walk.start.description.walker.into());
    }
    send(cpu, trigger, unwinding::write_sample(trigger, handover));
    0
}

/// Returns whether the current thread has asked for a sample of memory.
#[inline(always)]
fn take_request(cpu: &mut Resumption) -> bool {
    let tid = opaque(&cpu.request.tid);
    if tid == 0 || tid != kernel::current_ids().1.into() {
        return false;
    }
    (cpu.memory, cpu.place, cpu.request.tid) = (cpu.request.head, cpu.request.place, 0);
    cpu.work_began_at = kernel::now();
    true
}

#[inline(never)]
pub fn place(registers: Address) -> u64 {
    mix(registers.read(at!(regs_ip)), &registers.read(at!(regs_sp)))
}

/// Sends the wait as a sample of the current thread, or counts it as lost.
#[inline(never)]
pub fn send(cpu: &mut Resumption, trigger: Trigger, has_chain: bool) {
    let wait = &mut cpu.wait;
    (wait.head.kind, wait.head.has_chain) = (stack_kind::WAIT, has_chain.into());
    let len = size_of::<WaitHead>() + 8 * opaque(&wait.head.kernel_len) as usize;
    cpu.memory.has_chain = has_chain.into();
    let is_of_memory = opaque(&cpu.memory.kind) != 0;
    let record = match is_of_memory {
        true => Some(bytemuck::bytes_of(&cpu.memory)),
        false => bytemuck::bytes_of(wait).get(..opaque(&len)),
    };
    if !record
        .is_some_and(|record| trigger.write(&STACKS, record) || trigger.write(&SPARE_WAITS, record))
        && (is_of_memory || wait.head.woken == 0)
        && let Some(state) = maps::cpu_state()
    {
        state.dropped_samples += 1;
    }
    // Without a chain, the thread may have run for a while since the switch.
    cpu.work_ended_at = if has_chain { kernel::now() } else { 0 };
    (cpu.stage, cpu.memory.kind) = (resumption_stage::NONE, 0);
}
