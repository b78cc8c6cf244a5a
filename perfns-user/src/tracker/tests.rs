//! Reads the eBPF object's instructions, to show that the sample program is safe in an NMI.

use std::collections::BTreeSet;

use aya_obj::Object;
use aya_obj::generated::bpf_func_id::*;
use aya_obj::generated::{BPF_CALL, BPF_JMP, BPF_PSEUDO_MAP_FD, bpf_map_type};
use perfns_common::runtime::WalkerId;

use super::programs::{RESUME_PROGRAM, SAMPLE_PROGRAM, SCHEDULER_HOOKS, of_walker};

const LOAD_64: u8 = 0x18;

/// The helpers that a program and its functions call, and the maps that they use.
fn uses_of(object: &Object, maps: &[String], program: &str) -> (BTreeSet<u32>, BTreeSet<String>) {
    let code = &object.functions[&object.programs[program].function_key()].instructions;
    let calls = code.iter().filter(|at| at.code == (BPF_JMP | BPF_CALL) as u8 && at.src_reg() == 0);
    let loads =
        code.iter().filter(|at| at.code == LOAD_64 && at.src_reg() == BPF_PSEUDO_MAP_FD as u8);
    (
        calls.map(|call| call.imm as u32).collect(),
        loads.map(|load| maps[load.imm as usize].clone()).collect(),
    )
}

/// The object with its functions linked, and its maps in the order of their made-up descriptors.
fn linked() -> (Object, Vec<String>) {
    let mut maps = Vec::new();
    let object = super::probe_programs::link(|name| {
        maps.push(name.to_owned());
        maps.len() as i32 - 1
    });
    (object.unwrap(), maps)
}

#[test]
fn the_sample_program_calls_no_helper_that_waits_for_a_lock() {
    let (object, maps) = linked();
    let lock_free = [
        BPF_FUNC_get_current_pid_tgid,
        BPF_FUNC_get_current_task,
        BPF_FUNC_get_current_task_btf,
        BPF_FUNC_get_smp_processor_id,
        BPF_FUNC_ktime_get_ns,
        BPF_FUNC_loop,
        BPF_FUNC_map_lookup_elem,
        // perf's own way to write a sample, to a ring of the current CPU.
        BPF_FUNC_perf_event_output,
        BPF_FUNC_probe_read_kernel,
        BPF_FUNC_probe_read_kernel_str,
        BPF_FUNC_probe_read_user,
        // In an NMI, this only tries the lock of its ring.
        BPF_FUNC_ringbuf_output,
        BPF_FUNC_ringbuf_query,
        BPF_FUNC_tail_call,
        BPF_FUNC_task_pt_regs,
    ];
    for (kind, unwinder) in [SAMPLE_PROGRAM, RESUME_PROGRAM].into_iter().enumerate() {
        let walkers = WalkerId::ALL.map(|id| of_walker(id)[kind].clone());
        let programs = walkers.iter().map(String::as_str).chain([unwinder]);
        let called: BTreeSet<_> =
            programs.flat_map(|name| uses_of(&object, &maps, name).0).collect();
        assert_eq!(called, lock_free.map(|helper| helper as u32).into());
    }
}

#[test]
fn the_schedulers_hooks_touch_nothing_that_another_cpu_could_hold() {
    let (object, maps) = linked();
    let per_cpu = [
        BPF_FUNC_get_current_task_btf,
        BPF_FUNC_get_prandom_u32,
        BPF_FUNC_get_task_stack,
        BPF_FUNC_ktime_get_ns,
        BPF_FUNC_map_lookup_elem,
        BPF_FUNC_perf_event_output,
        BPF_FUNC_probe_read_kernel,
        BPF_FUNC_task_pt_regs,
    ];
    let called: BTreeSet<_> =
        SCHEDULER_HOOKS.iter().flat_map(|(name, _)| uses_of(&object, &maps, name).0).collect();
    assert_eq!(called, per_cpu.map(|helper| helper as u32).into());
}

#[test]
fn the_sample_program_shares_no_ring_with_the_others() {
    let (object, maps) = linked();
    for program in object.programs.keys() {
        let (_, mut rings) = uses_of(&object, &maps, program);
        rings
            .retain(|map| object.maps[map].map_type() == bpf_map_type::BPF_MAP_TYPE_RINGBUF as u32);
        // The sample program stands aside while the other is at work on its CPU.
        if program == "on_sample" || program == "on_resume" {
            assert_eq!(Vec::from_iter(rings), ["SAMPLE_RECORDS"]);
        } else if WalkerId::ALL.iter().any(|&id| of_walker(id).contains(program))
            || SCHEDULER_HOOKS.iter().any(|(name, _)| name == program)
            || program == "on_page_alloc"
        {
            assert!(rings.is_empty(), "{program}");
        } else {
            assert!(rings.contains("RECORDS") && !rings.contains("SAMPLE_RECORDS"), "{program}");
        }
    }
}
