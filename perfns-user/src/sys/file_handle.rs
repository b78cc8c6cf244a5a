//! A file by its inode's numbers instead of by a path. Opening one so needs CAP_DAC_READ_SEARCH.

#![expect(unsafe_code, reason = "rustix has no open_by_handle_at")]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Opens, as `O_PATH`, the file with this handle on the file system that is mounted at `point`.
pub fn open(point: &Path, kind: u32, words: &[u32]) -> io::Result<OwnedFd> {
    let mount = rustix::fs::open(
        point,
        OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC,
        Mode::empty(),
    )?;
    // A `struct file_handle`: the size, the type, and the handle.
    let handle = [&[size_of_val(words) as u32, kind], words].concat();
    let flags = libc::O_PATH | libc::O_CLOEXEC;
    // SAFETY: the kernel reads no more of the handle than its first word says.
    let fd = unsafe {
        libc::syscall(libc::SYS_open_by_handle_at, mount.as_raw_fd(), handle.as_ptr(), flags)
    };
    if fd < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd as i32) })
}

/// The number that tells a file from earlier ones with its inode, where its file system has one.
pub fn generation(file: &std::fs::File) -> Option<u32> {
    let mut generation: libc::c_long = 0;
    // SAFETY: the kernel writes at most one long.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, &mut generation) };
    (result == 0).then_some(generation as u32)
}
