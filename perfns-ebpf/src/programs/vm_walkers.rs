//! A program that unwinds hands a virtual machine's samples to one of these, which hands them back.
//!
//! As programs of their own they have a stack of their own, and are verified side by side.

#![expect(unsafe_code, reason = "aya's perf_event macro returns 0, which drops the sample")]

use aya_ebpf::maps::ProgramArray;
use perfns_common::runtime::vm::kind;

use super::sample::KEEP_SAMPLE;
use crate::kernel::Trigger;
use crate::maps::scratch::vm_stage;
use crate::maps::{self, VM_WALKERS, WAIT_WALKERS};
use crate::runtimes::vm;

#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn walk_hotspot(trigger: Trigger) -> u32 {
    vm::walk_hotspot(trigger);
    hand_back(trigger, &VM_WALKERS)
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn walk_v8(trigger: Trigger) -> u32 {
    vm::walk_v8(trigger);
    hand_back(trigger, &VM_WALKERS)
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/irq_work_entry")]
extern "C" fn wait_in_hotspot(trigger: Trigger) -> u32 {
    vm::walk_hotspot(trigger);
    hand_back(trigger, &WAIT_WALKERS)
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/irq_work_entry")]
extern "C" fn wait_in_v8(trigger: Trigger) -> u32 {
    vm::walk_v8(trigger);
    hand_back(trigger, &WAIT_WALKERS)
}

#[inline(always)]
fn hand_back(trigger: Trigger, programs: &ProgramArray) -> u32 {
    if let Some(sample) = maps::vm_sample() {
        sample.stage = vm_stage::RETURNED;
        trigger.hand_over(programs, kind::NONE);
        sample.stage = vm_stage::NO_VM;
    }
    KEEP_SAMPLE
}
