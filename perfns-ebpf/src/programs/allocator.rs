//! Runs in the uprobes on allocators. It samples their blocks by size, and follows each until it is freed.
//!
//! A block's address is known only when the function returns. The kernel sets a return probe only if the
//! program asks for one, which it does for a sample.

#![expect(unsafe_code, reason = "aya's uprobe macro hides the program's context")]

use perfns_common::memory::{Followed, LEAST_BLOCK_INTERVAL_BITS, Probe, effect};
use perfns_common::mix;
use perfns_common::unwind::stack_kind;

use super::memory::{ask_for_stack, report_free};
use crate::kernel::{self, Address, Trigger, at, setting};
use crate::maps::scratch::AllocatorCall;
use crate::maps::{self, ALLOCATOR_CALLS, followed};

const PROBE_THE_RETURN: u32 = 0;
const IGNORE_THE_RETURN: u32 = 1;
/// In the long run, a CPU takes a sample at most once in 2 to the power of this many nanoseconds.
const TIME_BITS: u32 = 18;
/// After this, a sampled call is taken to have been left without its return being seen.
const LONGEST_CALL_NS: u64 = 1_000_000_000;
/// No allocator grants this much.
const ABSURD_SIZE: u64 = 1 << 46;

#[unsafe(no_mangle)]
#[unsafe(link_section = "uprobe")]
extern "C" fn on_allocator(trigger: Trigger) -> u32 {
    let ((cookie, address), registers) = (trigger.probe(), kernel::user_registers());
    let probe: Probe = bytemuck::cast(cookie);
    if registers.read::<u64>(at!(regs_ip)) != address {
        returned(trigger, probe, registers);
        return IGNORE_THE_RETURN;
    }
    if let Some(state) = maps::cpu_state() {
        state.probed_calls += 1;
    }
    // A block that `realloc` fails to move is no longer followed, which errs away from a leak.
    if probe.effects & effect::FREES != 0 {
        forget(key_of(argument(registers, 0)));
    }
    let is_awaited =
        probe.effects & effect::ALLOCATES != 0 && entered(trigger, probe, address, registers);
    if is_awaited { PROBE_THE_RETURN } else { IGNORE_THE_RETURN }
}

/// Returns whether it is a sample that needs the block's address.
#[inline(always)]
fn entered(trigger: Trigger, probe: Probe, address: u64, registers: Address) -> bool {
    let tid = kernel::current_ids().1;
    let mut call = AllocatorCall {
        function_start: address.wrapping_sub(probe.skipped.into()),
        function_len: probe.function_len.into(),
        sp: registers.read(at!(regs_sp)),
        return_address: 0,
        first_argument: 0,
        bytes: 0,
        sampled_at: 0,
    };
    let (delegates, last) =
        (probe.effects & effect::DELEGATES != 0, maps::value(ALLOCATOR_CALLS.get_ptr_mut(tid)));
    if delegates || last.is_some() {
        call.return_address = return_address(registers, call.sp);
    }
    let is_counted = match last {
        Some(last) if last.bytes != 0 && is_within_sample(&call, last) => return false,
        Some(last) if is_on_behalf_of(&call, last) => false,
        _ => true,
    };
    let bytes = if is_counted { weigh(size(probe, registers), tid) } else { 0 };
    if bytes != 0 && probe.effects & effect::IS_FOLLOWED != 0 {
        (call.bytes, call.sampled_at) = (bytes, kernel::now());
        call.first_argument = argument(registers, 0);
    } else if bytes != 0 && probe.effects & effect::HAS_TYPE != 0 {
        ask_for_stack(trigger, stack_kind::OBJECT, bytes, argument(registers, 0));
    } else if bytes != 0 {
        ask_for_stack(trigger, stack_kind::ALLOCATION, bytes, 0);
    }
    if delegates || call.bytes != 0 {
        return ALLOCATOR_CALLS.insert(tid, call, 0).is_ok() && call.bytes != 0;
    }
    if call.return_address != 0 {
        let _ = ALLOCATOR_CALLS.remove(tid);
    }
    false
}

#[inline(always)]
fn is_within_sample(call: &AllocatorCall, sample: &AllocatorCall) -> bool {
    call.sp <= sample.sp && kernel::now().wrapping_sub(sample.sampled_at) < LONGEST_CALL_NS
}

