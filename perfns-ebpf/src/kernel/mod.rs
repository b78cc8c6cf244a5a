//! Reads the kernel's memory and structures.

mod helpers;
pub mod maple;
pub mod paths;
pub mod throttling;
pub mod vma;

pub use self::helpers::*;
