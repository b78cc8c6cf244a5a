//! Everything that depends on the processor's architecture.

#[cfg_attr(target_arch = "x86_64", path = "x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
mod native;

pub use native::*;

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

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Registers {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    pub link: u64,
}
