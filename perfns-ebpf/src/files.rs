//! Identifies the real file behind a mapping, so that the recorder can find it without the process.

use perfns_common::{FileVersion, MappingRecord};

use crate::kernel::{Address, at};
use crate::maps::SENT_FILES;
use crate::ring::{self, Urgency};
use crate::{paths, task};

/// Since Linux 6.13 the kernel keeps a flag above the nanoseconds.
const NANOSECONDS: u32 = (1 << 30) - 1;
/// The kernel's `MNT_NS_INTERNAL`, which is the error pointer for EINVAL.
const INTERNAL_MOUNT: Address = Address(-22_i64 as u64);

/// Completes `record` with the identity of `file`, and returns whether it was sent.
#[inline(always)]
pub fn report(record: &mut MappingRecord, file: Address, mnt_ns_id: u64) -> bool {
    // For a file on an overlay, this is the inode in the layer.
    let inode = file.follow(at!(file_inode));
    read_version(&mut record.file, inode);
    let mount = file.follow(at!(file_mount)).container(at!(mount_vfsmount));
    if record.file.generation == 0 {
        record.file.mount = mnt_ns_id << 32 | task::mount_id(mount);
    }
    if SENT_FILES.get_ptr(&record.file).is_some() {
        return ring::send(record);
    }
    // Older kernels give the file the overlay's path, newer ones a mount that is internal.
    let in_layer = file.follow(at!(file_dentry)).follow(at!(dentry_inode)) != inode
        || mount.follow(at!(mount_namespace)) == INTERNAL_MOUNT;
    record.in_layer = in_layer.into();
    let dentry = inode.follow(at!(inode_aliases)).container(at!(dentry_alias));
    let sent = ring::send_with_path(record, Urgency::Now, |path| {
        paths::of_dentry(path, dentry, Address::NULL);
    });
    if sent {
        let _ = SENT_FILES.insert(&record.file, 1, 0);
    }
    sent
}

#[inline(always)]
fn read_version(version: &mut FileVersion, inode: Address) {
    let time = |seconds, nanoseconds| {
        let nanoseconds = inode.read::<u32>(nanoseconds) & NANOSECONDS;
        inode.read::<i64>(seconds).wrapping_mul(1_000_000_000).wrapping_add(nanoseconds.into())
    };
    version.device = inode.follow(at!(inode_superblock)).read(at!(superblock_device));
    version.generation = inode.read(at!(inode_generation));
    version.inode = inode.read(at!(inode_number));
    version.size = inode.read(at!(inode_size));
    version.mtime_ns = time(at!(inode_mtime_sec), at!(inode_mtime_nsec));
    version.ctime_ns = time(at!(inode_ctime_sec), at!(inode_ctime_nsec));
    version.links = inode.read::<u32>(at!(inode_links)).into();
    version.mount = 0;
}
