//! What is known of a file's code.

pub mod code_segment;
pub mod frame_table;
pub mod globals;
pub mod go_values;
pub mod signal_returns;
pub mod source_line;
pub mod symbol;
