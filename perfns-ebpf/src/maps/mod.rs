//! The maps, and what writes to the rings among them.

mod definitions;
pub mod log;
pub mod ring;
pub mod scratch;

pub use self::definitions::*;
