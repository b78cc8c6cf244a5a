//! Mounts that end with their test.

use std::path::PathBuf;

use rustix::mount::{UnmountFlags, unmount};

use crate::Scratch;

pub struct Mount<'a> {
    scratch: &'a Scratch,
    folder: String,
}

impl<'a> Mount<'a> {
    /// Runs `mount ARGUMENTS FOLDER`.
    #[track_caller]
    pub fn new(scratch: &'a Scratch, arguments: &str, folder: &str) -> Self {
        scratch.sh(&format!("mkdir -p {folder}; mount {arguments} {folder}"));
        Self { scratch, folder: folder.into() }
    }

    /// A new `ext4`, `xfs` or `btrfs` on a loop device, which is freed with the mount.
    #[track_caller]
    pub fn on_loop_device(scratch: &'a Scratch, file_system: &str, folder: &str) -> Self {
        // The file is sparse, and xfs wants 300 MB.
        scratch.sh(&format!("truncate -s 320M {folder}.img; mkfs.{file_system} -q {folder}.img"));
        Self::new(scratch, &format!("-o loop {folder}.img"), folder)
    }

    /// A plain unmount, which fails while anything on the mount is open.
    pub fn try_unmount(&self) -> bool {
        unmount(self.path(), UnmountFlags::empty()).is_ok()
    }

    fn path(&self) -> PathBuf {
        self.scratch.path(&self.folder)
    }
}

impl Drop for Mount<'_> {
    fn drop(&mut self) {
        let _ = unmount(self.path(), UnmountFlags::DETACH);
    }
}
