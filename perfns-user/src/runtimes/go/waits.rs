//! What Go's standard library waits for.

use crate::model::WaitsFor::{Condition, Lock, Other, Pipe, Poll, Socket, Timer};
use crate::runtimes::interface::{TaskKind, WaitRule};

/// A module's path need not have a dot, so only a list tells these from a program's packages.
const STANDARD: &str = "archive bufio bytes compress context crypto database encoding fmt html \
    internal io iter log mime net os reflect runtime sync syscall text time unique vendor";

#[rustfmt::skip]
pub const RULES: &[WaitRule] = &[
    WaitRule::new(Lock, &[
        "sync.Mutex.Lock in [reason]", "sync.RWMutex.*Lock in [reason]", "*sync.(*Mutex).lockSlow",
        "*sync.runtime_SemacquireMutex", "internal/poll.runtime_Semacquire", "runtime.lock2",
    ]),
    WaitRule::new(Condition, &[
        "runtime.chanrecv*", "runtime.chansend*", "runtime.selectgo", "sync.(*Cond).Wait",
        "sync.(*WaitGroup).Wait",
    ]),
    WaitRule::new(Timer, &["time.Sleep"]),
    WaitRule::new(Poll, &["internal/poll.(*FD).Accept"]),
    WaitRule::new(Socket, &["net.(*netFD).*"]),
    WaitRule::new(Pipe, &["io.(*pipe).*"]).over(&[Condition, Other]),
    // The caller waits for a goroutine that is reading the connection for it.
    WaitRule::new(Socket, &["net/http.(*persistConn).roundTrip"]).over(&[Condition]),
];

pub const TASK_KINDS: &[TaskKind] =
    &[TaskKind { title: "goroutines", patterns: &["runtime.schedule"], is_read: true }];

pub fn is_standard(function: &str) -> bool {
    let package = function.split_once(['.', '/']).map(|(package, _)| package);
    STANDARD.split_whitespace().any(|standard| Some(standard) == package)
}
