//! Opens the recordings to be read, one at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::format::file::Reader;
use crate::format::segments::{self, Segment};
use crate::sys::Text;

/// perf record --threads and --kcore write a folder with this in it.
pub const PERFS_MAIN_FILE: &str = "data";

pub enum Inputs {
    File(Option<PathBuf>),
    Folder {
        path: PathBuf,
        pending: VecDeque<Segment>,
        is_at_open_segment: bool,
        /// Why segments were skipped.
        skipped: Vec<String>,
    },
}

impl Inputs {
    pub fn of_file(path: PathBuf) -> Self {
        Self::File(Some(if path.is_dir() { path.join(PERFS_MAIN_FILE) } else { path }))
    }

    pub fn of_segments(path: PathBuf, segments: Vec<Segment>) -> Self {
        Self::Folder {
            path,
            pending: segments.into(),
            is_at_open_segment: false,
            skipped: Vec::new(),
        }
    }

    /// The next recording and its name. In a folder, one that cannot be read is skipped.
    pub fn next_reader(&mut self) -> Result<Option<(String, Reader)>> {
        match self {
            Self::File(path) => path.take().map(|path| read(&path, open(&path))).transpose(),
            Self::Folder { path, pending, is_at_open_segment, skipped } => {
                while let Some(listed) = pending.pop_front() {
                    // The agent may have finished it, or removed it, since the listing.
                    let renamed = || {
                        segments::list(path).ok()?.into_iter().find(|now| now.start == listed.start)
                    };
                    let Some(segment) = Some(listed)
                        .filter(|listed| listed.path_in(path).exists())
                        .or_else(renamed)
                    else {
                        continue;
                    };
                    let file = segment.path_in(path);
                    *is_at_open_segment = segment.end.is_none();
                    match read(&file, File::open(&file)) {
                        Ok(reader) => return Ok(Some(reader)),
                        Err(error) => skipped.push(format!(
                            "skipping a segment, so this is a partial result: {error:#}"
                        )),
                    }
                }
                Ok(None)
            }
        }
    }

    /// Whether the last recording is one that an agent has yet to finish, as is expected.
    pub fn is_at_open_segment(&self) -> bool {
        matches!(self, Self::Folder { is_at_open_segment: true, .. })
    }

    pub fn into_skipped(self) -> Vec<String> {
        if let Self::Folder { skipped, .. } = self { skipped } else { Vec::new() }
    }
}

fn read(path: &Path, file: io::Result<File>) -> Result<(String, Reader)> {
    let name =
        if path == Path::new("-") { "standard input".into() } else { Text::from(path).to_string() };
    let file = file.map_err(|error| {
        let fix = if error.kind() == io::ErrorKind::PermissionDenied {
            "run this with sudo"
        } else {
            "name a recording with -i, or make one with `perfns-user record`"
        };
        anyhow::anyhow!("cannot open {name} ({error}): {fix}")
    })?;
    let mut reader = Reader::open(file).with_context(|| format!("cannot read {name}"))?;
    if reader.header.has_parts {
        reader.parts =
            parts_beside(path).with_context(|| format!("cannot read the files beside {name}"))?;
        ensure!(
            !reader.parts.is_empty(),
            "the samples of {name} are in the files data.0, data.1 and so on: give -i the folder that has them all"
        );
    }
    Ok((name, reader))
}

fn parts_beside(main: &Path) -> io::Result<Vec<File>> {
    let main = std::path::absolute(main)?;
    let mut parts = Vec::new();
    for entry in std::fs::read_dir(main.parent().unwrap_or(&main))? {
        let path = entry?.path();
        let number = path.extension().and_then(|number| number.to_str()?.parse::<u32>().ok());
        if number.is_some() && path.file_stem() == Some(PERFS_MAIN_FILE.as_ref()) && path.is_file()
        {
            parts.push((number, File::open(path)?));
        }
    }
    parts.sort_by_key(|(number, _)| *number);
    Ok(parts.into_iter().map(|(_, file)| file).collect())
}

/// A recording is read twice, so one from a pipe is first copied to a file that has no name.
fn open(path: &Path) -> io::Result<File> {
    let mut source = match path.to_str() {
        Some("-") if io::stdin().is_terminal() => return Err(io::Error::other("it is a terminal")),
        Some("-") => File::from(std::os::fd::AsFd::as_fd(&io::stdin()).try_clone_to_owned()?),
        _ => File::open(path)?,
    };
    if !std::os::unix::fs::FileTypeExt::is_fifo(&source.metadata()?.file_type()) {
        return Ok(source);
    }
    let mut copy = tempfile::tempfile()?;
    io::copy(&mut source, &mut copy)?;
    Ok(copy)
}
