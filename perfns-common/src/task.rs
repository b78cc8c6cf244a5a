//! The state of one thread, as the thread map holds it.

use bytemuck::{Pod, Zeroable};

/// Set in the id of a cgroup v1 directory, because each hierarchy numbers its own.
pub const LEGACY_CGROUP: u64 = 1 << 63;

/// A thread. The map's key is `kernel_tid`.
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
    /// Nonzero once this state has reached the ring buffer.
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
    pub padding: u32,
}
