//! Follows the code and the names that exist only in a running process.

pub mod generated;
pub mod jits;
pub mod later_reads;
pub mod lookups;
pub mod survey;
