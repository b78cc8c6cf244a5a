//! The kernel side of perfns: keeps the thread map current, and reports changes and mapped files.
//!
//! `cargo xtask build-ebpf` builds it. For the host it compiles to an empty program, so that the
//! workspace's lints cover it.

#![cfg_attr(target_arch = "bpf", no_std, no_main, feature(asm_experimental_arch))]

// From the bottom floor up. A room imports only from those below it.
mod kernel;

mod maps;

mod tracking;

mod runtimes;

mod unwinding;

mod programs;

#[cfg(not(target_arch = "bpf"))]
fn main() {}

#[cfg(target_arch = "bpf")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // The verifier rejects this loop, so a program that loads cannot panic.
    loop {}
}
