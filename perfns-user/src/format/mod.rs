//! What perfns reads and writes. docs/internals/file-format.md describes it.

pub mod derived;
pub mod file;
pub mod index;
pub mod notes;
pub mod records;
pub mod segments;
pub mod store;
