//! Where each version of Ruby has what we read. Tests compare the frames with Ruby's own backtraces.

use bytemuck::{Pod, Zeroable};

/// Offsets in bytes, unless a field says otherwise.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    /// From the landmark to `ruby_global_symbols`, or 0 if that was not found.
    pub symbols: i32,
    /// The number that `ruby_global_symbols` begins with, by which it is found in a stripped file.
    pub builtin_symbols: u16,
    /// `tLAST_OP_ID`. An id up to this is its own serial number.
    pub last_operator: u16,
    // In `rb_thread_t`: `ec`, and `nt` or else 0. The thread's id is in that, or in the thread itself.
    pub thread_context: u16,
    pub thread_native: u16,
    pub thread_id: u16,
    /// The size of `rb_control_frame_t`.
    pub frame_size: u16,
    /// `rb_iseq_constant_body.insns_info`
    pub body_lines: u16,
    /// `rb_iseq_constant_body.location.code_location.beg_pos`, which has a line and a column.
    pub body_place: u16,
    /// One of [`class_storage`].
    pub class_storage: u16,
    // In `RClass` and the `rb_classext_t` after it: `classpath` and `attached_object`.
    pub class_path: u16,
    pub class_attached: u16,
    /// The number of the bit of `FL_SINGLETON`.
    pub singleton_bit: u16,
    /// Nonzero if a short string has its length among its flags.
    pub has_packed_strings: u16,
    /// Nonzero if `location.first_lineno` is one of Ruby's integers, and not C's.
    pub has_tagged_first_line: u16,
}

/// Where a class has its path, and a singleton class its object.
pub mod class_storage {
    /// Among its instance variables, in a hash table.
    pub const TABLE: u16 = 0;
    /// In the first of its instance variables.
    pub const ARRAY: u16 = 1;
    pub const FIELDS: u16 = 2;
}

impl Layout {
    pub fn of(major: u32, minor: u32) -> Option<Self> {
        Some(match (major, minor) {
            (3, 1) => V3_1,
            (3, 2) => V3_2,
            (3, 3) => V3_3,
            (3, 4) => V3_4,
            (4, 0) => V4_0,
            _ => return None,
        })
    }
}

const V3_1: Layout = Layout {
    symbols: 0,
    builtin_symbols: 238,
    last_operator: 169,
    thread_context: 40,
    thread_native: 0,
    thread_id: 80,
    frame_size: 64,
    body_lines: 120,
    body_place: 100,
    class_storage: class_storage::TABLE,
    class_path: 0,
    class_attached: 0,
    singleton_bit: 12,
    has_packed_strings: 1,
    has_tagged_first_line: 1,
};

const V3_2: Layout = Layout {
    builtin_symbols: 241,
    thread_context: 48,
    thread_native: 40,
    thread_id: 8,
    body_lines: 112,
    body_place: 96,
    class_storage: class_storage::ARRAY,
    has_packed_strings: 0,
    has_tagged_first_line: 0,
    ..V3_1
};

const V3_3: Layout = Layout {
    thread_id: 16,
    frame_size: 56,
    class_storage: class_storage::FIELDS,
    class_path: 152,
    class_attached: 128,
    ..V3_2
};

const V3_4: Layout = Layout { builtin_symbols: 246, last_operator: 170, singleton_bit: 13, ..V3_3 };

const V4_0: Layout =
    Layout { builtin_symbols: 251, last_operator: 171, class_attached: 136, ..V3_4 };

/// The offsets that all those versions share.
pub(super) mod offset {
    // In `rb_execution_context_t`: `vm_stack`, `vm_stack_size`, `cfp` and `thread_ptr`.
    pub const CONTEXT_STACK: u16 = 0;
    pub const CONTEXT_STACK_WORDS: u16 = 8;
    pub const CONTEXT_FRAME: u16 = 16;
    pub const CONTEXT_THREAD: u16 = 48;
    // In `rb_control_frame_t`: `pc`, `iseq` and `ep`.
    pub const FRAME_INSTRUCTION: u16 = 0;
    pub const FRAME_CODE: u16 = 16;
    pub const FRAME_ENVIRONMENT: u16 = 32;
    // From two words below an `ep`: the method entry, the outer environment, and the flags.
    pub const ENVIRONMENT_METHOD: u16 = 0;
    pub const ENVIRONMENT_OUTER: u16 = 8;
    pub const ENVIRONMENT_FLAGS: u16 = 16;
    /// `vm_svar.cref_or_me`
    pub const SPECIAL_METHOD: u16 = 8;
    // In `rb_callable_method_entry_t`: `def` and `owner`.
    pub const ENTRY_DEFINITION: u16 = 16;
    pub const ENTRY_OWNER: u16 = 32;
    // In `rb_method_definition_t`: `body.iseq.iseqptr`, `original_id` and `method_serial`.
    pub const DEFINITION_CODE: u16 = 8;
    pub const DEFINITION_NAME: u16 = 32;
    pub const DEFINITION_SERIAL: u16 = 40;
    /// `rb_iseq_t.body`
    pub const CODE_BODY: u16 = 16;
    // In that: `iseq_size`, `iseq_encoded`, and the location's `pathobj`, `label` and `first_lineno`.
    pub const BODY_WORDS: u16 = 4;
    pub const BODY_INSTRUCTIONS: u16 = 8;
    pub const BODY_PATH: u16 = 64;
    pub const BODY_LABEL: u16 = 80;
    pub const BODY_FIRST_LINE: u16 = 88;
    // In its `insns_info`: `size` and `succ_index_table`.
    pub const LINES_COUNT: u16 = 16;
    pub const LINES_INDEX: u16 = 24;
    /// `rb_symbols_t.ids`
    pub const SYMBOLS_NAMES: u16 = 16;
}
