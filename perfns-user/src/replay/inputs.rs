//! Opens the recordings to be read, one at a time.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, IsTerminal};
use std::ops::Range;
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
        /// The one that was opened last.
        current: Option<Segment>,
    },
}

/// What could not be read.
#[derive(Default)]
pub struct Damage {
    pub sentences: Vec<String>,
    /// The time that segments' names claim, and that their sound parts lack.
    pub unread: Vec<Range<i64>>,
}

impl Inputs {
    pub fn of_file(path: PathBuf) -> Self {
        Self::File(Some(if path.is_dir() { path.join(PERFS_MAIN_FILE) } else { path }))
    }

    pub fn of_segments(path: PathBuf, segments: Vec<Segment>) -> Self {
        Self::Folder { path, pending: segments.into(), current: None }
    }

    /// The next recording and its name. In a folder, one that cannot be read is skipped.
    pub fn next_reader(&mut self, damage: &mut Damage) -> Result<Option<(String, Reader)>> {
        match self {
            Self::File(path) => path.take().map(|path| read(&path, open(&path))).transpose(),
            Self::Folder { path, pending, current } => {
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
                    *current = Some(segment);
                    match read(&file, File::open(&file)) {
                        Ok(reader) => return Ok(Some(reader)),
                        Err(error) => {
                            damage.sentences.push(format!(
                                "skipping a segment, so this is a partial result: {error:#}"
                            ));
                            damage.unread.extend(segment.end.map(|end| segment.start..end));
                        }
                    }
                }
                Ok(None)
            }
        }
    }

    /// In a folder, also reads the segments that have begun in this time, after all the others.
    pub fn add_segments_of(&mut self, time: Range<i64>) {
        if let Self::Folder { path, pending, .. } = self {
            let last = pending.back().map_or(i64::MIN, |segment| segment.start);
            let all = segments::list(path).unwrap_or_default().into_iter();
            pending.extend(
                all.filter(|segment| time.contains(&segment.start) && segment.start > last),
            );
        }
    }

    /// The folder, and its segments from the last recording on. `None` for a file.
    pub fn segments_left(&self) -> Option<(&Path, Vec<Segment>)> {
        let Self::Folder { path, pending, current } = self else { return None };
        Some((path, current.iter().chain(pending).copied().collect()))
    }

    /// The segment that the last recording is.
    pub fn current_segment(&self) -> Option<Segment> {
        if let Self::Folder { current, .. } = self { *current } else { None }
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
