//! What the JVM and Java's library wait for. Nearly all of it is a condition variable underneath.

use crate::model::WaitsFor::{Child, Condition, Lock, Other, Poll, Socket, Timer};
use crate::runtimes::interface::{TaskKind, WaitRule};

#[rustfmt::skip]
pub const RULES: &[WaitRule] = &[
    WaitRule::new(Lock, &[
        "ObjectMonitor::enter*", "ObjectMonitor::EnterI*", "ObjectMonitor::ReenterI*",
        "ObjectMonitor::reenter_internal*", "*Runtime*::monitorenter*",
        "SharedRuntime::monitor_enter_helper*", "SharedRuntime::complete_monitor_locking_C*",
    ]).over(&[Condition, Other]),
    WaitRule::new(Other, &["*.misc.Unsafe.park"]).over(&[Condition]),
    WaitRule::new(Lock, &[
        "java.util.concurrent.locks.Reentrant*Lock*.lock*",
        "java.util.concurrent.locks.Reentrant*Lock*.tryLock*",
        "java.util.concurrent.locks.StampedLock.*", "java.util.concurrent.Semaphore.*",
    ]),
    WaitRule::new(Condition, &[
        "*$ConditionObject.await*", "java.util.concurrent.*Queue.*",
        "java.util.concurrent.*Queue$*", "java.util.concurrent.*Deque.*",
        "java.util.concurrent.CountDownLatch.*", "java.util.concurrent.*Future*.*",
        "java.util.concurrent.ForkJoin*.await*", "java.util.concurrent.Phaser.*",
        "java.util.concurrent.Exchanger.*",
    ]),
    WaitRule::new(Timer, &["java.lang.Thread.sleep*"]).over(&[Condition, Other]),
    WaitRule::new(Child, &["java.lang.*Process*.waitFor"]).over(&[Condition]),
    // A socket that has a time limit is polled.
    WaitRule::new(Socket, &[
        "sun.nio.ch.NioSocketImpl.read", "sun.nio.ch.NioSocketImpl.write",
        "sun.nio.ch.NioSocketImpl.connect", "sun.nio.ch.SocketChannelImpl.blocking*",
        "java.net.SocketInputStream.socketRead0", "java.net.PlainSocketImpl.socketConnect",
    ]).over(&[Poll]),
];

pub const TASK_KINDS: &[TaskKind] = &[
    TaskKind::unread(
        "virtual threads",
        &["java.lang.VirtualThread*", "jdk.internal.vm.Continuation.*"],
    ),
    TaskKind::unread("Kotlin's coroutines", &["kotlinx.coroutines.*"]),
];
