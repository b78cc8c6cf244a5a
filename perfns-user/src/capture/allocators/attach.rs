//! The fetcher's side: sets the uprobes of one process, and holds them until that has exited.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, OnceLock};

use dashmap::DashMap;
use perfns_common::memory::effect;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::functions::{self, ProbedFunction, is_allocator_library};
use crate::capture::task_proc::{Guard, ThreadRef};
use crate::sys::bpf::{self, ProbeKind};
use crate::sys::{Pid, clock, in_root};

/// Each call of a probed function passes by the probes of all processes that have its file.
const MAX_ATTACHMENTS: usize = 256;
const MAX_REMEMBERED_FILES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct FileKey {
    device: u64,
    inode: u64,
    changed: i64,
}

struct Attachment {
    /// The pidfd of the process.
    process: OwnedFd,
    _links: Vec<OwnedFd>,
}

/// It is empty while the probes are being set.
type Slot = Arc<OnceLock<io::Result<Attachment>>>;

#[derive(Default)]
pub struct Attachments {
    /// By the process, its start and the file. They outlast an exec, so that a file which the next
    /// program maps too is probed from its first call.
    attached: DashMap<(Pid, u64, FileKey), Slot>,
    functions: DashMap<FileKey, Arc<[ProbedFunction]>>,
}

impl Attachments {
    /// Probes the allocators that the process has now. Returns the reason if that has failed.
    pub fn probe(&self, guard: &Guard, thread: ThreadRef, programs: [u32; 2]) -> Option<String> {
        let has_gone = |error: &io::Error| {
            error.kind() == io::ErrorKind::NotFound
                || Errno::from_io_error(error) == Some(Errno::SRCH)
        };
        let error = self.attach(guard, thread, programs).err().filter(|error| !has_gone(error));
        error.map(|error| format!("process {}: {error}", thread.ids.pid))
    }

    /// This takes a while, because the kernel waits for the probes' last runs.
    pub fn release_exited(&self) {
        let has_exited = |attachment: &Attachment| {
            let mut process = [PollFd::new(&attachment.process, PollFlags::IN)];
            poll(&mut process, Some(&Timespec::default())) == Ok(1)
        };
        let exited =
            self.attached.iter().filter(|it| matches!(it.get(), Some(Ok(it)) if has_exited(it)));
        for key in Vec::from_iter(exited.map(|it| *it.key())) {
            self.attached.remove(&key);
        }
    }

    /// A process that has gone, or runs another program by now, is no failure.
    fn attach(&self, guard: &Guard, thread: ThreadRef, programs: [u32; 2]) -> io::Result<()> {
        let Ok(dir) = guard.enter(thread) else { return Ok(()) };
        let (Ok(mappings), Ok(start)) = (dir.mappings(), dir.process_start_time()) else {
            return Ok(());
        };
        let libraries = mappings.iter().filter(|mapping| is_allocator_library(mapping));
        let found = libraries.map(|it| dir.mapped_file(it.start, it.end)).chain([dir.program()]);
        for found in found {
            let (file, stat) = in_root::open_regular(found?)?;
            let key =
                FileKey { device: stat.st_dev, inode: stat.st_ino, changed: clock::changed(&stat) };
            let (functions, place) = (self.functions_of(key, &file), (thread.ids.pid, start, key));
            if functions.is_empty() {
                continue;
            }
            if self.attached.len() >= MAX_ATTACHMENTS && !self.attached.contains_key(&place) {
                return Err(io::Error::other(format!(
                    "at most {MAX_ATTACHMENTS} are probed at a time: select fewer"
                )));
            }
            // A second request for the same process waits here for the first.
            let slot = self.attached.entry(place).or_default().clone();
            let attach = || {
                let process = dir.pidfd()?;
                Ok(Attachment {
                    process,
                    _links: link(&file, &functions, thread.ids.pid, programs)?,
                })
            };
            if let Err(error) = slot.get_or_init(attach) {
                self.attached.remove(&place);
                return Err(Errno::from_io_error(error).map_or(error.kind().into(), Into::into));
            }
        }
        Ok(())
    }

    fn functions_of(&self, key: FileKey, file: &File) -> Arc<[ProbedFunction]> {
        if self.functions.len() > MAX_REMEMBERED_FILES {
            self.functions.clear();
        }
        let known = self.functions.get(&key).map(|functions| functions.clone());
        known.unwrap_or_else(|| {
            let functions: Arc<[_]> = functions::find(file).unwrap_or_default().into();
            self.functions.insert(key, functions.clone());
            functions
        })
    }
}

/// Frees come first, so that no block is followed whose end could be missed.
pub(super) fn link(
    file: &File,
    functions: &[ProbedFunction],
    pid: Pid,
    [entry, session]: [u32; 2],
) -> io::Result<Vec<OwnedFd>> {
    let mut links = Vec::new();
    let kinds =
        [(0, (entry, ProbeKind::Entry)), (effect::IS_FOLLOWED, (session, ProbeKind::Session))];
    for (followed, program) in kinds {
        let own = functions.iter().filter(|it| it.probe.effects & effect::IS_FOLLOWED == followed);
        let mut probes = own.map(|it| (it.offset, bytemuck::cast(it.probe))).peekable();
        if probes.peek().is_some() {
            links.push(bpf::attach_probes(program, file.as_fd(), pid, probes)?);
        }
    }
    Ok(links)
}
