//! Where distributions install debug information, and gdb looks for it.

use std::path::{Path, PathBuf};

const FOLDER: &str = "/usr/lib/debug";

/// `path` below that folder.
pub fn mirror(path: &Path) -> PathBuf {
    Path::new(FOLDER).join(path.strip_prefix("/").unwrap_or(path))
}

pub fn by_build_id(hex: &str) -> Option<PathBuf> {
    let (first, rest) = hex.split_at_checked(2)?;
    Some(format!("{FOLDER}/.build-id/{first}/{rest}.debug").into())
}
