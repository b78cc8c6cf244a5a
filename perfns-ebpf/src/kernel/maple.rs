//! Reads the maple tree that holds a process's mappings, without its lock.
//!
//! `bpf_find_vma` answers for one address in each interrupt, which would leave callers out. A
//! racing change can derail this walk, so callers check what it finds.

use crate::kernel::{self, Address, Walk, at};

const NODE_ALIGNMENT: u64 = 256;
/// The slots on the way down the tallest tree.
const MAX_SEEK_STEPS: u32 = 96;

/// A position in the tree. It is in a map because the verifier would trace every value on the stack.
#[repr(C)]
pub struct Cursor {
    pub mm: Address,
    /// The address that is looked for.
    pub next: u64,
    /// The mapping that was found there, or null for a hole, and its last address.
    pub entry: Address,
    pub last: u64,
    /// The tagged pointer to the current node, or 0 to start again from the root.
    node: u64,
    /// The highest address that the node covers.
    node_last: u64,
    slot: u32,
    has_found: u32,
}

impl Cursor {
    #[inline(always)]
    pub fn start(&mut self, mm: Address, address: u64) {
        (self.mm, self.next, self.node, self.has_found) = (mm, address, 0, 0);
    }

    /// Looks at one slot, and returns whether it is the one for `next`.
    #[inline(always)]
    pub fn step(&mut self) -> bool {
        if self.node == 0 {
            self.enter(self.mm.read(at!(mm_tree_root)), u64::MAX);
            return false;
        }
        let node = Address(self.node & !(NODE_ALIGNMENT - 1));
        let node_type = (self.node >> 3) as u32 & 0xf;
        let slots =
            if node_type == at!(maple_gapped) { at!(maple_gapped_slots) } else { at!(maple_slots) };

        // A pivot is the last address of its slot. The node's final slot has none.
        let slot_offset = self.slot.wrapping_mul(8);
        let pivot_offset = at!(maple_pivots).wrapping_add(slot_offset);
        let pivot = if pivot_offset < slots { node.read(pivot_offset) } else { 0 };
        let last = if pivot == 0 && self.slot > 0 { self.node_last } else { pivot };
        self.slot += 1;
        if last < self.next {
            return false;
        }
        let entry = node.plus(slots).follow(slot_offset);
        if node_type != at!(maple_leaf) {
            self.enter(entry.0, last);
            return false;
        }
        (self.entry, self.last) = (entry, last);
        true
    }

    /// Moves past what was found. `next` is 0 at the end of the address space.
    #[inline(always)]
    pub fn advance(&mut self) {
        // Going back to the root after each leaf spares a stack of parents.
        if self.last >= self.node_last {
            self.node = 0;
        }
        self.next = self.last.wrapping_add(1);
    }

    /// Finds what is at `address`, and returns whether that worked.
    #[inline(never)]
    pub fn seek(&mut self, mm: Address, address: u64) -> bool {
        self.start(mm, address);
        kernel::run(&mut Seek(self), MAX_SEEK_STEPS);
        kernel::opaque(&self.has_found) != 0
    }

    #[inline(always)]
    fn enter(&mut self, node: u64, last: u64) {
        (self.node, self.node_last, self.slot) = (node, last, 0);
    }
}

struct Seek<'a>(&'a mut Cursor);

impl Walk for Seek<'_> {
    #[inline(always)]
    fn step(&mut self) -> bool {
        let has_found = self.0.step();
        self.0.has_found = has_found.into();
        !has_found
    }
}
