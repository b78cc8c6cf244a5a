//! Finds the runtime of each process for `ps`, by its files' content as a recording would.

use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;

use dashmap::DashMap;
use object::ReadCache;
use rustix::fs::{MemfdFlags, memfd_create};

use super::lock::lock;
use super::{routes, runtimes};
use crate::capture::asking::protocol::{self, FoundRuntime, Wanted};
use crate::capture::task_proc::Guard;
use crate::capture::{Reply, Request, ThreadRef};
use crate::model::{Backing, Claim};
use crate::runtimes::{Image, RuntimeId};
use crate::symbols::Object;
use crate::sys::MappedFile;

/// A few stalled file systems leave some to work.
const THREADS: usize = 8;
/// No runtime has less code.
const SMALLEST_CODE: u64 = 1 << 20;
const MAX_COPY: u64 = 256 << 20;

/// Exits when the recorder hangs up.
pub fn serve(guard: &Guard, requests: BufReader<UnixStream>, replies: UnixStream) -> ! {
    let (requests, replies, known) = (Mutex::new(requests), Mutex::new(replies), DashMap::new());
    let next = || protocol::receive(&mut *lock(&requests));
    let work = || -> ! {
        while let Ok(Request::Runtime(thread)) = next() {
            let reply = Reply::Runtime(thread.ids.pid, in_process(guard, thread, &known));
            let _ = lock(&replies).write_all(&protocol::encode(&reply));
        }
        std::process::exit(0)
    };
    std::thread::scope(|scope| {
        (1..THREADS).for_each(|_| drop(std::thread::Builder::new().spawn_scoped(scope, work)));
        work()
    })
}

fn in_process(
    guard: &Guard,
    thread: ThreadRef,
    known: &DashMap<Claim, Option<FoundRuntime>>,
) -> Option<FoundRuntime> {
    let mappings = guard.enter(thread).and_then(|thread| thread.mappings()).ok()?.into_iter();
    let mut large = mappings.filter(|code| {
        code.backing() == Backing::File && code.end.0 - code.start.0 >= SMALLEST_CODE
    });
    large.find_map(|mapping| {
        let claim = mapping.claim;
        if let Some(found) = known.get(&claim) {
            return found.clone();
        }
        let found = in_file(guard, &Wanted { mapping, thread: Some(thread), ..Wanted::default() })?;
        known.insert(claim, found.clone());
        found
    })
}

/// `None` if the process has gone, so that another must tell.
fn in_file(guard: &Guard, wanted: &Wanted) -> Option<Option<FoundRuntime>> {
    if let Some(found) = runtimes::describe(guard, wanted).ok()?.filter(|it| it.has_frames()) {
        return Some(Some(FoundRuntime {
            is_read: found.description().is_some(),
            title: found.title,
        }));
    }
    let thread = guard.enter(wanted.thread?).ok()?;
    Some(interpreter_in(&routes::find(Some(&thread), wanted).ok()?.file))
}

fn interpreter_in(file: &File) -> Option<FoundRuntime> {
    let cache = ReadCache::new(file);
    let image = Image::parse(&cache, |offset, into| runtimes::read(file, offset, into))?;
    let runtime = RuntimeId::all().find(|runtime| runtime.may_be_in(&image))?;
    // A container could cut its own file short under a mapping of ours.
    let mut copy = File::from(memfd_create("interpreter", MemfdFlags::CLOEXEC).ok()?);
    io::Seek::rewind(&mut &*file)
        .and_then(|()| io::copy(&mut file.take(MAX_COPY), &mut copy))
        .ok()?;
    let object = Object::parse(&MappedFile::new(copy).ok()?, None).ok()?;
    let found = runtime.recognise(&object)?.interpreter;
    Some(FoundRuntime { is_read: found.layout.is_some(), title: found.title })
}
