//! Reads the frames that a runtime keeps in its own structures. It does no I/O.
//!
//! Python's walker needs nothing from the recorder: it tries each layout that it knows on the sampled
//! thread, and says which one fit. The recorder uses the frames only if the interpreter's file
//! turns out to have that layout. The walkers of virtual machines are told their layout: see `vm`.

pub mod hotspot;
mod object;
pub mod python;
mod record;
mod thread_keys;
pub mod v8;
pub mod vm;
mod x86;

pub use record::*;

/// The sampled thread, as a walker sees it.
pub trait Sampled {
    /// Fills `into`, and returns whether all of it was in memory. If not, it has zeros.
    fn read(&self, address: u64, into: &mut [u8]) -> bool;

    /// Whether a thread's `pthread` ends at its thread pointer, as on aarch64, or begins there.
    fn has_pthread_below(&self) -> bool {
        cfg!(target_arch = "aarch64")
    }

    /// Whether the recorder has the code with this key.
    fn is_published(&self, key: u64) -> bool;

    /// Makes sure that the recorder has this code, and returns whether it does.
    fn publish(&self, code: &CodeRecord) -> bool;

    /// Calls `step` until it returns false, and at most `limit` times.
    fn repeat(limit: u32, step: impl FnMut() -> bool);

    /// A value that the compiler must not assume to know, so that checks of its range stay.
    fn opaque<T: Copy>(value: &T) -> T;
}
