//! What a program publishes for profilers about the request that a thread is working on.

mod layout;
mod walker;

pub use layout::*;
pub use walker::*;
