//! Runs with every sample, and reports whatever the sample needs that the recorder lacks.
//!
//! It can run in an NMI, on top of any other program. `maps` has the rules that follow from that.

#![expect(unsafe_code, reason = "aya's perf_event macro returns 0, which drops the sample")]

use core::ffi::c_void;
use core::num::NonZero;

use perfns_common::kind;

use crate::kernel::{self, Address, at, setting};
use crate::maps::ring::{self, Ring, SampleRing};
use crate::maps::{self};
use crate::tracking::task::KernelTask;
use crate::tracking::{digest, mappings, scope, threads};

const KEEP_SAMPLE: u32 = 1;
const DROP_SAMPLE: u32 = 0;
/// The kernel reuses addresses, so equal pointers mean an equal state only for a moment.
const TRUST_DIGEST_NS: u64 = 1_000_000;
const PERF_SAMPLE_TIME: u64 = 1 << 2;
/// The kernel averages the time of 128 samples, so a burst of half as many allowances is safe.
const BURST: u64 = 64;

/// How much of what a sample needs has reached the recorder.
#[derive(PartialEq)]
enum Known {
    All,
    SomeMappings,
    Thread,
    Nothing,
}

#[unsafe(no_mangle)]
#[unsafe(link_section = "perf_event")]
extern "C" fn on_sample(context: *mut c_void) -> u32 {
    let task = KernelTask(kernel::current_task());
    if setting!(filters_samples) != 0 && !scope::includes(task) {
        return DROP_SAMPLE;
    }
    let Some(cpu) = maps::cpu_state() else { return KEEP_SAMPLE };
    let allowed = u64::from(setting!(allowed_ns_per_sample));
    cpu.overdrawn_ns = cpu.overdrawn_ns.saturating_sub(allowed);
    let digest = digest::of_current_task(&mut cpu.digest_words).map_or(0, NonZero::get);
    let now = kernel::now();
    if digest != 0
        && cpu.checked_digest == digest
        && now.wrapping_sub(cpu.checked_at) < TRUST_DIGEST_NS
    {
        return KEEP_SAMPLE;
    }
    let time = sample_time(Address::untyped(context as u64), now);
    // If samples take too long, the kernel lowers the whole machine's highest sampling rate.
    let known = report_news(task, time, cpu.overdrawn_ns <= BURST * allowed);
    if allowed != 0 {
        // The cap keeps a pause of a virtual CPU from stopping the walks for long.
        let taken = kernel::now().wrapping_sub(now);
        cpu.overdrawn_ns = cpu.overdrawn_ns.wrapping_add(taken).min(4 * BURST * allowed);
    }
    if known == Known::All {
        (cpu.checked_at, cpu.checked_digest) = (now, digest);
    } else if known == Known::SomeMappings {
        cpu.unfinished_walks += 1;
    } else if known == Known::Nothing {
        // It would be credited to the container that its thread was in before.
        cpu.dropped_samples += 1;
        return DROP_SAMPLE;
    }
    KEEP_SAMPLE
}

#[inline(always)]
fn report_news(task: KernelTask, time: u64, may_walk: bool) -> Known {
    let kernel_tid = task.kernel_tid();
    // The sampling event has the same scope as the tracker, so a sampled task is a selected one.
    if maps::thread(kernel_tid).is_none() && task.tid() == 0 {
        explain_pid_zero(if kernel_tid == 0 { kind::IDLE } else { kind::OUTSIDER }, time);
        return Known::Thread;
    }
    if task.is_exiting() {
        return Known::Thread;
    }
    if threads::has_changed(task) && !threads::report_from_sample(task, time) {
        return Known::Nothing;
    }
    match maps::thread(kernel_tid) {
        Some(thread) if mappings::refresh(task, thread, time, may_walk) => Known::All,
        Some(_) => Known::SomeMappings,
        None => Known::Thread,
    }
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
        && SampleRing::send(&ring::header(meaning, time))
    {
        state.pid_zero = meaning.into();
    }
}
