//! The recording: a perf.data file with perfns's notes in it. docs/file-format.md describes it.

mod catalog;
mod embedder;
mod event_list;
mod features;
mod file_writer;
mod header;
mod jit_embedder;
mod notes;
mod ordering;
mod reader;
mod records;
mod scribe;
mod survey;
#[cfg(test)]
mod tests;

pub use self::catalog::{Catalog, CatalogObject};
pub use self::event_list::EventDescription;
pub use self::features::KERNEL_NAME;
pub use self::file_writer::FileWriter;
pub use self::header::Header;
pub use self::notes::{FORMAT_VERSION, Losses, Start};
pub use self::reader::{Ending, Reader};
pub use self::scribe::{SYMBOL_WAIT, Scribe, Tally, Verbosity, kernel_map};
pub use self::survey::seal;
use crate::text::Text;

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

/// The eight bytes at `at`, or as many of them as there are.
fn word(bytes: &[u8], at: u64) -> u64 {
    let rest = bytes.get(at as usize..).unwrap_or_default();
    rest.iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// A length, and then text that is padded with zeros.
fn take_string(rest: &mut &[u8]) -> Option<Text> {
    let len = u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?);
    rest.split_off(..len as usize).map(Text::until_nul)
}
