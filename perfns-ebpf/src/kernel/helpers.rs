//! Safe wrappers of the kernel's helpers, and the constants that the recorder patches in.
#![expect(unsafe_code, reason = "BPF helpers are foreign functions")]

use core::ffi::c_void;
use core::ptr::{self, NonNull};

use aya_ebpf::bindings::BPF_F_CURRENT_CPU;
use aya_ebpf::helpers::generated as helper;
use aya_ebpf::maps::{PerfEventByteArray, ProgramArray};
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

pub(crate) use at;
pub(crate) use setting;

/// Reads a value that the compiler must not assume to know.
#[inline(always)]
pub fn opaque<T: Copy>(value: &T) -> T {
    // SAFETY: a reference is valid for reads.
    unsafe { ptr::read_volatile(value) }
}

/// Stores a value that the compiler must not move past other such stores, or leave out.
#[inline(always)]
pub fn publish<T: Copy>(place: &mut T, value: T) {
    // SAFETY: a reference is valid for writes.
    unsafe { ptr::write_volatile(place, value) }
}

/// What the kernel passes to a program that takes a sample.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Trigger(*mut c_void);

impl Trigger {
    pub const NONE: Self = Self(ptr::null_mut());

    #[inline(always)]
    pub fn of<T>(arguments: &T) -> Self {
        Self(ptr::from_ref(arguments).cast_mut().cast())
    }

    #[inline(always)]
    pub fn at(context: *mut c_void) -> Self {
        Self(context)
    }

    /// For a uprobe, its cookie and its address. Both are the same at the function's return.
    #[inline(always)]
    pub fn probe(self) -> (u64, u64) {
        // SAFETY: it is the program's context.
        unsafe { (helper::bpf_get_attach_cookie(self.0), helper::bpf_get_func_ip(self.0)) }
    }

    /// For the sample program, the `bpf_perf_event_data_kern`.
    #[inline(always)]
    pub fn address(self) -> Address {
        Address::untyped(self.0 as u64)
    }

    /// Has perf write this sample to the current CPU's event in `events`, with `data` as its raw part.
    /// Returns whether that worked.
    #[inline(always)]
    pub fn write(self, events: &PerfEventByteArray, data: &[u8]) -> bool {
        let (events, cpu) = (ptr::from_ref(events).cast_mut().cast(), BPF_F_CURRENT_CPU);
        let (start, len) = (data.as_ptr().cast_mut().cast(), data.len() as u64);
        // SAFETY: the helper only reads `data`. aya's wrapper would not say whether the ring was full.
        unsafe { helper::bpf_perf_event_output(self.0, events, cpu, start, len) == 0 }
    }

    /// Runs that program instead of the rest of this one, if it is there.
    #[inline(always)]
    pub fn hand_over(self, programs: &ProgramArray, index: u32) {
        // SAFETY: it is called only from a program's own function, with nothing to drop.
        unsafe { helper::bpf_tail_call(self.0, ptr::from_ref(programs).cast_mut().cast(), index) };
    }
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

    #[inline(always)]
    pub fn read_words(self, into: &mut [u64]) {
        let (len, source) = (size_of_val(into) as u32, self.0 as *const c_void);
        // SAFETY: the helper writes no more than the size that it is given.
        unsafe { helper::bpf_probe_read_kernel(into.as_mut_ptr().cast(), len, source) };
    }

    /// Copies from this address in the current process, and returns whether that worked. A page that
    /// is not in memory gives zeros.
    #[inline(always)]
    pub fn read_user<T: Pod>(self, into: &mut T) -> bool {
        self.read_user_bytes(bytemuck::bytes_of_mut(into))
    }

