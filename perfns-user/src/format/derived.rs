//! The envelope of the files that the agent derives from its segments.
//!
//! Such a file holds nothing that the segments lack. One that is missing, damaged, stale or of
//! another release is not used.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Their folder within the agent's.
pub const FOLDER: &str = "index";
const MAX_BYTES: usize = 64 << 20;

/// `head` says what the file is, and can be read without the rest.
pub fn pack(head: &[u8], value: &impl Serialize) -> Result<Vec<u8>> {
    let plain = postcard::to_stdvec(value)?;
    ensure!(plain.len() < MAX_BYTES, "it is too large");
    let mut bytes = [head, &zstd::bulk::compress(&plain, 3)?].concat();
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    Ok(bytes)
}

/// What follows the head, if that is `head` and nothing is damaged.
pub fn read_packed(path: &Path, head: &[u8]) -> Option<Vec<u8>> {
    let (file, mut bytes) = (File::open(path).ok()?, Vec::new());
    bytes.reserve(file.metadata().ok()?.len().min(MAX_BYTES as u64) as usize + 1);
    file.take(MAX_BYTES as u64).read_to_end(&mut bytes).ok()?;
    let (checked, checksum) = bytes.split_last_chunk()?;
    let is_sound = crc32fast::hash(checked).to_le_bytes() == *checksum;
    checked.strip_prefix(head).filter(|_| is_sound).map(Vec::from)
}

pub fn read<T: DeserializeOwned>(path: &Path, head: &[u8]) -> Option<T> {
    let packed = read_packed(path, head)?;
    let size = zstd::zstd_safe::get_frame_content_size(&packed).ok()??.min(MAX_BYTES as u64);
    postcard::from_bytes(&zstd::bulk::decompress(&packed, size as usize).ok()?).ok()
}
