//! A file that the user asked for with `-o`. An earlier one stays until the new one is sure to come.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, openat, renameat, statat, unlinkat};
use rustix::io::Errno;

use super::{clock, trusted_path};

pub struct OutputFile {
    folder: OwnedFd,
    name: OsString,
    /// The file's name until it is published. A device or a pipe is written directly.
    draft: Option<OsString>,
}

impl OutputFile {
    /// Makes the file under another name, with mode 0600 and for the user who ran sudo.
    pub fn create(path: &Path) -> Result<(Self, File)> {
        Self::open(path, 0).with_context(|| {
            format!("cannot write {} (choose another place with -o)", path.display())
        })
    }

    fn open(path: &Path, links: u32) -> Result<(Self, File)> {
        let name = path.file_name().context("it is not a file's name")?.to_owned();
        let parent = path.parent().unwrap_or(Path::new(""));
        let folder = trusted_path::open_folder(parent)?;
        let writing = OFlags::WRONLY | OFlags::CLOEXEC;
        if let Ok(existing) = statat(&folder, &name, AtFlags::SYMLINK_NOFOLLOW) {
            ensure!(
                trusted_path::is_trusted(&existing),
                "it belongs to another user (uid {})",
                existing.st_uid
            );
            let is_stream = |path| {
                statat(&folder, path, AtFlags::empty()).is_ok_and(|target| {
                    matches!(
                        FileType::from_raw_mode(target.st_mode),
                        FileType::CharacterDevice | FileType::Fifo
                    )
                })
            };
            match FileType::from_raw_mode(existing.st_mode) {
                FileType::RegularFile => {}
                // /dev/stdout leads through /proc to whatever the shell has opened.
                _ if is_stream(&name)
                    || path.starts_with("/dev/stdout")
                    || path.starts_with("/dev/stderr") =>
                {
                    let file = openat(&folder, &name, writing | OFlags::APPEND, Mode::empty())?;
                    return Ok((Self { folder, name, draft: None }, file.into()));
                }
                FileType::Symlink if links < 16 => {
                    return Self::open(&parent.join(fs::read_link(path)?), links + 1);
                }
                _ => bail!("it is not a regular file"),
            }
        }
        let draft = OsString::from(format!(".perfns-{}-{}", std::process::id(), clock::now()));
        let file = openat(
            &folder,
            &draft,
            writing | OFlags::CREATE | OFlags::EXCL,
            Mode::RUSR | Mode::WUSR,
        )?;
        trusted_path::hand_over(&file);
        Ok((Self { folder, name, draft: Some(draft) }, file.into()))
    }

    /// Gives the file its name. With `keep_old`, a file of that name becomes NAME.old.
    pub fn publish(&mut self, keep_old: bool) -> Result<()> {
        let Some(draft) = &self.draft else { return Ok(()) };
        let rename = |from: &OsStr, to: &OsStr| renameat(&self.folder, from, &self.folder, to);
        if keep_old {
            let old = [&self.name, OsStr::new(".old")].join(OsStr::new(""));
            match rename(&self.name, &old) {
                Err(Errno::NOENT) => {}
                moved => moved.with_context(|| {
                    format!("cannot keep the earlier file as {old:?}: remove that, or use -o")
                })?,
            }
        }
        rename(draft, &self.name).with_context(|| format!("cannot write {:?}", self.name))?;
        self.draft = None;
        Ok(())
    }
}

impl Drop for OutputFile {
    fn drop(&mut self) {
        if let Some(draft) = &self.draft {
            let _ = unlinkat(&self.folder, draft, AtFlags::empty());
        }
    }
}
