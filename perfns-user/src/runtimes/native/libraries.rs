//! The libraries through which native programs wait, and what their functions wait for.

use crate::model::WaitsFor::{Condition, Lock, Other, Poll, Socket};
use crate::runtimes::interface::{TaskKind, WaitRule};

/// How the names of the files begin that only pass a wait on.
const FILES: &str = "libc.so libc-2. libc.musl ld-musl libpthread [vdso] libstdc++. libc++. \
    libgcc_s. libgomp. libstd- libpq. libmysqlclient. libmariadb. libcurl libssl. libcrypto.";

/// How the names begin of such functions that are compiled into programs.
const FUNCTIONS: &str = "std:: core:: alloc:: __rust_ parking_lot crossbeam_channel:: \
    rayon_core::sleep:: tokio::runtime:: tokio::loom:: mio:: __gnu_cxx:: __gthread_ absl:: \
    execute_native_thread_routine pthread_ lll_lock_wait futex_ __syscall_cancel \
    __internal_syscall_cancel __libc_ __timedwait __lockfile new_sem_wait";

/// The whole names of more, which a program has that is linked statically.
const SYSTEM_CALLS: &str = "syscall read write recv recvfrom recvmsg send sendto sendmsg connect \
    accept accept4 poll ppoll select pselect epoll_wait epoll_pwait sleep usleep nanosleep \
    clock_nanosleep wait4 waitpid waitid fsync fdatasync sem_wait start_thread clone clone3";

pub const CONDITION_VARIABLES: &[&str] = &["*pthread_cond_*wait*"];

#[rustfmt::skip]
pub const LIBRARY_RULES: &[WaitRule] = &[
    WaitRule::new(Lock, &[
        "*pthread_mutex_*lock*", "*pthread_rwlock_*lock*", "*lll_lock_wait*", "__lockfile",
        "*std::sys::*Mutex*::lock*", "*std::sys::*RwLock*::*_contended",
        "*parking_lot::raw_*::lock_*slow", "*parking_lot::raw_rwlock::*::wait_for_readers",
        "absl::*Mutex::Lock*",
    ]),
    WaitRule::new(Condition, CONDITION_VARIABLES),
    WaitRule::new(Condition, &[
        "*pthread_*join*", "*pthread_barrier_wait*", "std::thread::join",
        "std::__atomic_futex_unsigned_base::*", "*std::*::Condvar*::wait*", "*std::sync::mpmc::*",
        "*std::sync::mpsc::*", "*std::*::Barrier*::wait", "std::thread::scoped::scope*",
        "*parking_lot::condvar::*", "*crossbeam_channel::*", "absl::*CondVar::Wait*",
    ]),
    // A client that has a time limit polls its one connection.
    WaitRule::new(Socket, &[
        "* in */libpq.so*", "* in */libmysqlclient.so*", "* in */libmariadb.so*",
        "curl_easy_perform",
    ]).over(&[Poll, Other]),
];

pub const TASK_KINDS: &[TaskKind] = &[TaskKind::unread("Tokio's tasks", &["*tokio::runtime::*"])];

pub fn is_library_file(name: &[u8]) -> bool {
    FILES.split_whitespace().any(|start| name.starts_with(start.as_bytes()))
}

pub fn is_library_function(name: &str) -> bool {
    let name = name.trim_start_matches(['<', '&']);
    // The C library has each of its functions under several such names.
    let plain = name.trim_start_matches('_').trim_start_matches("GI_").trim_start_matches('_');
    FUNCTIONS.split_whitespace().any(|start| name.starts_with(start) || plain.starts_with(start))
        || SYSTEM_CALLS.split_whitespace().any(|call| plain == call)
}
