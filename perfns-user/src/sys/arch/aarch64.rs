use framehop::aarch64::{PtrAuthMask, UnwindRegsAarch64};
use gimli::{AArch64, Register};
use perfns_common::MmapCall;

use super::Registers;

pub const NAME: &str = "aarch64";
pub const ELF_MACHINE: u16 = 183;
pub const LARGEST_PAGE: u64 = 64 << 10;

/// What the kernel puts before a syscall's name to name its function.
pub const SYSCALL_PREFIX: &str = "__arm64_sys_";
/// unshare, setns, chroot and pivot_root, for 64-bit and then for 32-bit programs.
pub const SYSCALLS: [u32; 8] = [97, 268, 51, 41, 337, 375, 61, 218];
/// The arguments are in x0, x1 and x3.
pub const MMAP: MmapCall = MmapCall { number: 222, address: 0, length: 8, flags: 24 };
/// The code that a signal handler returns to, which calls rt_sigreturn.
pub const SIGNAL_RETURNS: &[&[u8]] = &[b"\x68\x11\x80\xd2\x01\0\0\xd4"];

// perf's numbers for the registers that unwinding needs.
pub const PERF_FP: u64 = 29;
pub const PERF_SP: u64 = 31;
pub const PERF_IP: u64 = 32;
pub const PERF_LINK: Option<u64> = Some(30);

/// The registers that the unwinder tracks, and so can find a frame from.
pub const FRAME_BASES: [Register; 2] = [AArch64::SP, AArch64::X29];

pub fn unwind_registers(registers: Registers) -> UnwindRegsAarch64 {
    let addresses_of_48_bits = PtrAuthMask(u64::MAX >> 16);
    let Registers { link, sp, fp, .. } = registers;
    UnwindRegsAarch64::new_with_ptr_auth_mask(addresses_of_48_bits, link, sp, fp)
}

/// The registers that a signal interrupted, from the signal frame at the trampoline's `sp`.
pub fn interrupted_registers(sp: u64, read: impl Fn(u64) -> Option<u64>) -> Option<Registers> {
    // A siginfo_t, the head of a ucontext_t, and the fault address come first.
    let saved = |index: u64| read(sp.checked_add(128 + 176 + 8 + 8 * index)?);
    Some(Registers { ip: saved(32)?, sp: saved(31)?, fp: saved(29)?, link: saved(30)? })
}

/// The stubs in a PLT section at `address`, as (stub address, size, the GOT slot it jumps through).
pub fn plt_stubs(code: &[u8], address: u64, _entry_size: u64) -> Vec<(u64, u64, u64)> {
    let words: Vec<_> = code.as_chunks().0.iter().map(|word| u32::from_le_bytes(*word)).collect();
    let stub = |(index, pair): (usize, &[u32])| {
        // adrp x16, PAGE; ldr x17, [x16, OFFSET]
        let (adrp, ldr) = (pair[0], pair[1]);
        if adrp & 0x9f00_001f != 0x9000_0010 || ldr & 0xffc0_03ff != 0xf940_0211 {
            return None;
        }
        let pages = (((adrp >> 5 & 0x7_ffff) << 2 | adrp >> 29 & 3) as i32) << 11 >> 11;
        let start = address.wrapping_add(4 * index as u64);
        let page = (start & !0xfff).wrapping_add_signed(i64::from(pages) << 12);
        Some((start, 16, page.wrapping_add(u64::from(ldr >> 10 & 0xfff) * 8)))
    };
    words.windows(2).enumerate().filter_map(stub).collect()
}
