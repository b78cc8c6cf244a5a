//! A copy of one of a runtime's structures.

use bytemuck::{Pod, Zeroable};

use super::Sampled;

/// It has room for this many times 32 bytes.
#[repr(transparent)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Object<const SIZE: usize = 8>([[u64; 4]; SIZE]);

impl<const SIZE: usize> Object<SIZE> {
    const WORDS: usize = 4 * SIZE;

    /// Copies up to the word that has the field at `last`. The page after that may not be there.
    #[inline(always)]
    pub fn load<S: Sampled>(&mut self, sampled: &S, address: u64, last: u16) -> bool {
        let len = 8 * (usize::from(last) / 8 % Self::WORDS + 1);
        may_be_address(address) && sampled.read(address, &mut bytemuck::bytes_of_mut(self)[..len])
    }

    #[inline(always)]
    pub fn word(&self, offset: u16) -> u64 {
        self.0.as_flattened()[usize::from(offset) / 8 % Self::WORDS]
    }

    #[inline(always)]
    pub fn number(&self, offset: u16) -> u32 {
        (self.word(offset) >> (8 * (offset % 8))) as u32
    }

    #[inline(always)]
    pub fn short(&self, offset: u16) -> u16 {
        self.number(offset) as u16
    }
}

/// Spares a fault, which takes ten times as long as a read.
#[inline(always)]
pub fn may_be_address(word: u64) -> bool {
    word >= 1 << 16 && word.is_multiple_of(8)
}

/// 0 if it cannot be read.
#[inline(always)]
pub fn word_at<S: Sampled>(sampled: &S, address: u64, offset: u16) -> u64 {
    let mut word = [0; 8];
    let is_read =
        may_be_address(address) && sampled.read(address.wrapping_add(offset.into()), &mut word);
    if is_read { u64::from_le_bytes(word) } else { 0 }
}

/// What is at any address, or zeros.
#[inline(always)]
pub fn value_at<S: Sampled, T: Pod>(sampled: &S, address: u64) -> T {
    let mut value = T::zeroed();
    sampled.read(address, bytemuck::bytes_of_mut(&mut value));
    value
}
