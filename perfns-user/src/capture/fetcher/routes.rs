//! The ways to a mapped file, and the checks that what they lead to is that file.

use std::io;
use std::os::fd::{AsFd, OwnedFd};

use perfns_common::FileVersion;
use rustix::fs::{OFlags, fstat, makedev};

use super::copy::Candidate;
use super::shared::Shared;
use super::{companions, debug_file, layer};
use crate::capture::asking::protocol::Wanted;
use crate::capture::task_proc::ThreadDir;
use crate::capture::{Captured, Reply};
use crate::model::{Claim, FileId, Reason, Stored};
use crate::sys::clock::{self, FILE_TIME_LAG};
use crate::sys::in_root;

#[derive(Clone, Copy, PartialEq)]
enum Route {
    /// The real inode, by file handle. Like the next, this needs no process and pins no container.
    Handle,
    /// The real inode's path, on a mount of its file system that we can see.
    Layer,
    /// The mapping itself, which is the only way to a file in memory or a deleted one.
    Mapping,
    Program,
    ThreadRoot,
    OurRoot,
}

pub(super) fn fetch(shared: &Shared, file: FileId, wanted: &Wanted) -> Result<Captured, Reason> {
    let copy = |found| shared.copier.copy(found, file, &|file| shared.send(&Reply::Progress(file)));
    let thread = wanted.thread.and_then(|thread| shared.guard.enter(thread).ok());
    let program = find(thread.as_ref(), wanted)?;
    // Open it before anything is copied: the container may be about to go.
    let debug_file = debug_file::find(&program, wanted, thread.as_ref());
    let with_dwarf = debug_file.as_ref().unwrap_or(&program);
    let has_dwarf = with_dwarf.elf.as_ref().is_some_and(|elf| elf.has_debug_info);
    let (stamp, content) = (program.stamp(), copy(program)?);
    let stored = Stored { content, debug_file: debug_file.and_then(|found| copy(found).ok()) };
    if has_dwarf {
        companions::fetch(&shared.copier.store, stored, wanted, thread.as_ref(), copy);
    }
    Ok(Captured { stored, stamp })
}

pub fn find(thread: Option<&ThreadDir<'_>>, wanted: &Wanted) -> Result<Candidate, Reason> {
    let mut failure = Reason::Gone;
    for route in [
        Route::Handle,
        Route::Layer,
        Route::Mapping,
        Route::Program,
        Route::ThreadRoot,
        Route::OurRoot,
    ] {
        match follow(route, thread, wanted).and_then(Candidate::open) {
            Ok(candidate) if is_wanted(&candidate, wanted, route) => return Ok(candidate),
            Ok(_) if route != Route::Program => failure = Reason::Mismatch,
            Err(error) if failure == Reason::Gone && Reason::from_io(&error) == Reason::Denied => {
                failure = Reason::Denied
            }
            _ => {}
        }
    }
    Err(failure)
}

fn follow(route: Route, thread: Option<&ThreadDir<'_>>, wanted: &Wanted) -> io::Result<OwnedFd> {
    let missing = || io::Error::from(io::ErrorKind::NotFound);
    let (thread, real, mapping) =
        (thread.ok_or_else(missing), wanted.real.as_ref().ok_or_else(missing), &wanted.mapping);
    let under =
        |root: OwnedFd| in_root::resolve(root.as_fd(), mapping.path.as_path(), OFlags::empty());
    match route {
        Route::Handle => layer::by_handle(&real?.version(), mapping.time),
        Route::Layer => {
            let real = real?;
            layer::by_path(
                &real.version(),
                mapping.time,
                real.path.as_ref().ok_or_else(missing)?.as_path(),
            )
        }
        Route::Mapping => thread?.mapped_file(mapping.start, mapping.end),
        Route::Program => thread?.program(),
        Route::ThreadRoot => under(thread?.root()?),
        // A container's path must never choose a file of the host's.
        Route::OurRoot if wanted.shares_our_root => under(in_root::our_root()?),
        // Unless it leads to the very inode that was mapped.
        Route::OurRoot if wanted.real.is_none() => {
            let found = under(in_root::our_root()?)?;
            let stat = fstat(&found)?;
            let is_it = matches!(mapping.claim, Claim::Inode { major, minor, inode, .. } if (stat.st_dev, stat.st_ino) == (makedev(major, minor), inode));
            if is_it { Ok(found) } else { Err(missing()) }
        }
        Route::OurRoot => Err(missing()),
    }
}

fn is_wanted(candidate: &Candidate, wanted: &Wanted, route: Route) -> bool {
    if let Some(real) = &wanted.real {
        return is_version(candidate, &real.version(), route);
    }
    match wanted.mapping.claim {
        Claim::Inode { inode, .. } => {
            // A file that has not changed since it was mapped is not a later one with its number.
            let mapped_at = clock::to_wall_clock(wanted.mapping.time);
            let is_unchanged = match route {
                Route::Mapping | Route::Program => clock::modified(&candidate.stat) <= mapped_at,
                _ => clock::changed(&candidate.stat).saturating_add(FILE_TIME_LAG) <= mapped_at,
            };
            candidate.has_inode(inode) && is_unchanged
        }
        // Two different files can have one build id.
        Claim::BuildId(_) | Claim::None => false,
    }
}

fn is_version(candidate: &Candidate, version: &FileVersion, route: Route) -> bool {
    let stat = &candidate.stat;
    // A JIT goes on writing to the nameless file that holds its code, which has no symbols to mix up.
    if version.links == 0 && candidate.elf.is_none() && candidate.has_inode(version.inode) {
        return true;
    }
    // Deleting a file changes its ctime and nothing of its content. So does renaming it, and
    // whatever has happened to it, the mapping shows what the process runs.
    let is_unchanged = clock::changed(stat) == version.ctime_ns
        || stat.st_nlink as u32 != version.links as u32
        || route == Route::Mapping;
    // An overlay shows a file that it has copied up under the number of the original.
    let is_same_inode = candidate.has_inode(version.inode)
        || (route == Route::Mapping && clock::changed(stat) == version.ctime_ns);
    is_same_inode
        && is_unchanged
        && stat.st_size as u64 == version.size
        && clock::modified(stat) == version.mtime_ns
}
