use gimli::{Register, X86_64};
use perfns_common::MmapCall;
use perfns_common::unwind::{RegisterLayout, Rule, Saved, register, rule_kind};

pub const NAME: &str = "x86_64";
pub const ELF_MACHINE: u16 = 62;
pub const LARGEST_PAGE: u64 = 4 << 10;

/// What the kernel puts before a syscall's name to name its function.
pub const SYSCALL_PREFIX: &str = "__x64_sys_";
/// The tracepoint in the interrupt that a CPU sends itself for work that could not be done at once.
pub const SELF_INTERRUPT: &str = "irq_work_entry";
/// unshare, setns, chroot and pivot_root, for 64-bit and then for 32-bit programs.
pub const SYSCALLS: [u32; 8] = [272, 308, 161, 155, 310, 346, 61, 217];
/// futex and futex_wake.
pub const FUTEX_CALLS: [u32; 2] = [202, 454];
/// The arguments are in rdi, rsi and r10.
pub const MMAP: MmapCall = MmapCall { number: 9, address: 112, length: 104, flags: 56 };
/// The code that a signal handler returns to, which calls rt_sigreturn with a long or a short move.
pub const SIGNAL_RETURNS: &[&[u8]] =
    &[b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05", b"\xb8\x0f\0\0\0\x0f\x05"];

pub const SHORTEST_INSTRUCTION: u64 = 1;

/// In DWARF's order: perf's number for each register, and its word in `pt_regs`.
#[rustfmt::skip]
pub const SAMPLED_REGISTERS: [(u8, u8); 17] = [
    (0, 10), (3, 12), (2, 11), (1, 5), (4, 13), (5, 14), (6, 4), (7, 19),
    (16, 9), (17, 8), (18, 7), (19, 6), (20, 3), (21, 2), (22, 1), (23, 0), (8, 16),
];

pub fn register_layout() -> RegisterLayout {
    RegisterLayout { ip: 16, sp: 19, fp: 4, extra: 5, goroutine: 1, words: 20, address_bits: 63 }
}

pub const GENERATED_RULE: Rule = Rule::by_frame_pointer(rule_kind::GENERATED);
pub const DWARF_SP: Register = X86_64::RSP;
pub const DWARF_FP: Register = X86_64::RBP;
pub const DWARF_EXTRA: Register = X86_64::RBX;

/// The trampoline's stack pointer is at a `ucontext_t`, whose registers follow 40 bytes.
pub const SIGNAL_RULE: Rule = Rule {
    base: register::SP,
    offset: 40 + 8 * 15,
    return_address: Saved::at_sp(40 + 8 * 16),
    fp: Saved::at_sp(40 + 8 * 10),
    extra: Saved::at_sp(40 + 8 * 11),
    ..Rule::bare(rule_kind::SIGNAL)
};

/// The depth in the goroutine's stack is at this offset, and the goroutine after it.
pub const OLD_CGO_RULE: Rule =
    Rule { offset: 40, kind: rule_kind::OLD_CGO_CALL, ..go_rule(0, false) };

/// For a Go function whose stack pointer is `size` bytes below where it was on entry.
pub const fn go_rule(size: i32, has_saved_fp: bool) -> Rule {
    Rule {
        base: register::SP,
        offset: size.saturating_add(8),
        return_address: Saved::at_frame(-8),
        fp: if size > 0 && has_saved_fp {
            Saved::at_frame(-16)
        } else {
            Saved::in_register(register::FP)
        },
        ..Rule::bare(rule_kind::DIRECT)
    }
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
