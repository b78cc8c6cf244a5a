use gimli::{AArch64, Register};
use perfns_common::MmapCall;
use perfns_common::unwind::{RegisterLayout, Rule, Saved, register, rule_kind};

pub const NAME: &str = "aarch64";
pub const ELF_MACHINE: u16 = 183;
pub const LARGEST_PAGE: u64 = 64 << 10;

/// What the kernel puts before a syscall's name to name its function.
pub const SYSCALL_PREFIX: &str = "__arm64_sys_";
/// The tracepoint in the interrupt that a CPU sends itself for work that could not be done at once.
pub const SELF_INTERRUPT: &str = "ipi_entry";
/// unshare, setns, chroot and pivot_root, for 64-bit and then for 32-bit programs.
pub const SYSCALLS: [u32; 8] = [97, 268, 51, 41, 337, 375, 61, 218];
/// futex and futex_wake.
pub const FUTEX_CALLS: [u32; 2] = [98, 454];
/// The arguments are in x0, x1 and x3.
pub const MMAP: MmapCall = MmapCall { number: 222, address: 0, length: 8, flags: 24 };
/// The code that a signal handler returns to, which calls rt_sigreturn.
pub const SIGNAL_RETURNS: &[&[u8]] = &[b"\x68\x11\x80\xd2\x01\0\0\xd4"];

pub const SHORTEST_INSTRUCTION: u64 = 4;

/// In DWARF's order: perf's number for each register, and its word in `pt_regs`. All three agree.
pub const SAMPLED_REGISTERS: [(u8, u8); 33] = {
    let (mut all, mut number) = ([(0, 0); 33], 0);
    while number < all.len() {
        all[number] = (number as u8, number as u8);
        number += 1;
    }
    all
};

/// A pointer's signature begins above the kernel's choice of address bits. Stacks are at the top.
pub fn register_layout() -> RegisterLayout {
    let on_the_stack = 0_u8;
    let address_bits = (&raw const on_the_stack).addr().ilog2() as u16 + 1;
    RegisterLayout { ip: 32, sp: 31, fp: 29, extra: 30, goroutine: 28, words: 33, address_bits }
}

pub const GENERATED_RULE: Rule = Rule::by_frame_pointer(rule_kind::GENERATED_WITH_LINK);
pub const DWARF_SP: Register = AArch64::SP;
pub const DWARF_FP: Register = AArch64::X29;
pub const DWARF_EXTRA: Register = AArch64::X30;

/// A siginfo_t, the head of a ucontext_t, and the fault address come before the registers.
const SIGNAL_REGISTERS: i64 = 128 + 176 + 8;
pub const SIGNAL_RULE: Rule = Rule {
    base: register::SP,
    offset: SIGNAL_REGISTERS as i32 + 8 * 31,
    return_address: Saved::at_sp(SIGNAL_REGISTERS + 8 * 32),
    fp: Saved::at_sp(SIGNAL_REGISTERS + 8 * 29),
    extra: Saved::at_sp(SIGNAL_REGISTERS + 8 * 30),
    ..Rule::bare(rule_kind::SIGNAL)
};

pub const OLD_CGO_RULE: Rule = Rule::STOP;

/// For a Go function whose stack pointer is `size` bytes below where it was on entry.
pub const fn go_rule(size: i32, has_saved_fp: bool) -> Rule {
    Rule {
        base: register::SP,
        offset: size,
        return_address: if size > 0 {
            Saved::at_sp(0)
        } else {
            Saved::in_register(register::EXTRA)
        },
        fp: if size > 0 && has_saved_fp {
            Saved::at_sp(-8)
        } else {
            Saved::in_register(register::FP)
        },
        ..Rule::bare(rule_kind::DIRECT)
    }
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
