//! Lets the thread that reads the rings run ahead of a workload that crowds the CPUs.
#![expect(unsafe_code, reason = "rustix has no sched_setscheduler")]

use std::io;

use anyhow::{Result, ensure};

/// Threads and processes that this thread starts are scheduled as usual.
pub fn enter(priority: u8) -> Result<()> {
    let policy = libc::SCHED_FIFO | libc::SCHED_RESET_ON_FORK;
    let parameters = libc::sched_param { sched_priority: priority.into() };
    // SAFETY: the kernel only reads the parameters.
    let result = unsafe { libc::sched_setscheduler(0, policy, &parameters) };
    ensure!(
        result == 0,
        "cannot run at real-time priority ({}): use sudo, outside any cgroup that has no real-time budget, or leave out -r",
        io::Error::last_os_error()
    );
    Ok(())
}
