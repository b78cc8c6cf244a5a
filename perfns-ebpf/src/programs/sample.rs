//! Runs with every sample, and reports whatever the sample needs that the recorder lacks.

#![expect(unsafe_code, reason = "aya's perf_event macro returns 0, which drops the sample")]

use core::ffi::c_void;

use perfns_common::kind;

use crate::kernel::{self, Address, at};
use crate::task::KernelTask;
use crate::{mappings, maps, ring, threads};

const KEEP_SAMPLE: u32 = 1;
/// The kernel reuses addresses, so equal pointers mean an equal state only for a moment.
const TRUST_DIGEST_NS: u64 = 1_000_000;
const PERF_SAMPLE_TIME: u64 = 1 << 2;

#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_sample(context: *mut c_void) -> u32 {
    let task = KernelTask(kernel::current_task());
    let Some(cpu) = maps::cpu_state() else { return KEEP_SAMPLE };
    let (digest, now) = (task.digest(), kernel::now());
    let is_fresh =
        cpu.checked_digest == digest && now.wrapping_sub(cpu.checked_at) < TRUST_DIGEST_NS;
    if !is_fresh && report_news(task, sample_time(Address::untyped(context as u64), now)) {
        (cpu.checked_at, cpu.checked_digest) = (now, digest);
    }
    KEEP_SAMPLE
}

/// Returns whether the recorder now has all that a sample of this task needs.
#[inline(always)]
fn report_news(task: KernelTask, time: u64) -> bool {
    let kernel_tid = task.kernel_tid();
    // The sampling event has the same scope as the tracker, so a sampled task is a selected one.
    if maps::thread(kernel_tid).is_none() && task.tid() == 0 {
        explain_pid_zero(if kernel_tid == 0 { kind::IDLE } else { kind::OUTSIDER }, time);
        return false;
    }
    if task.is_exiting() {
        return false;
    }
    threads::refresh(task, kind::NOTICED, time);
    let Some(thread) = maps::thread(kernel_tid) else { return false };
    mappings::refresh(task, thread, time) && thread.reported != 0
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

/// perf gives pid 0 both to the idle task and to tasks outside the recorder's pid namespace.
#[inline(always)]
fn explain_pid_zero(meaning: u32, time: u64) {
    if let Some(state) = maps::cpu_state()
        && state.pid_zero != u64::from(meaning)
        && ring::send(&ring::header(meaning, time))
    {
        state.pid_zero = meaning.into();
    }
}
