use framehop::x86_64::UnwindRegsX86_64;
use gimli::{Register, X86_64};
use perfns_common::MmapCall;

use super::Registers;

pub const NAME: &str = "x86_64";
pub const ELF_MACHINE: u16 = 62;
pub const LARGEST_PAGE: u64 = 4 << 10;

/// What the kernel puts before a syscall's name to name its function.
pub const SYSCALL_PREFIX: &str = "__x64_sys_";
/// unshare, setns, chroot and pivot_root, for 64-bit and then for 32-bit programs.
pub const SYSCALLS: [u32; 8] = [272, 308, 161, 155, 310, 346, 61, 217];
/// The arguments are in rdi, rsi and r10.
pub const MMAP: MmapCall = MmapCall { number: 9, address: 112, length: 104, flags: 56 };
/// The code that a signal handler returns to, which calls rt_sigreturn with a long or a short move.
pub const SIGNAL_RETURNS: &[&[u8]] =
    &[b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];

// perf's numbers for the registers that unwinding needs.
pub const PERF_FP: u64 = 6;
pub const PERF_SP: u64 = 7;
pub const PERF_IP: u64 = 8;
pub const PERF_LINK: Option<u64> = None;

/// The registers that the unwinder tracks, and so can find a frame from.
pub const FRAME_BASES: [Register; 2] = [X86_64::RSP, X86_64::RBP];

pub fn unwind_registers(registers: Registers) -> UnwindRegsX86_64 {
    UnwindRegsX86_64::new(registers.ip, registers.sp, registers.fp)
}

/// The registers that a signal interrupted, from the `ucontext_t` at the trampoline's `sp`.
pub fn interrupted_registers(sp: u64, read: impl Fn(u64) -> Option<u64>) -> Option<Registers> {
    let saved = |index: u64| read(sp.checked_add(40 + 8 * index)?);
    Some(Registers { ip: saved(16)?, sp: saved(15)?, fp: saved(10)?, link: 0 })
}

/// The stubs in a PLT section at `address`, as (stub address, size, the GOT slot it jumps through).
pub fn plt_stubs(code: &[u8], address: u64, entry_size: u64) -> Vec<(u64, u64, u64)> {
    const JUMP_THROUGH_SLOT: [u8; 2] = [0xff, 0x25];
    let size = if entry_size == 8 { 8 } else { 16 };
    let stub = |(index, stub): (usize, &[u8])| {
        // The jump may follow an endbr64, a bnd prefix or mold's move of the index.
        let at = [0, 1, 4, 5, 10]
            .into_iter()
            .find(|&at| stub.get(at..at + 2).is_some_and(|opcode| opcode == JUMP_THROUGH_SLOT))?;
        let distance = i32::from_le_bytes(*stub.get(at + 2..)?.first_chunk()?);
        let start = address.wrapping_add((index * size) as u64);
        let slot = start.wrapping_add(at as u64 + 6).wrapping_add_signed(distance.into());
        Some((start, size as u64, slot))
    };
    code.chunks_exact(size).enumerate().filter_map(stub).collect()
}
