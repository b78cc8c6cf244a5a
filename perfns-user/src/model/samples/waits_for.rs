//! What a thread or a task that is asleep waits for.

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, ValueEnum, Serialize, Deserialize,
)]
pub enum WaitsFor {
    /// A mutex, a monitor, a semaphore or a lock on a file
    Lock,
    /// An interpreter's global lock
    Gil,
    /// A condition variable, a queue, a channel, or the end of another thread
    Condition,
    /// Data or room on one connection
    Socket,
    /// The same on a pipe
    Pipe,
    /// Any of several descriptors, or a new connection
    Poll,
    /// Some time to pass
    Timer,
    /// The end of a child process
    Child,
    /// A file system or a block device
    Disk,
    /// Something else, or the stack does not tell
    Other,
}

impl WaitsFor {
    pub fn name(self) -> &'static str {
        ["lock", "gil", "condition", "socket", "pipe", "poll", "timer", "child", "disk", "other"]
            [self as usize]
    }
}
