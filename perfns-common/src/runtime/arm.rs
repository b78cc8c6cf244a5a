//! What the walkers of virtual machines need to know of aarch64.

use super::Sampled;
use super::object::value_at;

/// Where in `Start::registers` they are.
pub mod register {
    /// The number of the first that is there.
    pub const FIRST: usize = 15;
    pub const X19: usize = 19 - FIRST;
    pub const X20: usize = 20 - FIRST;
    pub const X22: usize = 22 - FIRST;
    pub const X28: usize = 28 - FIRST;
    pub const LINK: usize = 30 - FIRST;
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Instruction(pub u32);

impl Instruction {
    pub const RET: Self = Self(0xd65f_03c0);
    /// `mov x29, sp`
    pub const SET_FP: Self = Self(0x9100_03fd);
    /// `mov sp, x29`
    pub const SET_SP: Self = Self(0x9100_03bf);
    /// `stp x29, x30, [sp, #-16]!`
    pub const PUSH_LINK: Self = Self(0xa9bf_7bfd);
    /// `ldp x29, x30, [sp], #16`
    pub const POP_LINK: Self = Self(0xa8c1_7bfd);

    #[inline(always)]
    pub fn at<S: Sampled>(sampled: &S, address: u64) -> Self {
        Self(value_at(sampled, address))
    }

    /// `bl`, or `blr`.
    #[inline(always)]
    pub fn is_call(self) -> bool {
        self.0 >> 26 == 0x25 || self.0 & !0x3e0 == 0xd63f_0000
    }

    /// `b`, `br`, `ret`, or a call.
    #[inline(always)]
    pub fn always_branches(self) -> bool {
        self.0 >> 26 & 0x1f == 0x05 || self.0 >> 25 == 0x6b
    }

    /// `ldp x29, x30, [sp, #offset]`
    #[inline(always)]
    pub fn loads_link(self) -> bool {
        self.0 & 0xffc0_7fff == 0xa940_7bfd
    }

    /// What it adds to the stack pointer, if it adds a number or pushes or pops the link.
    #[inline(always)]
    pub fn stack_change(self) -> i64 {
        let number = i64::from(self.0 >> 10 & 0xfff) << (12 * (self.0 >> 22 & 1));
        match self {
            Self::PUSH_LINK => -16,
            Self::POP_LINK => 16,
            _ if self.0 & 0xff80_03ff == 0x9100_03ff => number,
            _ if self.0 & 0xff80_03ff == 0xd100_03ff => -number,
            _ => 0,
        }
    }
}

/// Where the call before `address` leads, if it says so itself, or else 0.
#[inline(always)]
pub fn call_target<S: Sampled>(sampled: &S, address: u64) -> u64 {
    let call = address.wrapping_sub(4);
    let Instruction(word) = Instruction::at(sampled, call);
    if word >> 26 == 0x25 { call.wrapping_add_signed(((word << 6) as i32 >> 4).into()) } else { 0 }
}
