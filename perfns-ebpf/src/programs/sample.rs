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
    let time = sample_time(Address::untyped(context as u64));
    let kernel_tid = task.kernel_tid();
    let stored = maps::thread(kernel_tid);
    // The sampling event has the same scope as the tracker, so a sampled task is a selected one.
    if stored.is_none() && task.tid() == 0 {
        explain_pid_zero(if kernel_tid == 0 { kind::IDLE } else { kind::OUTSIDER }, time);
        return KEEP_SAMPLE;
    }
    let digest = task.view_digest();
    let is_fresh = stored.is_some_and(|thread| {
        thread.checked_digest == digest && time.wrapping_sub(thread.checked_at) < TRUST_DIGEST_NS
    });
    if !is_fresh {
        if task.is_exiting() {
            return KEEP_SAMPLE;
        }
        threads::refresh(task, kind::NOTICED, time);
    }
    if let Some(thread) = maps::thread(kernel_tid) {
        if !is_fresh && thread.reported != 0 {
            (thread.checked_at, thread.checked_digest) = (time, digest);
        }
        mappings::refresh(task, thread, time);
    }
    KEEP_SAMPLE
}

/// A time that is not after the sample's, so that what we send is applied first. Newer kernels
/// stamp the sample before this program runs, older ones after it.
#[inline(always)]
fn sample_time(overflow: Address) -> u64 {
    let sample = overflow.follow(at!(overflow_sample));
    if sample.read::<u64>(at!(sample_flags)) & PERF_SAMPLE_TIME != 0 {
        sample.read(at!(sample_time))
    } else {
        kernel::now()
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