/// Whether the last function has called this one, or jumped to it.
#[inline(always)]
fn is_on_behalf_of(call: &AllocatorCall, last: &AllocatorCall) -> bool {
    // Another process's probes on the same file make the kernel probe every return. The address is then
    // that of its trampoline, at the start of a page.
    let returns_alike =
        call.return_address == last.return_address || call.return_address.is_multiple_of(4096);
    call.function_start != last.function_start
        && (call.return_address.wrapping_sub(last.function_start) < last.function_len
            || (call.sp == last.sp && returns_alike))
}

/// What the call stands for, or 0 if it is no sample.
#[inline(always)]
fn weigh(size: u64, tid: u32) -> u64 {
    let Some(sampler) = maps::block_sampler().filter(|_| size < ABSURD_SIZE) else { return 0 };
    let bits = LEAST_BLOCK_INTERVAL_BITS + sampler.doublings as u32 % 32;
    let bytes = sampler.lottery.weigh(size, bits, kernel::random);
    let has_begun = || maps::control().is_some_and(|control| control.samples_memory != 0);
    if bytes == 0 || !has_begun() || maps::thread(tid).is_none() {
        return 0;
    }
    let now = kernel::now();
    sampler.budget.spend(now, TIME_BITS);
    sampler.doublings = (sampler.budget.interval_bits(now, TIME_BITS) - TIME_BITS).into();
    bytes
}

#[inline(always)]
fn returned(trigger: Trigger, probe: Probe, registers: Address) {
    let (process, tid) = kernel::current_ids();
    let Some(call) = maps::value(ALLOCATOR_CALLS.get_ptr_mut(tid)) else { return };
    let (bytes, first_argument) = (call.bytes, call.first_argument);
    let _ = ALLOCATOR_CALLS.remove(tid);
    let mut block: u64 = registers.read(if setting!(is_arm) != 0 { 0 } else { 8 * 10 });
    // Such a function returns an `int`, which is 0 if it has worked.
    if probe.effects & effect::STORES_RESULT != 0
        && (block as u32 != 0 || !Address(first_argument).read_user(&mut block))
    {
        return;
    }
    if bytes == 0 || block == 0 {
        return;
    }
    // If the address is still followed, then it was freed in some way that has no probe.
    let key = key_of(block);
    forget(key);
    let id = mix(kernel::now(), &key) | 1;
    let entry = Followed { id, order: 0, partner: 0, process: process.into() };
    let id = if followed::insert(key, &entry) { id } else { 0 };
    ask_for_stack(trigger, stack_kind::ALLOCATION, bytes, id);
}

#[inline(always)]
fn forget(key: u64) {
    if let Some(Followed { id, .. }) = followed::take(key, |_| true) {
        report_free(id);
    }
}

/// For a block of the current process. Pages' keys have their highest bit set.
#[inline(always)]
fn key_of(block: u64) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    block.wrapping_add(u64::from(kernel::current_ids().0).wrapping_mul(ODD)) & (u64::MAX >> 1)
}

#[inline(always)]
fn size(probe: Probe, registers: Address) -> u64 {
    let index = u32::from(probe.size_argument);
    let size = argument(registers, index);
    if probe.effects & effect::MULTIPLIES == 0 {
        return size;
    }
    let count = argument(registers, index.wrapping_sub(1));
    // The product could wrap around if both were large.
    if size.min(count) >> 16 != 0 && size.max(count) >> 32 != 0 || (size | count) >= ABSURD_SIZE {
        return ABSURD_SIZE;
    }
    size.wrapping_mul(count)
}

/// One of the first three. In x86's `pt_regs` they lie in reverse, down from the fifteenth word.
#[inline(always)]
fn argument(registers: Address, index: u32) -> u64 {
    let word = if setting!(is_arm) != 0 { index } else { 14_u32.wrapping_sub(index) };
    registers.read(word.wrapping_mul(8))
}

#[inline(always)]
fn return_address(registers: Address, sp: u64) -> u64 {
    if setting!(is_arm) != 0 {
        return registers.read(8 * 30);
    }
    let mut word = 0;
    Address(sp).read_user(&mut word);
    word
}
