//! The folder beside an export.

use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags, fstat, mkdirat, openat};
use rustix::io::Errno;

use crate::sys::{OutputFile, Text, trusted_path};

pub struct ExportFolder(PathBuf);

impl ExportFolder {
    pub fn beside(export: &Path) -> Result<Self> {
        let path = std::path::absolute(export)?.with_added_extension("files");
        make(&path)?;
        Ok(Self(path))
    }

    /// How the export refers to a file in here.
    pub fn path_for_perf(&self, name: &Path) -> Text {
        let path = self.0.join(name);
        let path = path.as_os_str().as_bytes();
        // perf takes whatever has a path like this for a JIT's list of symbols.
        let disguise = if path.starts_with(b"/tmp/perf-") { "/." } else { "" };
        [disguise.as_bytes(), path].concat()[..].into()
    }

    pub fn write(&self, name: &Path, parts: &[&[u8]]) -> Result<()> {
        let path = self.0.join(name);
        path.parent().map_or(Ok(()), make)?;
        let (mut output, mut file) = OutputFile::create(&path)?;
        let written = parts.iter().try_for_each(|part| file.write_all(part));
        written.with_context(|| {
            format!(
                "cannot write {} (free some space, or choose another place with -o)",
                path.display()
            )
        })?;
        output.publish(false)
    }
}

/// Makes a private folder for the user who ran sudo, unless it is there.
fn make(path: &Path) -> Result<()> {
    let attempt = || {
        let (parent, name) =
            path.parent().zip(path.file_name()).context("it is not a folder's name")?;
        let parent = trusted_path::open_folder(parent)?;
        let made = mkdirat(&parent, name, Mode::RWXU);
        made.or_else(|error| if error == Errno::EXIST { Ok(()) } else { Err(error) })?;
        let folder = openat(
            &parent,
            name,
            OFlags::RDONLY | OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC,
            Mode::empty(),
        )?;
        ensure!(trusted_path::is_trusted(&fstat(&folder)?), "it belongs to another user");
        if made.is_ok() {
            trusted_path::hand_over(&folder);
        }
        Ok(())
    };
    attempt().with_context(|| {
        format!("cannot make the folder {} (choose another place with -o)", path.display())
    })
}
