//! Tells the calls that change a thread's namespaces or root from all others.

use perfns_common::kind;

use crate::kernel::{Address, at, setting};

/// The kind of record for the call that these saved registers were last used for.
#[inline(always)]
pub fn cause(registers: Address) -> Option<u32> {
    let number: u32 = registers.read(at!(regs_syscall));
    let is = |index: usize| {
        number == setting!(syscalls[index]) || number == setting!(syscalls[index + 4])
    };
    if is(0) {
        Some(kind::UNSHARE)
    } else if is(1) {
        Some(kind::SETNS)
    } else if is(2) {
        Some(kind::CHROOT)
    } else {
        is(3).then_some(kind::PIVOT_ROOT)
    }
}
