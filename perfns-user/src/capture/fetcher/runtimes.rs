//! Reads what only a runtime's process knows: its layout, and text that a sample has not copied.

use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::Duration;

use object::ReadCache;
use rustix::fs::OFlags;

use super::routes;
use crate::capture::ThreadRef;
use crate::capture::asking::protocol::Wanted;
use crate::capture::task_proc::Guard;
use crate::runtimes::{Described, Image, NotRunning, Process, RuntimeId};
use crate::sys::in_root;

/// A runtime starts some milliseconds after its file is mapped. The pauses grow, and add up to 2 s.
const LOOKS: u64 = 64;

pub fn describe(guard: &Guard, wanted: &Wanted) -> Result<Option<Described>, NotRunning> {
    let thread = wanted.thread.and_then(|thread| guard.enter(thread).ok());
    let file = routes::find(thread.as_ref(), wanted).map_err(|_| NotRunning)?.file;
    let cache = ReadCache::new(&file);
    let Some(image) = Image::parse(&cache, |offset, into| read(&file, offset, into)) else {
        return Ok(None);
    };
    let memory = thread.and_then(|thread| thread.memory().ok());
    let read = |address, into: &mut [u8]| {
        memory.as_ref().is_some_and(|memory| read(memory, address, into))
    };
    let size = file.metadata().map_or(0, |metadata| metadata.len());
    let may_fit =
        |runtime: &RuntimeId| runtime.smallest_described_file().is_some_and(|least| size >= least);
    for look in 1..LOOKS {
        let describe =
            |runtime: RuntimeId| runtime.describe(&image, &wanted.mapping, &read).transpose();
        match RuntimeId::all().filter(may_fit).find_map(describe).transpose() {
            Err(NotRunning) if read(wanted.mapping.start.0, &mut [0]) => {
                std::thread::sleep(Duration::from_millis(look))
            }
            outcome => return outcome,
        }
    }
    Err(NotRunning)
}

pub fn in_process<T>(
    guard: &Guard,
    thread: ThreadRef,
    look: impl FnOnce(Process<'_>) -> Option<T>,
) -> Option<T> {
    let thread = guard.enter(thread).ok()?;
    let memory = thread.memory().ok()?;
    let open = |path: &Path| {
        let found = in_root::resolve(thread.root().ok()?.as_fd(), path, OFlags::empty());
        Some(found.and_then(in_root::open_regular).ok()?.0)
    };
    let find_mapping = |name: &str| thread.mapping_called(name).ok()?;
    look(Process {
        memory: &|address, into| read(&memory, address, into),
        open: &open,
        find_mapping: &find_mapping,
    })
}

pub fn read(file: &File, offset: u64, into: &mut [u8]) -> bool {
    file.read_exact_at(into, offset).is_ok()
}
