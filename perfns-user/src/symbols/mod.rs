//! Finds the function at a place in a program, in the kernel, or in generated code.

mod collector;
pub mod debug_folder;
mod debuginfod;
mod demangle;
mod dynamic;
mod elf;
mod frames;
mod go;
mod kernel;
mod lines;
mod object;
mod plt;
mod table;

pub use self::debuginfod::Debuginfod;
pub use self::demangle::demangle;
pub use self::elf::{ElfSummary, has_other_code};
pub use self::kernel::{kernel_build_id, kernel_text_start, read_kallsyms, symbol_address};
pub use self::lines::{Companion, SourceLines};
pub use self::object::Object;
pub use self::table::SymbolTable;
