//! What Node.js waits for, besides its event loop.

use crate::model::WaitsFor::{Child, Poll};
use crate::runtimes::interface::{TaskKind, WaitRule};

pub const RULES: &[WaitRule] =
    &[WaitRule::new(Child, &["spawnSync in node:*child_process"]).over(&[Poll])];

pub const TASK_KINDS: &[TaskKind] =
    &[TaskKind::unread("promises and callbacks", &["node::SpinEventLoop*", "* in node:*"])];