    #[inline(always)]
    pub fn read_user_bytes(self, into: &mut [u8]) -> bool {
        // The helper refuses an address that is not a user's before it takes any lock.
        let source = self.0 | i64::from(setting!(user_address_spoiler)) as u64;
        let (len, source) = (into.len() as u32, source as *const c_void);
        // SAFETY: the helper writes no more than the size that it is given.
        unsafe { helper::bpf_probe_read_user(into.as_mut_ptr().cast(), len, source) == 0 }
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
#[repr(transparent)]
pub struct Typed(NonNull<u8>);

impl Typed {
    #[inline(always)]
    pub fn current_task() -> Self {
        // SAFETY: the helper has no preconditions, and there is always a current task.
        Self(unsafe { NonNull::new_unchecked(helper::bpf_get_current_task_btf().cast()) })
    }

    #[inline(always)]
    pub fn address(self) -> Address {
        Address::untyped(self.0.as_ptr() as u64)
    }

    /// The `pt_regs` with which this task entered the kernel.
    #[inline(always)]
    pub fn user_registers(self) -> Address {
        // SAFETY: the verifier checks that the argument is a task.
        Address::untyped(unsafe { helper::bpf_task_pt_regs(self.0.as_ptr().cast()) } as u64)
    }

    #[inline(always)]
    pub fn follow(self, offset: u32) -> Option<Self> {
        NonNull::new(self.load::<u64>(offset) as *mut u8).map(Self)
    }

    /// `into` must be in a map.
    #[inline(always)]
    pub fn copy_word(self, offset: u32, into: &mut u64) {
        // SAFETY: a reference is valid for writes.
        unsafe { ptr::write_volatile(into, self.load(offset)) }
    }

    #[inline(always)]
    pub fn load<T: Pod>(self, offset: u32) -> T {
        // SAFETY: the verifier checks the field, and a load that faults gives 0.
        unsafe { ptr::read_volatile(self.0.as_ptr().wrapping_add(offset as usize).cast()) }
    }

    /// Copies the kernel's frames of this task, which is on no CPU, and returns how many there are.
    /// The scheduler's own are left out.
    #[inline(always)]
    pub fn kernel_stack(self, into: &mut [u64]) -> u32 {
        let (task, len) = (self.0.as_ptr().cast(), size_of_val(into) as u32);
        // SAFETY: the helper writes no more than the size that it is given.
        let bytes = unsafe { helper::bpf_get_task_stack(task, into.as_mut_ptr().cast(), len, 0) };
        bytes.max(0) as u32 / 8
    }

    /// Adds to what this iterator's reader gets. If it does not fit, the kernel repeats the visit.
    #[inline(always)]
    pub fn write_to_reader(self, data: &[u8]) {
        // SAFETY: the verifier checks that this is a `seq_file`, and the helper only reads `data`.
        unsafe {
            helper::bpf_seq_write(self.0.as_ptr().cast(), data.as_ptr().cast(), data.len() as u32)
        };
    }
}

/// Copies as many bytes as `into` has room for. `from` must have that many.
#[inline(always)]
pub fn copy(from: &[u8], into: &mut [u8]) {
    // SAFETY: the helper writes no more than the size that it is given, and may read any address.
    unsafe {
        helper::bpf_probe_read_kernel(
            into.as_mut_ptr().cast(),
            into.len() as u32,
            from.as_ptr().cast(),
        )
    };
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
    Typed::current_task().user_registers()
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

#[inline(always)]
pub fn random() -> u64 {
    // SAFETY: the helper has no preconditions.
    let half = || u64::from(unsafe { helper::bpf_get_prandom_u32() });
    half() << 32 | half()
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

/// Declares a function that the verifier checks once, by itself, however many paths lead to it. Its
/// arguments and its result must be numbers, so it finds its state in the maps.
macro_rules! verified_once {
    ($(#[$attribute:meta])* $visibility:vis fn $name:ident($($argument:ident: $kind:ty),*) -> u32 $body:block) => {
        $(#[$attribute])*
        #[expect(unsafe_code, reason = "only an exported function is global to the verifier")]
        #[unsafe(no_mangle)]
        #[inline(never)]
        $visibility extern "C" fn $name($($argument: $kind),*) -> u32 $body
    };
}

pub(crate) use verified_once;

/// Runs such a function until it returns 0, and at most `limit` times. `state` must have each of the
/// caller's references to what it reads or writes, or the compiler takes those to be untouched.
#[inline(always)]
pub fn repeat<S>(state: S, limit: u32, step: impl Fn() -> u32) {
    struct Repeat<S, F> {
        _state: S,
        step: F,
    }
    impl<S, F: Fn() -> u32> Walk for Repeat<S, F> {
        #[inline(always)]
        fn step(&mut self) -> bool {
            // The verifier knows nothing of the result, so the compiler must not either.
            opaque(&(self.step)()) != 0
        }
    }
    run(&mut Repeat { _state: state, step }, limit);
}
