//! Knows the runtimes that leave no mark in a cgroup's path by what they call their processes.

use crate::sys::Text;

/// What the process that becomes a container's first is called, until it execs.
const RUNTIME_INITS: [(&[u8], &str); 3] =
    [(b"runc:[2:INIT]", "runc"), (b"crun", "crun"), (b"youki:[2:INIT]", "youki")];

/// The runtime whose container begins when a thread of this name execs.
pub fn runtime_of(comm: &Text) -> Option<&'static str> {
    RUNTIME_INITS.iter().find(|(name, _)| *name == comm.as_bytes()).map(|(_, runtime)| *runtime)
}

/// runc runs itself again through /proc/self/exe, before or after it has been moved to its cgroup.
pub fn may_run_itself_again(comm: &Text) -> bool {
    matches!(comm.as_bytes(), b"runc" | b"exe")
}
