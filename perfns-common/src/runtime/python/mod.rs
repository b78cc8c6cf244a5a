//! CPython.

mod code;
mod layout;
mod walker;

pub use layout::*;
pub use walker::*;
