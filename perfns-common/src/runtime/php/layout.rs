//! Where each version of PHP has what we read. Tests compare the frames with PHP's own backtraces.

use bytemuck::{Pod, Zeroable};

/// Offsets in bytes.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Layout {
    /// From the landmark to `executor_globals`, or in a thread-safe build to `executor_globals_offset`.
    pub globals: i32,
    pub is_thread_safe: u16,
    /// `zend_executor_globals.current_execute_data`
    pub current_frame: u16,
    // In `zend_op_array`: `last`, `opcodes`, `filename` and `line_start`.
    pub instruction_count: u16,
    pub instructions: u16,
    pub file: u16,
    pub first_line: u16,
}

impl Layout {
    /// That of PHP 8 with this second number.
    pub fn of(minor: u32) -> Option<Self> {
        let (current_frame, instruction_count, instructions, file) = match minor {
            1 => (488, 68, 72, 144),
            2 => (488, 80, 88, 152),
            3 => (488, 76, 80, 144),
            4 => (488, 96, 104, 168),
            5 => (512, 96, 104, 168),
            _ => return None,
        };
        let first_line = file + 8;
        Some(Self {
            current_frame,
            instruction_count,
            instructions,
            file,
            first_line,
            ..Self::zeroed()
        })
    }
}

/// The offsets that all those versions share.
pub mod offset {
    // In `zend_execute_data`: `opline`, `func`, `This`, its `type_info`, and `prev_execute_data`.
    pub const FRAME_INSTRUCTION: u16 = 0;
    pub const FRAME_FUNCTION: u16 = 24;
    pub const FRAME_THIS: u16 = 32;
    pub const FRAME_FLAGS: u16 = 40;
    pub const FRAME_CALLER: u16 = 48;
    // In `zend_function`: `type`, `function_name` and `scope`.
    pub const FUNCTION_TYPE: u16 = 0;
    pub const FUNCTION_NAME: u16 = 8;
    pub const FUNCTION_CLASS: u16 = 16;
    /// `zend_class_entry.name`
    pub const CLASS_NAME: u16 = 8;
    // In `zend_string`: `len` and `val`.
    pub const STRING_LENGTH: u16 = 16;
    pub const STRING_DATA: u16 = 24;
    /// `zend_op.lineno`
    pub const INSTRUCTION_LINE: u16 = 24;
    // In `zend_generator`: `execute_data` and `node.parent`.
    pub const GENERATOR_FRAME: u16 = 56;
    pub const GENERATOR_DELEGATE: u16 = 152;
    /// `tsrm_tls_entry.thread_id`
    pub const THREAD_ID: u16 = 16;
}

/// The values of `CodeHead::shape`, which are those of `zend_function.type`. The text has the
/// function's name, its file and its class.
pub mod shape {
    pub const INTERNAL: u8 = 1;
    pub const USER: u8 = 2;
    pub const EVAL: u8 = 4;
}
