//! Safe wrappers of the kernel's helpers, and the constants that the recorder patches in.
#![expect(unsafe_code, reason = "BPF helpers are foreign functions")]

use core::ffi::c_void;
use core::ptr;

use aya_ebpf::helpers::generated as helper;
use bytemuck::Pod;
use perfns_common::{Layout, NAME_LIMIT, Settings};

// The kernel offers its memory-reading helpers only to programs that declare this.
#[unsafe(no_mangle)]
#[unsafe(link_section = "license")]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[unsafe(no_mangle)]
pub static LAYOUT: Layout = Layout::UNSET;

#[unsafe(no_mangle)]
pub static SETTINGS: Settings = Settings::UNSET;

/// An entry of the running kernel's [`Layout`].
macro_rules! at {
    ($entry:ident) => {
        $crate::kernel::opaque(&$crate::kernel::LAYOUT.$entry)
    };
}

/// An entry of this run's [`Settings`].
macro_rules! setting {
    ($($entry:tt)+) => {
        $crate::kernel::opaque(&$crate::kernel::SETTINGS.$($entry)+)
    };
}

pub(crate) use {at, setting};

/// Reads a value that the compiler must not assume to know.
#[inline(always)]
pub fn opaque<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { ptr::read_volatile(value) }
}

/// An address in the kernel. Any address may be read: a bad one gives zeros.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Address(pub u64);

impl Address {
    pub const NULL: Self = Self(0);

    #[inline(always)]
    pub fn is_null(self) -> bool {
        self.0 == 0
    }

    #[inline(always)]
    pub fn plus(self, bytes: u32) -> Self {
        Self(self.0.wrapping_add(bytes.into()))
    }

    /// The structure that has this address as its member at `offset`.
    #[inline(always)]
    pub fn container(self, offset: u32) -> Self {
        Self(self.0.wrapping_sub(offset.into()))
    }

    #[inline(always)]
    pub fn read<T: Pod>(self, offset: u32) -> T {
        let mut value = core::mem::MaybeUninit::<T>::uninit();
        let source = self.plus(offset).0 as *const c_void;
        // SAFETY: the helper fills the whole buffer, with zeros if it fails, and `T` is `Pod`.
        unsafe {
            helper::bpf_probe_read_kernel(value.as_mut_ptr().cast(), size_of::<T>() as u32, source);
            value.assume_init()
        }
    }

    /// Follows the pointer at `offset`.
    #[inline(always)]
    pub fn follow(self, offset: u32) -> Self {
        Self(self.read(offset))
    }

    /// Copies the string here, and returns its length with the NUL, or 0.
    #[inline(always)]
    pub fn read_name(self, into: &mut [u8; NAME_LIMIT]) -> u32 {
        let (into, source) = (into.as_mut_ptr().cast(), self.0 as *const c_void);
        // SAFETY: the helper writes no more than the size that it is given.
        let len = unsafe { helper::bpf_probe_read_kernel_str(into, NAME_LIMIT as u32, source) };
        len.max(0) as u32
    }

    /// Copies from this address in the current process. A page that is not in memory gives zeros.
    #[inline(always)]
    pub fn read_user<const N: usize>(self, into: &mut [u8; N]) {
        let (into, source) = (into.as_mut_ptr().cast(), self.0 as *const c_void);
        // SAFETY: the helper writes no more than the size that it is given.
        unsafe { helper::bpf_probe_read_user(into, N as u32, source) };
    }

    /// Turns a pointer whose type the verifier knows into a plain number, which it lets us add to.
    #[inline(always)]
    pub fn untyped(pointer: u64) -> Self {
        Self(ptr::from_ref(&pointer) as u64).follow(0)
    }
}

/// A pointer whose type the verifier knows, so that it is read by a plain load and not by a helper.
/// That takes offsets from [`at!`], which the verifier knows too. It allows no arithmetic on such a
/// pointer, but one that has been through a map is a plain number.
#[derive(Clone, Copy)]
pub struct Typed(*const u8);

impl Typed {
    #[inline(always)]
    pub fn current_task() -> Self {
        // SAFETY: the helper has no preconditions.
        Self(unsafe { helper::bpf_get_current_task_btf() }.cast())
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Option<Self> {
        let pointer = self.load(offset) as *const u8;
        (!pointer.is_null()).then_some(Self(pointer))
    }

    /// `into` must be in a map.
    #[inline(always)]
    pub fn copy_word(self, offset: u32, into: &mut u64) {
        // SAFETY: a reference is valid for writes.
        unsafe { ptr::write_volatile(into, self.load(offset)) }
    }

    #[inline(always)]
    fn load(self, offset: u32) -> u64 {
        // SAFETY: the verifier checks the field, and a load that faults gives 0.
        unsafe { ptr::read_volatile(self.0.wrapping_add(offset as usize).cast()) }
    }
}

#[inline(always)]
pub fn current_task() -> Address {
    // SAFETY: the helper has no preconditions.
    Address(unsafe { helper::bpf_get_current_task() })
}

/// The current task's process and thread id in the initial pid namespace.
#[inline(always)]
pub fn current_ids() -> (u32, u32) {
    // SAFETY: the helper has no preconditions.
    let both = unsafe { helper::bpf_get_current_pid_tgid() };
    ((both >> 32) as u32, both as u32)
}

/// The `pt_regs` with which the current task entered the kernel.
#[inline(always)]
pub fn user_registers() -> Address {
    // SAFETY: the argument is the typed pointer to a task that the helper asks for.
    Address::untyped(unsafe { helper::bpf_task_pt_regs(helper::bpf_get_current_task_btf()) } as u64)
}

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper has no preconditions.
    unsafe { helper::bpf_ktime_get_ns() }
}

#[inline(always)]
pub fn cpu() -> u32 {
    // SAFETY: the helper has no preconditions.
    unsafe { helper::bpf_get_smp_processor_id() }
}

/// A loop that the verifier checks once, however often it runs.
pub trait Walk {
    /// Takes one step, and returns whether to go on.
    fn step(&mut self) -> bool;
}

/// Runs `walk` for at most `limit` steps.
#[inline(always)]
pub fn run<W: Walk>(walk: &mut W, limit: u32) {
    extern "C" fn step<W: Walk>(_index: u64, walk: &mut W) -> u64 {
        u64::from(!walk.step())
    }
    // SAFETY: the kernel calls `step` with `walk`, and only until the helper returns.
    unsafe { helper::bpf_loop(limit, step::<W> as *mut c_void, ptr::from_mut(walk).cast(), 0) };
}
