//! The keys of the code that one walk has met, so that recursion reads each function once.

use bytemuck::{Pod, Zeroable};

const SLOTS: usize = 64;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Recent {
    walk: u64,
    /// Each has an address, the number of a walk, and a key.
    slots: [[u64; 3]; SLOTS],
}

impl Recent {
    /// An address can be reused as soon as the thread runs again, so each walk begins with this.
    #[inline(always)]
    pub fn forget(&mut self) {
        self.walk = self.walk.wrapping_add(1);
    }

    /// The key of the code at this address, or 0.
    #[inline(always)]
    pub fn get(&self, address: u64) -> u64 {
        let [known, walk, key] = self.slots[slot_of(address)];
        if (known, walk) == (address, self.walk) { key } else { 0 }
    }

    #[inline(always)]
    pub fn insert(&mut self, address: u64, key: u64) {
        self.slots[slot_of(address)] = [address, self.walk, key];
    }
}

#[inline(always)]
fn slot_of(address: u64) -> usize {
    (crate::mix(0, &address) >> 32) as usize % SLOTS
}
