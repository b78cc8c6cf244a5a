//! Hooks for the calls that change a thread's namespaces or root, in two tiers.
//!
//! Neither needs the call's result: a call that failed has changed nothing.

use aya_ebpf::macros::{fexit, raw_tracepoint};
use aya_ebpf::programs::{FExitContext, RawTracePointContext};
use perfns_common::kind;

use crate::kernel::{self, Address};
use crate::tracking::task::KernelTask;
use crate::tracking::{calls, scope, threads};

#[inline(always)]
fn after(cause: u32) -> u32 {
    let task = KernelTask(kernel::current_task());
    if scope::includes(task) {
        threads::refresh(task, cause, kernel::now());
    }
    0
}

#[fexit]
fn after_unshare(_: FExitContext) -> u32 {
    after(kind::UNSHARE)
}

#[fexit]
fn after_setns(_: FExitContext) -> u32 {
    after(kind::SETNS)
}

#[fexit]
fn after_chroot(_: FExitContext) -> u32 {
    after(kind::CHROOT)
}

#[fexit]
fn after_pivot_root(_: FExitContext) -> u32 {
    after(kind::PIVOT_ROOT)
}

/// The tier for kernels that refuse fexit. It runs after every syscall on the machine.
#[raw_tracepoint(tracepoint = "sys_exit")]
fn after_any_syscall(context: RawTracePointContext) -> u32 {
    if context.arg::<i64>(1) != 0 {
        return 0;
    }
    calls::cause(Address(context.arg(0))).map_or(0, after)
}
