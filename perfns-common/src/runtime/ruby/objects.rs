//! Reads Ruby's strings, arrays, symbols and classes.

use bytemuck::{Pod, Zeroable};

use super::{Layout, class_storage, offset};
use crate::runtime::object::{Object, word_at};
use crate::runtime::{Sampled, Start};

// The low bits of an object's flags.
const TYPE_MASK: u64 = 0x1f;
const CLASS: u64 = 2;
const MODULE: u64 = 3;
const STRING: u64 = 5;
const ARRAY: u64 = 7;
const IS_FROZEN: u64 = 1 << 11;
/// `FL_USER1`. It is set if a string's bytes are elsewhere, and if an array's items are not.
const STORAGE_FLAG: u64 = 1 << 13;
const PACKED_LENGTH_SHIFT: u64 = 14;
/// The last field of an `RString` and of an `RArray`.
const LAST_FIELD: u16 = 32;
/// `ID_ENTRY_UNIT`. Each symbol takes two items, of which its name is the first.
const SYMBOLS_PER_ARRAY: u64 = 512;
/// The bits of an id that tell what kind of name it is. They are 0 for the hidden variables of a class.
const ID_SCOPE: u64 = 0xe;
const MAX_SEARCHED_VARIABLES: u32 = 32;

/// Working memory.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Objects {
    /// The address and the length of the bytes of the last string.
    pub text: [u64; 2],
    /// Where a search of a table is, how many entries it has left, and what it has found.
    entry: u64,
    entries: u64,
    found: u64,
    object: Object<2>,
}

impl Objects {
    /// Sets `text`, which is empty if this is no string. Returns whether it is one.
    #[inline(never)]
    pub fn string<S: Sampled>(&mut self, sampled: &S, layout: &Layout, value: u64) -> bool {
        let is_string = self.load(sampled, value) == STRING;
        let flags = self.object.word(0);
        self.text = match flags & STORAGE_FLAG {
            _ if !is_string => [0; 2],
            0 if layout.has_packed_strings != 0 => {
                [value + 16, flags >> PACKED_LENGTH_SHIFT & 0x1f]
            }
            0 => [value + 24, self.object.word(16)],
            _ => [self.object.word(24), self.object.word(16)],
        };
        is_string
    }

    /// An array's item, or 0. The array must be that long.
    #[inline(never)]
    pub fn item<S: Sampled>(&mut self, sampled: &S, array: u64, index: u64) -> u64 {
        if self.load(sampled, array) != ARRAY {
            return 0;
        }
        let items =
            if self.object.word(0) & STORAGE_FLAG != 0 { array + 16 } else { self.object.word(32) };
        word_at(sampled, items.wrapping_add(index.wrapping_mul(8)), 0)
    }

    /// The string of the symbol with this id, or 0.
    #[inline(always)]
    pub fn symbol<S: Sampled>(&mut self, sampled: &S, start: &Start, id: u64) -> u64 {
        let layout: &Layout = start.layout();
        if layout.symbols == 0 || id == 0 {
            return 0;
        }
        let serial = if id > layout.last_operator.into() { id >> 4 } else { id };
        let arrays = word_at(sampled, start.variable(layout.symbols), offset::SYMBOLS_NAMES);
        let array = self.item(sampled, arrays, serial / SYMBOLS_PER_ARRAY);
        self.item(sampled, array, serial % SYMBOLS_PER_ARRAY * 2)
    }

    /// The class or module whose singleton class this is, or 0 if it is an ordinary object's. `None`
    /// if it is no singleton class.
    #[inline(always)]
    pub fn attached_class<S: Sampled>(
        &mut self,
        sampled: &S,
        layout: &Layout,
        class: u64,
    ) -> Option<u64> {
        let flags = word_at(sampled, class, 0);
        let is_singleton =
            flags & TYPE_MASK == CLASS && flags >> (layout.singleton_bit % 32) & 1 != 0;
        is_singleton.then(|| self.hidden_variable(sampled, layout, class, true))
    }

    /// The string that has a class's or a module's whole name, or 0.
    #[inline(always)]
    pub fn class_path<S: Sampled>(&mut self, sampled: &S, layout: &Layout, class: u64) -> u64 {
        self.hidden_variable(sampled, layout, class, false)
    }

    #[inline(never)]
    fn hidden_variable<S: Sampled>(
        &mut self,
        sampled: &S,
        layout: &Layout,
        class: u64,
        is_attached: bool,
    ) -> u64 {
        let is_wanted = |value| match word_at(sampled, value, 0) {
            flags if is_attached => matches!(flags & TYPE_MASK, CLASS | MODULE),
            flags => flags & (TYPE_MASK | IS_FROZEN) == STRING | IS_FROZEN,
        };
        self.found = match layout.class_storage {
            class_storage::FIELDS => word_at(
                sampled,
                class,
                if is_attached { layout.class_attached } else { layout.class_path },
            ),
            // `rb_classext_t.iv_ptr`
            class_storage::ARRAY => word_at(sampled, word_at(sampled, class, 32), 0),
            _ => {
                // `RClass.ptr`, its `iv_tbl`, and that one's `entries` and `entries_bound`.
                let table = word_at(sampled, word_at(sampled, class, 24), 8);
                (self.entry, self.entries, self.found) =
                    (word_at(sampled, table, 48), word_at(sampled, table, 40), 0);
                S::repeat(MAX_SEARCHED_VARIABLES, || {
                    // An entry has a hash, a key and a value.
                    if self.entries == 0 || !self.object.load(sampled, self.entry, 16) {
                        return false;
                    }
                    (self.entry, self.entries) = (self.entry + 24, self.entries - 1);
                    if self.object.word(8) & ID_SCOPE == 0 && is_wanted(self.object.word(16)) {
                        self.found = self.object.word(16);
                    }
                    self.found == 0
                });
                S::opaque(&self.found)
            }
        };
        if is_wanted(self.found) { self.found } else { 0 }
    }

    /// Returns the object's type, or 0.
    #[inline(always)]
    fn load<S: Sampled>(&mut self, sampled: &S, value: u64) -> u64 {
        if self.object.load(sampled, value, LAST_FIELD) {
            self.object.word(0) & TYPE_MASK
        } else {
            0
        }
    }
}
