//! What the eBPF programs and the recorder share: settings, map values and ring buffer records.
//!
//! The two sides are always built together, so none of this is a stable interface.

#![no_std]
#![doc(hidden)]

mod layout;
pub mod memory;
mod record;
pub mod runtime;
mod sent;
mod settings;
mod task;
pub mod unwind;
pub mod wait;

pub use layout::*;
pub use record::*;
pub use sent::*;
pub use settings::*;
pub use task::*;
