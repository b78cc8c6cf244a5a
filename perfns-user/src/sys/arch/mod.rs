//! Everything that depends on the processor's architecture.

#[cfg(all(test, target_arch = "x86_64"))]
#[expect(dead_code, reason = "it is here to be linted")]
mod aarch64;
#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

use bytemuck::Zeroable;
use gimli::Register;
pub use native::*;
use perfns_common::unwind::{Cursor, register};

pub const IS_ARM: bool = cfg!(target_arch = "aarch64");

/// How the names of the kernel's entries for interrupts and exceptions begin. Those of x86-64 and
/// of aarch64 stand together, because a recording may be read on the other one.
pub const INTERRUPT_ENTRIES: [&str; 6] = [
    "asm_common_interrupt",
    "asm_exc_",
    "asm_fred_entrypoint_",
    "asm_spurious_interrupt",
    "asm_sysvec_",
    "el1h_64_",
];

/// The number by which unwind rules know the register that DWARF gives this one.
pub fn register_number(dwarf: Register) -> Option<u8> {
    match dwarf {
        DWARF_SP => Some(register::SP),
        DWARF_FP => Some(register::FP),
        DWARF_EXTRA => Some(register::EXTRA),
        _ => SAMPLED_REGISTERS.get(usize::from(dwarf.0)).map(|(_, word)| register::SAMPLED + word),
    }
}

/// The innermost frame, from the registers that perf has sampled, by its numbers for them.
pub fn innermost_frame(sampled: impl Fn(u64) -> Option<u64>) -> Cursor {
    let mut cursor = Cursor::zeroed();
    for (number, word) in SAMPLED_REGISTERS {
        cursor.sampled_mut()[usize::from(word)] = sampled(number.into()).unwrap_or(0);
    }
    cursor.begin(register_layout());
    cursor
}
