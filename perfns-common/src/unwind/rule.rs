//! How to get from one place in the code to its caller.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

const PAGE_BITS: u32 = 12;

/// The numbers by which rules refer to registers.
pub mod register {
    // These three are followed from frame to frame.
    pub const SP: u8 = 0;
    pub const FP: u8 = 1;
    /// rbx, from which the dynamic loader finds its frame, or aarch64's link register.
    pub const EXTRA: u8 = 2;
    /// From here on are the words of `pt_regs`, which hold in the innermost frame and as far as rules keep them.
    pub const SAMPLED: u8 = 3;
    pub const COUNT: usize = SAMPLED as usize + 33;
}

/// The values of [`Rule::kind`].
pub mod rule_kind {
    /// No table says. The recorder may yet work it out from the code.
    pub const UNKNOWN: u8 = 0;
    /// Nothing is certain from here on.
    pub const STOP: u8 = 1;
    /// The thread's first function.
    pub const FIRST: u8 = 2;
    /// The frame's address is the base register plus the offset.
    pub const DIRECT: u8 = 3;
    /// The frame's address is stored there instead, less the addend. The stack may be realigned.
    pub const INDIRECT: u8 = 4;
    /// The same, but the next function was interrupted and made no call.
    pub const SIGNAL: u8 = 5;
    /// Generated code, which is taken to keep a frame pointer unless the stack speaks against it.
    pub const GENERATED: u8 = 6;
    /// A function with a frame pointer that goes on with another stack, as Go's runtime has them.
    pub const SWITCH: u8 = 7;
    /// The same without a frame pointer, so that its caller is lost.
    pub const BARE_SWITCH: u8 = 8;
    /// The call into C of Go before 1.21, which has no frame pointer but notes where it left off.
    pub const OLD_CGO_CALL: u8 = 9;
    /// Generated code, where a call puts its return address in the link register.
    pub const GENERATED_WITH_LINK: u8 = 10;
    /// Generated code that may have no frame, so that the frame pointer may skip its caller.
    pub const MAYBE_FRAMELESS: u8 = 11;
    /// A function of Go's that has left a goroutine's stack for the thread's own. The base register has
    /// `g0`, and the offset is that of `m.curg`. The goroutine's `sched` has the stack pointer, which the
    /// addend makes the frame's address. `sched` stands in for the frame pointer.
    pub const ON_SYSTEM_STACK: u8 = 12;
    /// Go's call into C on aarch64. It notes the goroutine and the depth in its stack, above which is a
    /// frame as large as the addend.
    pub const CGO_CALL_WITH_LINK: u8 = 13;
    /// Generated code on x86-64 that pushes a few registers, and that only its interpreter calls. See
    /// [`Rule::called_from`](super::Rule::called_from).
    pub const CALLED_FROM: u8 = 14;
}

/// The values of [`Rule::reads_code`]: in which frames the rule gives way to one that the recorder
/// has worked out from the instructions at that place.
pub mod reads_code {
    pub const NEVER: u8 = 0;
    pub const IN_LEAF: u8 = 1;
    pub const ALWAYS: u8 = 2;
}

/// A frame's address is the stack pointer that its caller has once it has returned.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Rule {
    pub kind: u8,
    pub base: u8,
    pub addend: i16,
    pub offset: i32,
    pub return_address: Saved,
    pub fp: Saved,
    pub extra: Saved,
    pub reads_code: u8,
    /// Nonzero if the other sampled registers, as far as they held here, hold in the caller too.
    pub keeps_sampled: u8,
}

impl Rule {
    pub const UNKNOWN: Self = Self::bare(rule_kind::UNKNOWN);
    pub const STOP: Self = Self::bare(rule_kind::STOP);
    pub const FIRST: Self = Self::bare(rule_kind::FIRST);

    /// The frame pointer leads to the caller's, and to the return address after it.
    pub const fn by_frame_pointer(kind: u8) -> Self {
        let (return_address, fp) = (Saved::at_fp(8), Saved::at_fp(0));
        Self { base: register::FP, offset: 16, return_address, fp, ..Self::bare(kind) }
    }

    /// For code whose return address is the nearest one into these pages. The base and the offset have
    /// the number of the first, and the addend how many there are.
    pub fn called_from(code: Range<u64>) -> Self {
        let first = code.start >> PAGE_BITS;
        let pages = code.end.div_ceil(1 << PAGE_BITS).saturating_sub(first);
        let addend = pages.try_into().unwrap_or(i16::MAX);
        Self {
            base: (first >> 32) as u8,
            offset: first as i32,
            addend,
            ..Self::bare(rule_kind::CALLED_FROM)
        }
    }

    /// Whether an address is in those pages.
    #[inline(always)]
    pub(super) fn may_return_to(&self, address: u64) -> bool {
        let first = u64::from(self.base) << 32 | u64::from(self.offset as u32);
        (address >> PAGE_BITS).wrapping_sub(first) < self.addend as u64
    }

    /// With every register lost.
    pub const fn bare(kind: u8) -> Self {
        let (return_address, fp, extra) = (Saved::LOST, Saved::LOST, Saved::LOST);
        let (reads_code, keeps_sampled) = (reads_code::NEVER, 0);
        Self {
            kind,
            base: 0,
            addend: 0,
            offset: 0,
            return_address,
            fp,
            extra,
            reads_code,
            keeps_sampled,
        }
    }
}

/// Where the caller's value of a register is. The low three bits say what the others count from.
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Saved(i16);

impl Saved {
    pub const LOST: Self = Self(0);
    pub(super) const IN_REGISTER: i16 = 1;
    pub(super) const AT_SP: i16 = 2;
    pub(super) const AT_FP: i16 = 3;
    pub(super) const AT_FRAME: i16 = 4;

    pub const fn in_register(number: u8) -> Self {
        Self((number as i16) << 3 | Self::IN_REGISTER)
    }

    pub const fn at_sp(offset: i64) -> Self {
        Self::in_memory(Self::AT_SP, offset)
    }

    pub const fn at_fp(offset: i64) -> Self {
        Self::in_memory(Self::AT_FP, offset)
    }

    pub const fn at_frame(offset: i64) -> Self {
        Self::in_memory(Self::AT_FRAME, offset)
    }

    const fn in_memory(origin: i16, offset: i64) -> Self {
        let fits = offset % 8 == 0 && offset as i16 as i64 == offset;
        if fits { Self(offset as i16 | origin) } else { Self::LOST }
    }

    /// What it counts from, and how far in bytes.
    #[inline(always)]
    pub(super) fn parts(self) -> (i16, i64) {
        (self.0 & 7, (self.0 & !7).into())
    }
}
