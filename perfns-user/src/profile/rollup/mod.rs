//! Rollups: the named sums of many segments, which are read in place of those.
//!
//! Invariant: what a reader adds up from a rollup equals what it would add up from the segments, by
//! every key that [`super::Key::is_in_rollups`].

mod file;
mod reader;
mod stack_sums;

pub use self::file::RollupFile;
pub use self::reader::RollupReader;
pub use self::stack_sums::StackSums;
