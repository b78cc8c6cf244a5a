//! Reaches a file on its own file system, below any overlay, through the recorder's own mounts or
//! the host's.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use perfns_common::FileVersion;
use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::mount::{OpenTreeFlags, open_tree};

use crate::sys::clock::{self, MILLISECOND, Time};
use crate::sys::procfs::{self, Mount};
use crate::sys::{file_handle, split_device};

/// A busy host has thousands of mounts, and a burst of new files should not read them each time.
const MOUNTS_STAY_FRESH: Time = 20 * MILLISECOND;

/// With the time at which they were listed.
type KnownMounts = Mutex<(Time, Vec<Mount>)>;

pub fn by_handle(version: &FileVersion, mapped_at: Time) -> io::Result<OwnedFd> {
    on_mounts_of(version, mapped_at, |mount| {
        let (low, high) = (version.inode as u32, (version.inode >> 32) as u32);
        // Each file system has its own format. btrfs's needs a subvolume, so it goes by path.
        let (kind, words): (_, &[u32]) = match mount.fs_type.as_str() {
            "ext2" | "ext3" | "ext4" | "f2fs" => (1, &[low, version.generation]),
            "xfs" => (0x81, &[low, high, version.generation]),
            "tmpfs" => (1, &[version.generation, low, high]),
            _ => return Err(io::ErrorKind::NotFound.into()),
        };
        file_handle::open(&mount.point, kind, words)
    })
}

/// `path` is within the file system, of which a mount may show only a part.
pub fn by_path(version: &FileVersion, mapped_at: Time, path: &Path) -> io::Result<OwnedFd> {
    on_mounts_of(version, mapped_at, |mount| {
        let rest = PathBuf::from(".")
            .join(path.strip_prefix(&mount.root).map_err(|_| io::ErrorKind::NotFound)?);
        let rules = ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS | ResolveFlags::NO_XDEV;
        let point = rustix::fs::open(&mount.point, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        if rest == Path::new(".") {
            return Ok(point);
        }
        Ok(openat2(point, rest, OFlags::PATH | OFlags::CLOEXEC, Mode::empty(), rules)?)
    })
}

fn on_mounts_of(
    version: &FileVersion,
    mapped_at: Time,
    open: impl Fn(&Mount) -> io::Result<OwnedFd>,
) -> io::Result<OwnedFd> {
    static OURS: KnownMounts = Mutex::new((0, Vec::new()));
    static HOSTS: KnownMounts = Mutex::new((0, Vec::new()));
    let device = split_device(version.device);
    let ours = mounts_of(device, mapped_at, &OURS, || procfs::mounts().unwrap_or_default());
    let hosts = std::iter::once_with(|| mounts_of(device, mapped_at, &HOSTS, procfs::host_mounts));
    let mut result = Err(io::ErrorKind::NotFound.into());
    for mount in ours.into_iter().chain(hosts.flatten()) {
        result = open(&mount)
            .map(|found| if mount.point == Path::new("/") { found } else { detach(found) });
        if result.is_ok() {
            break;
        }
    }
    result
}

/// The same file on a private copy of its mount, so that an umount need not wait for our reads.
fn detach(found: OwnedFd) -> OwnedFd {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE
        | OpenTreeFlags::OPEN_TREE_CLOEXEC
        | OpenTreeFlags::AT_EMPTY_PATH;
    open_tree(found.as_fd(), "", flags).unwrap_or(found)
}

fn mounts_of(
    device: (u32, u32),
    mapped_at: Time,
    known: &KnownMounts,
    list: fn() -> Vec<Mount>,
) -> Vec<Mount> {
    const MAX_TRIED: usize = 8;
    let mut known = super::lock(known);
    // Some devices, such as that of memfd's files, are mounted nowhere.
    let may_be_newer = mapped_at >= known.0 && !known.1.iter().any(|it| it.device == device);
    if may_be_newer || clock::now() > known.0 + MOUNTS_STAY_FRESH {
        *known = (clock::now(), list());
    }
    let mut found: Vec<_> =
        known.1.iter().filter(|mount| mount.device == device).cloned().collect();
    // The widest view first.
    found.sort_by_key(|mount| mount.root.as_os_str().len());
    found.truncate(MAX_TRIED);
    found
}
