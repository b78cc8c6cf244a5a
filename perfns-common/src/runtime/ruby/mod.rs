//! Ruby's reference interpreter, CRuby.

mod code;
mod context;
mod layout;
mod objects;
mod walker;

pub use code::{Instructions, shape};
pub use layout::*;
pub use walker::*;
