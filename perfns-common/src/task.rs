//! The state of one thread, as the thread map holds it.

use bytemuck::{Pod, Zeroable};

use crate::runtime::{Mapped, Placement};
use crate::wait::Waiting;

/// Set in the id of a cgroup v1 directory, because each hierarchy numbers its own.
pub const LEGACY_CGROUP: u64 = 1 << 63;

/// An entry of the thread map. Its key is `task.kernel_tid`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Tracked {
    pub waiting: Waiting,
    pub task: Task,
    /// A process uses its leader's, or each thread its own if the leader is not tracked.
    pub memory: Memory,
}

/// What the programs remember of an address space. A version is a digest of its code's layout.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Memory {
    /// The version whose mappings have all been reported.
    pub scanned: u64,
    /// The version at which the walk that is under way began, and the address it has reached.
    pub scanning: u64,
    pub scan_next: u64,
    pub scan_not_before: u64,
    /// A digest of the last mapping that was reported ahead of the walk.
    pub last_leaf: u64,
    /// A range that covers all the memory in which the process may have generated code.
    pub generated_start: u64,
    pub generated_end: u64,
    /// One described runtime for each `Placement`.
    pub runtimes: [Mapped; Placement::COUNT],
}

impl Memory {
    #[inline(always)]
    pub fn note_generated(&mut self, start: u64, end: u64) {
        if self.generated_end == 0 || start < self.generated_start {
            self.generated_start = start;
        }
        self.generated_end = self.generated_end.max(end);
    }
}

/// A thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Task {
    /// Nanoseconds since boot.
    pub start_time: u64,
    /// The kernel's count of execs, inherited over fork.
    pub exec_id: u64,
    /// Ids in the initial pid namespace.
    pub kernel_pid: u32,
    pub kernel_tid: u32,
    /// Ids in the recorder's pid namespace.
    pub pid: u32,
    pub tid: u32,
    /// Ids in the thread's own pid namespace.
    pub ns_pid: u32,
    pub ns_tid: u32,
    pub pid_ns: u32,
    /// In the map, nonzero once this state has been sent. In a record, 0 if it is not in the map.
    pub reported: u16,
    /// Nonzero if the last search for moved threads found another root than this one.
    pub seemed_moved: u16,
    pub comm: [u8; 16],
    pub view: View,
}

/// The part of a thread's state that can change without a fork or an exec.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct View {
    /// Unlike its inode number, a mount namespace's id is never reused.
    pub mnt_ns_id: u64,
    pub root_mount: u64,
    pub root_inode: u64,
    /// Equal among the live threads that one chroot call moves together.
    pub fs_group: u64,
    pub cgroup: u64,
    /// The cgroup of the v1 cpu controller, or 0.
    pub legacy_cgroup: u64,
    pub mnt_ns: u32,
    pub net_ns: u32,
    pub user_ns: u32,
    pub uts_ns: u32,
    pub ipc_ns: u32,
    pub cgroup_ns: u32,
    pub time_ns: u32,
    pub child_pid_ns: u32,
    pub child_time_ns: u32,
    /// In the kernel's encoding.
    pub root_device: u32,
}
