//! The tables of what has been sent already. They are plain arrays, which need no lock: a key has
//! one slot, and a key that loses its slot to another is merely sent again.

use crate::FileVersion;

pub const SENT_SLOTS: u32 = 1 << 14;

/// A virtual machine has one key for each place in its code that is sampled.
pub const SENT_CODE_SLOTS: u32 = 1 << 17;

/// Adds a word to a digest.
#[inline(always)]
pub fn mix(digest: u64, word: &u64) -> u64 {
    (digest.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The slot that holds `key` if it has been sent. No key is 0.
#[inline(always)]
pub fn sent_slot(key: u64) -> u32 {
    // Only the top bits of a product depend on all of the key, whose own top bit marks a v1 cgroup.
    (mix(0, &key) >> (64 - SENT_SLOTS.ilog2())) as u32
}

#[inline(always)]
pub fn sent_code_slot(key: u64) -> u32 {
    (mix(0, &key) >> (64 - SENT_CODE_SLOTS.ilog2())) as u32
}

impl FileVersion {
    #[inline(always)]
    pub fn sent_key(&self) -> u64 {
        bytemuck::cast_ref::<_, [u64; size_of::<Self>() / 8]>(self).iter().fold(0, mix) | 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_v1_cgroup_never_has_the_slot_of_the_v2_one_with_its_number() {
        assert!((1..10_000).all(|id| sent_slot(id) != sent_slot(id | crate::LEGACY_CGROUP)));
    }
}
