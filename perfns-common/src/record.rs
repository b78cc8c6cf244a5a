//! The records of the ring buffer.

use bytemuck::{Pod, Zeroable};

use crate::Task;

/// The values of [`Header::kind`].
pub mod kind {
    // A `ThreadRecord`, with the root directory's path if the thread may be chrooted.
    pub const EXISTING: u32 = 1;
    pub const FORK: u32 = 2;
    pub const EXEC: u32 = 3;
    pub const EXIT: u32 = 4;
    pub const UNSHARE: u32 = 5;
    pub const SETNS: u32 = 6;
    pub const CHROOT: u32 = 7;
    pub const PIVOT_ROOT: u32 = 8;
    pub const RENAME: u32 = 9;
    pub const CGROUP_MOVE: u32 = 10;
    /// A change that was found by comparing, so its cause is not known.
    pub const NOTICED: u32 = 11;
    /// The thread moved out of the selected cgroups.
    pub const LEFT: u32 = 12;

    /// A `MappingRecord`. On first sight of a file, a `FileIntroduction` follows.
    pub const MAPPING: u32 = 20;
    /// A `PathRecord` of a cgroup, sent before the first thread that refers to it.
    pub const CGROUP: u32 = 21;
    // A bare `Header`: what perf's pid 0 means on this CPU from now on.
    pub const IDLE: u32 = 22;
    pub const OUTSIDER: u32 = 23;
    // A `RangeRecord`.
    /// A process that was just sampled has executable memory here, of no file.
    pub const ANONYMOUS_CODE: u32 = 24;
    /// The memory here is new. perf reports it late or never, and not apart from an mprotect.
    pub const NEW_MEMORY: u32 = 25;
    /// A [`RangeRecord`](super::RangeRecord): generated code that mremap has put there.
    pub const MOVED_CODE: u32 = 26;
    /// A bare `Header`: perf has a mapping to tell of, or is about to, that cannot wait.
    pub const NEW_CODE: u32 = 27;
    /// A `PathRecord` of a thread's program, sent before the record of its exec.
    pub const PROGRAM: u32 = 28;
    /// A `FreedRecord`.
    pub const FREED: u32 = 29;
    /// A `KillRecord`.
    pub const OOM_KILL: u32 = 30;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Header {
    pub kind: u32,
    pub cpu: u32,
    /// CLOCK_MONOTONIC, as in the samples.
    pub time: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct ThreadRecord {
    pub header: Header,
    pub task: Task,
    /// The parent of a fork, or the thread's tid before an exec. Otherwise 0.
    pub other_tid: u32,
    /// The tracked process that runs the same program since it forked this one. Otherwise 0.
    pub parent_pid: u32,
    /// Nonzero if the two have one address space.
    pub shares_memory: u32,
    /// Of an exit, as `wait` gives it.
    pub exit_code: u32,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct RangeRecord {
    pub header: Header,
    pub pid: u32,
    pub tid: u32,
    pub start: u64,
    pub end: u64,
}

/// An executable file mapping of a process that was just sampled.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct MappingRecord {
    pub range: RangeRecord,
    pub file_offset: u64,
    pub file: FileVersion,
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FileIntroduction {
    /// Nonzero if the file was opened through an overlay.
    pub in_layer: u64,
    /// The start of the file, which has its build id. Zeros if that is not in memory.
    pub head: [u8; FILE_HEAD_SIZE],
    /// Within its file system.
    pub path: ReversedPath,
}

pub const FILE_HEAD_SIZE: usize = 4096;

/// One state of the real inode behind a mapping, below any overlay.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
pub struct FileVersion {
    /// In the kernel's encoding: the major number is above the low 20 bits.
    pub device: u32,
    pub generation: u32,
    pub inode: u64,
    pub size: u64,
    pub mtime_ns: i64,
    pub ctime_ns: i64,
    pub links: u64,
    /// Tells mounts apart where the file system has no generation numbers: two images built
    /// reproducibly can agree in every other field.
    pub mount: u64,
}

/// A `ReversedPath` follows.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct PathRecord {
    pub header: Header,
    pub id: u64,
}

/// A path is cut off once it has this many bytes.
pub const PATH_LIMIT: usize = 1024;
/// The longest name in a path, with its NUL.
pub const NAME_LIMIT: usize = 256;

/// A path as NUL-terminated names, innermost first. It follows the record that it belongs to.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct ReversedPath {
    pub len: u32,
    /// Nonzero if the walk reached the root.
    pub complete: u32,
    pub names: [u8; PATH_LIMIT + NAME_LIMIT],
}
