//! The recording: a perf.data file with perfns's notes in it. docs/file-format.md describes it.

mod catalog;
mod embedder;
mod features;
mod file_writer;
mod notes;
mod reader;
mod scribe;
mod survey;
#[cfg(test)]
mod tests;

pub use self::catalog::{Catalog, CatalogObject};
pub use self::features::KERNEL_NAME;
pub use self::file_writer::FileWriter;
pub use self::notes::{FORMAT_VERSION, Losses, Start};
pub use self::reader::{EventDescription, Header, Reader};
pub use self::scribe::{SYMBOL_WAIT, Scribe, Tally, Verbosity, kernel_map};
pub use self::survey::seal;

/// No file shorter than this holds a sample.
pub const SMALLEST_RECORDING: u64 = 256;

const MAGIC: [u8; 8] = *b"PERFILE2";
const HEADER_SIZE: u64 = 104;
/// Where in the header the data's offset and size, and the feature bits, are.
const DATA_SECTION_AT: u64 = 40;
const FEATURE_BITS_AT: u64 = 72;

// The record types of perf's own, beside the kernel's.
/// Retired, so perf skips it, where it aborts on a type that it does not know.
const RECORD_NOTES: u32 = 65;
const RECORD_FINISHED_ROUND: u32 = 68;
const RECORD_COMPRESSED: u32 = 81;
