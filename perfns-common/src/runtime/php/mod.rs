//! PHP's Zend Engine.

mod layout;
mod walker;

pub use layout::*;
pub use walker::*;
