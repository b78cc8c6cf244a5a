//! The samples of memory that have not been freed.
//!
//! Nearly all that is freed is no sample, and a lookup in the hash map would cost as much as the rest of the
//! hook. So an array counts the entries by some bits of their keys. A count may be too high, never too low.

#![cfg_attr(target_arch = "bpf", expect(unsafe_code, reason = "the target has no atomic addition"))]

use perfns_common::memory::{FOLLOWED_COUNTS, Followed};

use super::definitions::{FOLLOWED, FOLLOWED_BY_BITS, value};

/// Returns whether there was room.
#[inline(always)]
pub fn insert(key: u64, entry: &Followed) -> bool {
    let Some(count) = count_of(key) else { return false };
    add(count, 1);
    let is_in = FOLLOWED.insert(key, entry, 0).is_ok();
    if !is_in {
        add(count, u32::MAX);
    }
    is_in
}

/// Removes the entry, if there is one and it is wanted.
#[inline(always)]
pub fn take(key: u64, is_wanted: impl Fn(&Followed) -> bool) -> Option<Followed> {
    let count = count_of(key).filter(|count| **count != 0)?;
    let entry = *value(FOLLOWED.get_ptr_mut(key)).filter(|entry| is_wanted(entry))?;
    if FOLLOWED.remove(key).is_ok() {
        add(count, u32::MAX);
    }
    Some(entry)
}

/// Neighbouring pages, which are often freed together, share a cache line.
#[inline(always)]
fn count_of(key: u64) -> Option<&'static mut u32> {
    value(FOLLOWED_BY_BITS.get_ptr_mut((key >> 6) as u32 % FOLLOWED_COUNTS))
}

#[inline(always)]
fn add(count: &mut u32, change: u32) {
    #[cfg(target_arch = "bpf")]
    // SAFETY: a reference is valid for writes.
    unsafe {
        core::arch::asm!("lock *(u32 *)({} + 0) += {}", in(reg) count, in(reg) u64::from(change));
    }
    #[cfg(not(target_arch = "bpf"))]
    {
        *count = count.wrapping_add(change);
    }
}
