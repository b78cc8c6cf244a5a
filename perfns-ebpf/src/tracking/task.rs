//! Reads a thread's state from its `task_struct`.

use perfns_common::{ABSENT, Task, View};

use super::cgroups;
use crate::kernel::{Address, at};
use crate::maps;

const PF_EXITING: u32 = 0x4;
const PF_KTHREAD: u32 = 0x0020_0000;

/// A `task_struct`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct KernelTask(pub Address);

impl KernelTask {
    #[inline(always)]
    pub fn kernel_tid(self) -> u32 {
        self.0.read(at!(task_tid))
    }

    #[inline(always)]
    pub fn is_exiting(self) -> bool {
        self.0.read::<u32>(at!(task_flags)) & PF_EXITING != 0
    }

    #[inline(always)]
    pub fn is_kernel_thread(self) -> bool {
        self.0.read::<u32>(at!(task_flags)) & PF_KTHREAD != 0
    }

    #[inline(always)]
    pub fn is_in_exec(self) -> bool {
        let bit = at!(task_in_exec_bit);
        self.0.read::<u8>(bit / 8) >> (bit % 8) & 1 != 0
    }

    #[inline(always)]
    pub fn leader(self) -> Self {
        Self(self.0.follow(at!(task_leader)))
    }

    /// The thread's id in the recorder's pid namespace, or 0 if it is outside.
    #[inline(always)]
    pub fn tid(self) -> u32 {
        let Some(control) = maps::control() else { return 0 };
        let pid = self.0.follow(at!(task_pid));
        if pid.read::<u32>(at!(pid_level)) < control.home_level {
            return 0;
        }
        let upid = upid(pid, control.home_level);
        if upid.follow(at!(upid_ns)).0 == control.home_ns { upid.read(at!(upid_number)) } else { 0 }
    }

    /// The depth of the thread's own pid namespace, and its `upid` there.
    #[inline(always)]
    pub fn innermost_pid(self) -> (u32, Address) {
        let pid = self.0.follow(at!(task_pid));
        let level = pid.read(at!(pid_level));
        (level, upid(pid, level))
    }

    /// The dentry and mount of the thread's root directory.
    #[inline(always)]
    pub fn root(self) -> (Address, Address) {
        let fs = self.0.follow(at!(task_fs));
        let mount = fs.follow(at!(fs_root_mount)).container(at!(mount_vfsmount));
        (fs.follow(at!(fs_root_dentry)), mount)
    }

    /// False if the root directory is plainly that of the mount namespace.
    #[inline(always)]
    pub fn may_be_chrooted(self) -> bool {
        let (mut dentry, mut mount) = self.root();
        // The real root is stacked on the kernel's initial file systems.
        for _ in 0..4 {
            if dentry != mount.follow(at!(mount_root)) {
                return true;
            }
            let parent = mount.follow(at!(mount_parent));
            if parent == mount {
                return false;
            }
            (dentry, mount) = (mount.follow(at!(mount_point)), parent);
        }
        true
    }

    /// Fills in all of `task` but its view.
    #[inline(never)]
    pub fn read_identity(self, task: &mut Task) {
        let (leader, (_, innermost)) = (self.leader(), self.innermost_pid());
        task.start_time = self.0.read(at!(task_start));
        task.exec_id = self.0.read(at!(task_exec_id));
        task.kernel_pid = self.0.read(at!(task_tgid));
        task.kernel_tid = self.kernel_tid();
        task.pid = leader.tid();
        task.tid = self.tid();
        task.ns_pid = leader.innermost_pid().1.read(at!(upid_number));
        task.ns_tid = innermost.read(at!(upid_number));
        task.pid_ns = innermost.follow(at!(upid_ns)).read(at!(pid_ns_inode));
        task.comm = self.0.read(at!(task_comm));
    }

    #[inline(never)]
    pub fn read_view(self, view: &mut View) {
        let proxy = self.0.follow(at!(task_nsproxy));
        let mnt_ns = proxy.follow(at!(proxy_mnt));
        view.mnt_ns_id = mnt_ns.read(at!(mnt_ns_id));
        view.mnt_ns = mnt_ns.read(at!(mnt_ns_inode));
        view.net_ns = proxy.follow(at!(proxy_net)).read(at!(net_ns_inode));
        view.uts_ns = proxy.follow(at!(proxy_uts)).read(at!(uts_ns_inode));
        view.ipc_ns = proxy.follow(at!(proxy_ipc)).read(at!(ipc_ns_inode));
        view.cgroup_ns = proxy.follow(at!(proxy_cgroup)).read(at!(cgroup_ns_inode));
        view.child_pid_ns = proxy.follow(at!(proxy_child_pid)).read(at!(pid_ns_inode));
        if at!(time_ns_inode) != ABSENT {
            view.time_ns = proxy.follow(at!(proxy_time)).read(at!(time_ns_inode));
            view.child_time_ns = proxy.follow(at!(proxy_child_time)).read(at!(time_ns_inode));
        }
        let user_ns = self.0.follow(at!(task_cred)).follow(at!(cred_user_ns));
        view.user_ns = user_ns.read(at!(user_ns_inode));

        let (dentry, mount) = self.root();
        view.fs_group = self.0.read(at!(task_fs));
        view.root_mount = mount_id(mount);
        let inode = dentry.follow(at!(dentry_inode));
        view.root_inode = inode.read(at!(inode_number));
        view.root_device = inode.follow(at!(inode_superblock)).read(at!(superblock_device));

        let (unified, legacy) = cgroups::of(self.0);
        view.cgroup = unified.id();
        view.legacy_cgroup = legacy.legacy_id();
    }
}

/// The low half of a mount's unique id, or its reusable id before Linux 6.8.
#[inline(always)]
pub fn mount_id(mount: Address) -> u64 {
    mount.read::<u32>(at!(mount_id)).into()
}

#[inline(always)]
fn upid(pid: Address, level: u32) -> Address {
    pid.plus(at!(pid_numbers)).plus(level.wrapping_mul(at!(upid_size)))
}
