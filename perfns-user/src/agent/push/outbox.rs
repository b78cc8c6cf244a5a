//! Which segments are still to be pushed. Each has an empty file from its start, so that none is
//! forgotten over a crash or a change of the clock.

use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::Result;
use rustix::fs::{AtFlags, Mode, OFlags, openat, unlinkat};

use crate::format::segments::Segment;
use crate::sys::trusted_path;

const FOLDER: &str = "outbox";

#[derive(Clone)]
pub struct Outbox(PathBuf);

impl Outbox {
    pub fn new(agents_folder: &Path) -> Self {
        Self(agents_folder.join(FOLDER))
    }

    pub fn add(&self, open: Segment) -> Result<()> {
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        openat(self.folder()?, open.start.to_string(), flags, Mode::RUSR | Mode::WUSR)?;
        Ok(())
    }

    pub fn remove(&self, start: i64) -> Result<()> {
        Ok(unlinkat(self.folder()?, start.to_string(), AtFlags::empty())?)
    }

    /// The segments' starts, oldest first.
    pub fn list(&self) -> Vec<i64> {
        let entries = std::fs::read_dir(&self.0).into_iter().flatten().flatten();
        let mut starts: Vec<_> =
            entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        starts.sort_unstable();
        starts
    }

    fn folder(&self) -> Result<OwnedFd> {
        trusted_path::open_private_folder(&self.0)
    }
}
