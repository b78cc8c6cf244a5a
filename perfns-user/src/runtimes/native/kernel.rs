//! What the kernel's functions wait for. A futex can be anything, so its callers decide.

use crate::model::WaitsFor::{Child, Disk, Lock, Pipe, Poll, Socket, Timer};
use crate::runtimes::interface::WaitRule;

/// One of these is on the stack of a thread that wakes a futex's waiter.
pub const FUTEX_CALLS: [&str; 2] = ["futex_wake", "sys_futex"];

#[rustfmt::skip]
pub const KERNEL_RULES: &[WaitRule] = &[
    WaitRule::new(Poll, &[
        "ep_poll", "do_epoll_wait", "*sys_epoll_*wait*", "do_sys_poll", "do_select",
        "core_sys_select", "io_cqring_wait", "do_accept", "inet_csk_accept", "unix_accept",
        "*sys_accept*",
    ]),
    WaitRule::new(Socket, &[
        "sock_read_iter", "sock_write_iter", "sock_recvmsg", "sock_sendmsg", "*sys_recvfrom",
        "*sys_recvm*msg", "*sys_recvmsg", "*sys_sendto", "*sys_sendmsg", "*sys_connect",
        "sk_wait_data", "sk_stream_wait_memory",
    ]),
    WaitRule::new(Pipe, &["*pipe_read", "*pipe_write", "pipe_wait_*", "fifo_open"]),
    WaitRule::new(Timer, &["hrtimer_nanosleep*", "*sys_*nanosleep*", "timerfd_read*"]),
    WaitRule::new(Child, &["do_wait", "kernel_wait4", "kernel_waitid", "*sys_vfork"]),
    WaitRule::new(Lock, &["*lock_inode_wait", "fcntl_setlk*", "*sys_flock", "futex_lock_pi"]),
    WaitRule::new(Disk, &[
        "folio_wait_bit*", "folio_wait_writeback*", "__folio_lock*", "filemap_fault",
        "filemap_read", "submit_bio_wait", "blk_io_schedule", "blk_mq_get_tag", "rq_qos_wait",
        "*iomap_dio_rw", "blkdev_direct_IO", "__wait_on_buffer", "jbd2_log_wait_commit",
        "balance_dirty_pages*", "do_fsync", "vfs_fsync*", "*sys_fsync", "*sys_fdatasync",
        "ksys_sync", "*sys_syncfs", "*_sync_file", "xfs_file_fsync",
    ]),
];
