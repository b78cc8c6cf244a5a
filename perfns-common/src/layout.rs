//! Where the kernel keeps what the programs read. Rust has no CO-RE, so the recorder looks each
//! entry up in the running kernel's BTF.

use bytemuck::{Pod, Zeroable};

/// The value of an entry that this kernel does not have.
pub const ABSENT: u32 = u32::MAX;

macro_rules! layout {
    ($($name:ident: $($spelling:literal)|+,)*) => {
        /// Byte offsets, sizes and enum values of the running kernel.
        #[repr(C)]
        #[derive(Clone, Copy, Debug, Pod, Zeroable)]
        pub struct Layout {
            $(pub $name: u32,)*
        }

        impl Layout {
            pub const UNSET: Self = Self { $($name: 0,)* };

            /// Fills every entry from its spellings, of which the first that exists counts:
            /// `type.member.member`, `bit type.member` for an offset in bits, `sizeof type`,
            /// `enum::value`, or `absent` for [`ABSENT`].
            pub fn resolve<E>(
                mut find: impl FnMut(&[&'static str]) -> Result<u32, E>,
            ) -> Result<Self, E> {
                Ok(Self { $($name: find(&[$($spelling),+])?,)* })
            }
        }
    };
}

layout! {
    task_flags: "task_struct.flags",
    task_tid: "task_struct.pid",
    task_tgid: "task_struct.tgid",
    task_pid: "task_struct.thread_pid",
    task_leader: "task_struct.group_leader",
    task_parent: "task_struct.real_parent",
    task_start: "task_struct.start_boottime",
    task_exec_id: "task_struct.self_exec_id",
    task_in_exec_bit: "bit task_struct.in_execve",
    task_exit_code: "task_struct.exit_code",
    task_comm: "task_struct.comm",
    task_nsproxy: "task_struct.nsproxy",
    task_cred: "task_struct.real_cred",
    task_fs: "task_struct.fs",
    task_cgroups: "task_struct.cgroups",
    task_mm: "task_struct.mm",
    task_signal: "task_struct.signal",
    task_thread_node: "task_struct.thread_node",
    signal_threads: "signal_struct.thread_head",

    task_state: "task_struct.__state",
    task_on_cpu: "task_struct.on_cpu" | "absent",
    task_cpu: "task_struct.thread_info.cpu" | "absent",
    task_queue: "task_struct.se.cfs_rq" | "absent",
    task_ran_at: "task_struct.se.exec_start",
    task_group: "task_struct.sched_task_group" | "absent",
    group_queues: "task_group.cfs_rq" | "absent",
    // From Linux 6.18.
    task_is_throttled: "task_struct.throttled" | "absent",
    // From Linux 6.6. Before that, there is only the clock of the load averages.
    queue_throttled_since: "cfs_rq.throttled_clock_self" | "absent",
    queue_throttled_total: "cfs_rq.throttled_clock_self_time" | "cfs_rq.throttled_clock_pelt_time" | "absent",
    queue_load_stopped_at: "cfs_rq.throttled_clock_pelt" | "absent",
    queue_throttle_count: "cfs_rq.throttle_count" | "absent",
    queue_cpu: "cfs_rq.rq" | "absent",
    cpu_clock: "rq.clock" | "absent",
    cpu_task_clock: "rq.clock_task" | "absent",
    cpu_load_clock: "rq.clock_pelt" | "absent",
    cpu_lost_idle_time: "rq.lost_idle_time" | "absent",

    pid_level: "pid.level",
    pid_numbers: "pid.numbers",
    upid_size: "sizeof upid",
    upid_number: "upid.nr",
    upid_ns: "upid.ns",

    proxy_mnt: "nsproxy.mnt_ns",
    proxy_net: "nsproxy.net_ns",
    proxy_uts: "nsproxy.uts_ns",
    proxy_ipc: "nsproxy.ipc_ns",
    proxy_cgroup: "nsproxy.cgroup_ns",
    proxy_time: "nsproxy.time_ns",
    proxy_child_pid: "nsproxy.pid_ns_for_children",
    proxy_child_time: "nsproxy.time_ns_for_children",
    cred_user_ns: "cred.user_ns",
    mnt_ns_id: "mnt_namespace.ns.ns_id" | "mnt_namespace.seq",
    mnt_ns_inode: "mnt_namespace.ns.inum",
    pid_ns_inode: "pid_namespace.ns.inum",
    net_ns_inode: "net.ns.inum",
    user_ns_inode: "user_namespace.ns.inum",
    uts_ns_inode: "uts_namespace.ns.inum",
    ipc_ns_inode: "ipc_namespace.ns.inum",
    cgroup_ns_inode: "cgroup_namespace.ns.inum",
    time_ns_inode: "time_namespace.ns.inum" | "absent",

    fs_root_mount: "fs_struct.root.mnt",
    fs_root_dentry: "fs_struct.root.dentry",
    mount_vfsmount: "mount.mnt",
    mount_root: "mount.mnt.mnt_root",
    mount_parent: "mount.mnt_parent",
    mount_namespace: "mount.mnt_ns",
    mount_point: "mount.mnt_mountpoint",
    mount_id: "mount.mnt_id_unique" | "mount.mnt_id",
    dentry_parent: "dentry.d_parent",
    dentry_name: "dentry.d_name.name",
    dentry_inode: "dentry.d_inode",
    dentry_alias: "dentry.d_alias" | "dentry.d_u.d_alias",

    set_unified: "css_set.dfl_cgrp",
    set_controllers: "css_set.subsys",
    cpu_controller: "cgroup_subsys_id::cpu_cgrp_id" | "absent",
    memory_controller: "cgroup_subsys_id::memory_cgrp_id" | "absent",
    memory_counter: "mem_cgroup.memory" | "absent",
    counter_usage: "page_counter.usage" | "absent",
    counter_limit: "page_counter.max" | "absent",
    counter_parent: "page_counter.parent" | "absent",
    page_size: "sizeof page",
    controller_cgroup: "cgroup_subsys_state.cgroup",
    cgroup_node: "cgroup.kn",
    cgroup_hierarchy: "cgroup.root",
    node_id: "kernfs_node.id",
    node_name: "kernfs_node.name",
    node_parent: "kernfs_node.__parent" | "kernfs_node.parent",

    mm_tree: "mm_struct.mm_mt",
    mm_tree_root: "mm_struct.mm_mt.ma_root",
    mm_exec_pages: "mm_struct.exec_vm",
    mm_program: "mm_struct.exe_file",
    mm_stack_start: "mm_struct.start_stack",
    mm_code_start: "mm_struct.start_code",
    mm_code_end: "mm_struct.end_code",
    mm_vdso: "mm_struct.context.vdso",
    mm_map_count: "mm_struct.map_count",
    mm_lock_count: "mm_struct.mmap_lock.count" | "absent",
    // Real-time kernels have this in its place.
    mm_lock_readers: "mm_struct.mmap_lock.rwbase.readers" | "absent",
    maple_leaf: "maple_type::maple_leaf_64",
    maple_gapped: "maple_type::maple_arange_64",
    maple_pivots: "maple_range_64.pivot",
    maple_slots: "maple_range_64.slot",
    maple_gapped_slots: "maple_arange_64.slot",
    store_tree: "ma_state.tree",
    store_first: "ma_state.index",
    store_last: "ma_state.last",
    vma_start: "vm_area_struct.vm_start",
    vma_end: "vm_area_struct.vm_end",
    vma_mm: "vm_area_struct.vm_mm",
    vma_flags: "vm_area_struct.vm_flags" | "vm_area_struct.flags",
    vma_page_offset: "vm_area_struct.vm_pgoff",
    vma_file: "vm_area_struct.vm_file",
    vma_operations: "vm_area_struct.vm_ops",

    file_inode: "file.f_inode",
    file_dentry: "file.f_path.dentry",
    file_mount: "file.f_path.mnt",
    inode_number: "inode.i_ino",
    inode_generation: "inode.i_generation",
    inode_size: "inode.i_size",
    inode_links: "inode.i_nlink",
    inode_aliases: "inode.i_dentry.first",
    inode_superblock: "inode.i_sb",
    inode_mtime_sec: "inode.i_mtime_sec" | "inode.__i_mtime.tv_sec" | "inode.i_mtime.tv_sec",
    inode_mtime_nsec: "inode.i_mtime_nsec" | "inode.__i_mtime.tv_nsec" | "inode.i_mtime.tv_nsec",
    inode_ctime_sec: "inode.i_ctime_sec" | "inode.__i_ctime.tv_sec" | "inode.i_ctime.tv_sec",
    inode_ctime_nsec: "inode.i_ctime_nsec" | "inode.__i_ctime.tv_nsec" | "inode.i_ctime.tv_nsec",
    superblock_device: "super_block.s_dev",

    overflow_sample: "bpf_perf_event_data_kern.data",
    overflow_event: "bpf_perf_event_data_kern.event",
    overflow_registers: "bpf_perf_event_data_kern.regs",
    event_parent: "perf_event.parent",
    event_id: "perf_event.id",
    event_task: "perf_event.hw.target",
    event_due_at: "perf_event.hw.hrtimer._softexpires",
    sample_period: "perf_sample_data.period",
    sample_flags: "perf_sample_data.sample_flags",
    sample_time: "perf_sample_data.time",
    // The first spelling is x86-64's, the second is aarch64's.
    task_thread_pointer: "task_struct.thread.fsbase" | "task_struct.thread.uw.tp_value",
    regs_syscall: "pt_regs.orig_ax" | "pt_regs.syscallno",
    regs_sp: "pt_regs.sp",
    regs_ip: "pt_regs.ip" | "pt_regs.pc",
}
