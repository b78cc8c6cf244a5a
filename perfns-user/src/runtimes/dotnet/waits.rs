//! What .NET's library waits for.

use crate::model::WaitsFor::{Child, Condition, Lock, Other, Poll, Socket, Timer};
use crate::runtimes::interface::{TaskKind, WaitRule};

/// The runtime builds all of its waits on condition variables.
#[rustfmt::skip]
pub const RULES: &[WaitRule] = &[
    WaitRule::new(Lock, &[
        "System.Threading.Monitor.*Enter*", "System.Threading.Lock.*Enter*",
        "System.Threading.ReaderWriterLockSlim.*Enter*", "System.Threading.SpinLock.*Enter*",
    ]).over(&[Condition, Timer, Other]),
    WaitRule::new(Timer, &["System.Threading.Thread.Sleep*"]).over(&[Condition, Other]),
    WaitRule::new(Child, &["System.Diagnostics.Process.WaitForExit*"]).over(&[Condition]),
    WaitRule::new(Socket, &[
        "System.Net.Sockets.Socket.Receive", "System.Net.Sockets.Socket.Send",
        "System.Net.Sockets.Socket.Connect",
    ]).over(&[Condition, Poll]),
    WaitRule::new(Poll, &["System.Net.Sockets.Socket.Accept"]).over(&[Condition]),
];

pub const TASK_KINDS: &[TaskKind] =
    &[TaskKind::unread(".NET's suspended tasks", &["System.Threading.PortableThreadPool.*"])];
