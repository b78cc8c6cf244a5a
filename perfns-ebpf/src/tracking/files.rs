//! Identifies the real file behind a mapping, so that the recorder can find it without the process.

use perfns_common::{FileIntroduction, FileVersion, MappingRecord};

use super::task;
use crate::kernel::{Address, at, paths};
use crate::maps;
use crate::maps::ring::{Ring, SampleRing, Urgency};

/// Since Linux 6.13 the kernel keeps a flag above the nanoseconds.
const NANOSECONDS: u32 = (1 << 30) - 1;
/// The kernel's `MNT_NS_INTERNAL`, which is the error pointer for EINVAL.
const INTERNAL_MOUNT: Address = Address(-22_i64 as u64);

/// Completes `record` with the identity of `file`, and returns whether it was sent. `before` is
/// the mapping before this one, which often has the file's start.
#[inline(always)]
pub fn report(record: &mut MappingRecord, file: Address, before: Address, mnt_ns_id: u64) -> bool {
    // For a file on an overlay, this is the inode in the layer.
    let inode = file.follow(at!(file_inode));
    let mount = mount_of(file);
    read_version(&mut record.file, file, mnt_ns_id);
    let key = record.file.sent_key();
    let Some(slot) = maps::sent_file(key).filter(|slot| **slot != key) else {
        return SampleRing::send(record);
    };
    let sent = SampleRing::send_long(record, Urgency::Now, |first: &mut FileIntroduction| {
        // Older kernels give the file the overlay's path, newer ones a mount that is internal.
        let in_layer = file.follow(at!(file_dentry)).follow(at!(dentry_inode)) != inode
            || mount.follow(at!(mount_namespace)) == INTERNAL_MOUNT;
        first.in_layer = in_layer.into();
        start_in_memory(record, file, before).read_user(&mut first.head);
        let dentry = inode.follow(at!(inode_aliases)).container(at!(dentry_alias));
        paths::of_dentry(&mut first.path, dentry, Address::NULL);
    });
    if sent {
        *slot = key;
    }
    sent
}

/// Where the process has the file's first byte, or null.
#[inline(always)]
fn start_in_memory(record: &MappingRecord, file: Address, before: Address) -> Address {
    if record.file_offset == 0 {
        Address(record.range.start)
    } else if before.follow(at!(vma_file)) == file && before.read::<u64>(at!(vma_page_offset)) == 0
    {
        before.follow(at!(vma_start))
    } else {
        Address::NULL
    }
}

#[inline(always)]
fn mount_of(file: Address) -> Address {
    file.follow(at!(file_mount)).container(at!(mount_vfsmount))
}

#[inline(always)]
pub fn read_version(version: &mut FileVersion, file: Address, mnt_ns_id: u64) {
    let inode = file.follow(at!(file_inode));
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
    if version.generation == 0 {
        version.mount = mnt_ns_id << 32 | task::mount_id(mount_of(file));
    }
}
