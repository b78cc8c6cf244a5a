//! Finds a thread's execution context, which is that of the fiber that it runs.
//!
//! It is in a thread-local variable that has no symbol, and whose place depends on all the libraries
//! of the process. So the thread's variables are searched, and the place is remembered.

use bytemuck::{Pod, Zeroable};

use super::{Layout, offset};
use crate::runtime::object::word_at;
use crate::runtime::window::Window;
use crate::runtime::{Sampled, Start};

/// A preloaded allocator can have several kilobytes of variables before Ruby's.
const SEARCHED_WORDS: u32 = 1024;
const SLOTS: usize = 64;
/// On aarch64 a `pthread` ends at the thread pointer, and on x86-64 it begins there.
const PTHREAD_BYTES: u64 = 4096;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ContextFinder {
    /// Each has a process's seed, and how many words its variable is from the thread pointer.
    places: [[u64; 2]; SLOTS],
    /// The same for the last search.
    distance: u64,
    found: u64,
    variables: Window,
}

impl ContextFinder {
    /// Returns its address, or 0.
    #[inline(never)]
    pub fn find<S: Sampled>(&mut self, sampled: &S, start: &Start) -> u64 {
        let [seed, distance] = self.places[slot_of(start)];
        let is_known = seed == start.seed;
        (self.distance, self.found) = (if is_known { distance - 1 } else { 0 }, 0);
        self.variables.forget();
        S::repeat(if is_known { 1 } else { SEARCHED_WORDS }, || {
            self.distance += 1;
            let step = if sampled.is_arm() { 8 } else { 8u64.wrapping_neg() };
            let address = start.thread_pointer.wrapping_add(step.wrapping_mul(self.distance));
            let is_read = self.variables.load(sampled, address, 0);
            if is_read && is_own_context(sampled, start, self.variables.word(0)) {
                self.found = self.variables.word(0);
            }
            is_read && self.found == 0
        });
        S::opaque(&self.found)
    }

    /// The last context had frames. Before it has, it may have been found on the stack instead.
    #[inline(always)]
    pub fn confirm(&mut self, start: &Start) {
        self.places[slot_of(start)] = [start.seed, self.distance];
    }
}

#[inline(always)]
fn slot_of(start: &Start) -> usize {
    (start.seed >> 32) as usize % SLOTS
}

#[inline(never)]
fn is_own_context<S: Sampled>(sampled: &S, start: &Start, context: u64) -> bool {
    let layout: &Layout = start.layout();
    let thread = word_at(sampled, context, offset::CONTEXT_THREAD);
    if thread == 0 || word_at(sampled, thread, layout.thread_context) != context {
        return false;
    }
    let native = if layout.thread_native == 0 {
        thread
    } else {
        word_at(sampled, thread, layout.thread_native)
    };
    start.thread_pointer.wrapping_sub(word_at(sampled, native, layout.thread_id)) < PTHREAD_BYTES
}
