//! Finds the function at a place in a program, in the kernel, or in generated code.

mod demangle;
mod dynamic;
mod elf;
mod frames;
mod go;
mod jit;
mod kernel;
mod lines;
mod object;
mod plt;
mod range_index;
mod reason;
mod signal_returns;
mod table;

pub use self::demangle::demangle;
pub use self::elf::{ElfSummary, Segment, has_other_code, map_file, release_pages};
pub use self::frames::{Coverage, FrameInfo};
pub use self::jit::{JitChange, JitCode, JitEntry};
pub use self::kernel::{kernel_build_id, kernel_text_start, symbol_address};
pub use self::lines::SourceLines;
pub use self::object::{Description, Object};
pub use self::range_index::{RangeIndex, Ranged};
pub use self::reason::Reason;
pub use self::signal_returns::SignalReturns;
pub use self::table::{Symbol, SymbolTable};
