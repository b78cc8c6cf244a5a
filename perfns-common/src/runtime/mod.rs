//! Reads the frames that a runtime keeps in its own structures. It does no I/O.
//!
//! Each runtime has a folder with a [`Walker`], and a line in `registry`. The eBPF programs, the
//! fetcher and the tests all run the same walkers, each on its own kind of [`Sampled`].

mod arm;
mod calls;
mod description;
pub mod hotspot;
pub mod labels;
mod object;
pub mod php;
pub mod python;
mod recent;
mod record;
mod registry;
pub mod ruby;
mod sampled;
mod thread_keys;
mod thread_locals;
pub mod v8;
mod walk;
mod window;
mod x86;

pub use description::*;
pub use record::*;
pub use registry::*;
pub use sampled::Sampled;
pub use walk::*;
