//! The maps, and what writes to the rings among them.

pub mod batch;
mod definitions;
pub mod followed;
pub mod log;
pub mod ring;
pub mod scratch;

pub use self::definitions::*;
