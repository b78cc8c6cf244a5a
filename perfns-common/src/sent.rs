//! The tables of what has been sent already. They are plain arrays, which need no lock: a key has
//! one slot, and a key that loses its slot to another is merely sent again.

use crate::FileVersion;

pub const SENT_SLOTS: u32 = 1 << 14;

/// Adds a word to a digest.
#[inline(always)]
pub fn mix(digest: u64, word: &u64) -> u64 {
    (digest.rotate_left(23) ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// The slot that holds `key` if it has been sent. No key is 0.
#[inline(always)]
pub fn sent_slot(key: u64) -> u32 {
    (mix(0, &key) >> 32) as u32 % SENT_SLOTS
}

impl FileVersion {
    #[inline(always)]
    pub fn sent_key(&self) -> u64 {
        bytemuck::cast_ref::<_, [u64; size_of::<Self>() / 8]>(self).iter().fold(0, mix) | 1
    }
}
