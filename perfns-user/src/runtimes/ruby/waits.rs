//! What Ruby's methods wait for.

use crate::model::WaitsFor::{Child, Condition, Gil, Lock, Other, Pipe, Poll, Socket, Timer};
use crate::runtimes::interface::{TaskKind, WaitRule};

#[rustfmt::skip]
pub const RULES: &[WaitRule] = &[
    WaitRule::new(Lock, &[
        "Thread::Mutex#lock", "Thread::Mutex#synchronize", "Monitor#enter", "Monitor#synchronize",
    ]).over(SLEEPS),
    WaitRule::new(Condition, &[
        "Thread#join", "Thread#value", "Thread::*Queue#pop", "Thread::SizedQueue#push",
        "Thread::Mutex#sleep", "Thread::ConditionVariable#wait", "Monitor#wait_for_cond",
        "Ractor*receive", "Ractor#take", "Ractor#join", "Ractor#value",
    ]).over(SLEEPS),
    WaitRule::new(Timer, &["Kernel#sleep", "Kernel.sleep"]).over(SLEEPS),
    WaitRule::new(Child, &["Process.wait*", "Process::Status.wait", "Kernel#system"]).over(SLEEPS),
    // Ruby's sockets and pipes never block, and it polls them instead.
    WaitRule::new(Socket, &[
        "BasicSocket#*", "TCPSocket#*", "OpenSSL::*", "Net::BufferedIO#*", "PG::Connection#*",
        "Mysql2::Client#*", "Trilogy#*", "RedisClient::*",
    ]).over(&[Poll, Gil, Other]),
    WaitRule::new(Pipe, &["Kernel#`", "Open3*"]).over(&[Poll]),
    WaitRule::new(Poll, &["*#accept", "*#__accept*", "IO.select", "Kernel#select", "IO#wait*"]).over(&[Gil]),
    WaitRule::new(Other, &["IO#read*", "IO#gets", "IO#sysread"]).over(&[Gil]),
];

/// A thread sleeps on the condition variable on which it also waits for the global lock, or in a poll.
const SLEEPS: &[crate::model::WaitsFor] = &[Gil, Poll, Other];

pub const TASK_KINDS: &[TaskKind] =
    &[TaskKind::unread("Ruby's suspended fibers", &["Async::Scheduler#run*"])];
