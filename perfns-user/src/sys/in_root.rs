//! The one place that resolves a path under a container's root, and opens what it leads to.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags, Stat, fstat, fstatfs, openat2};
use rustix::io::Errno;

use super::procfs;

/// proc, sysfs, debugfs, tracefs, securityfs, bpf and both cgroups. Their regular files are views
/// of the host, and reading some of them blocks or has effects.
const PSEUDO_FILE_SYSTEMS: [u32; 8] = [
    0x9fa0,
    0x6265_6572,
    0x6462_6720,
    0x7472_6163,
    0x7363_6673,
    0xcafe_4a11,
    0x0027_e0eb,
    0x6367_7270,
];

/// Finds `path` as an `O_PATH` descriptor. No symlink and no `..` leads out of `root`.
pub fn resolve(root: BorrowedFd<'_>, path: &Path, flags: OFlags) -> io::Result<OwnedFd> {
    let (flags, rules) = (
        flags | OFlags::PATH | OFlags::CLOEXEC,
        ResolveFlags::IN_ROOT | ResolveFlags::NO_MAGICLINKS,
    );
    // The kernel gives up on a `..` if any rename or mount on the machine races with it.
    let attempts = (0..16).map(|_| openat2(root, path, flags, Mode::empty(), rules));
    Ok(attempts
        .into_iter()
        .find(|opened| !matches!(opened, Err(Errno::AGAIN)))
        .unwrap_or(Err(Errno::AGAIN))?)
}

/// Opens what `found` refers to, if it is a regular file. A device or a FIFO is never opened.
pub fn open_regular(found: OwnedFd) -> io::Result<(File, Stat)> {
    let stat = fstat(&found)?;
    if FileType::from_raw_mode(stat.st_mode) != FileType::RegularFile
        || PSEUDO_FILE_SYSTEMS.contains(&(fstatfs(&found)?.f_type as u32))
    {
        return Err(io::ErrorKind::InvalidInput.into());
    }
    Ok((procfs::reopen(found.as_fd())?, stat))
}

pub fn our_root() -> io::Result<OwnedFd> {
    Ok(rustix::fs::open("/", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?)
}
