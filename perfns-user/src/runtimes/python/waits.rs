//! What CPython and its library wait for. Up to 3.10, a method's name lacks its class.

use crate::model::WaitsFor::{Child, Condition, Gil, Lock, Other, Pipe, Poll, Socket, Timer};
use crate::runtimes::interface::{TaskKind, WaitRule};

#[rustfmt::skip]
pub const RULES: &[WaitRule] = &[
    WaitRule::new(Gil, &["take_gil*", "drop_gil*", "PyEval_RestoreThread", "PyEval_SaveThread"])
        .over(&[Condition, Lock]),
    WaitRule::new(Lock, &[
        "PyThread_acquire_lock*", "acquire_timed*", "_PyMutex_LockTimed", "_PyRecursiveMutex_Lock*",
        "lock_PyThread_acquire_lock*", "_thread_lock_acquire*", "rlock_acquire*",
        "_multiprocessing_SemLock_*",
    ]),
    WaitRule::new(Condition, &[
        "*wait in */threading.py", "*join in */threading.py", "_shutdown in */threading.py",
        "*_wait_for_tstate_lock in */threading.py", "_worker in */concurrent/futures/thread.py",
        "_queue_SimpleQueue_get*", "_handle_tasks in */multiprocessing/pool.py",
        "worker in */multiprocessing/pool.py", "*get in */multiprocessing/queues.py",
    ]).over(&[Lock, Pipe, Other]),
    WaitRule::new(Lock, &["*acquire in */threading.py"]).over(&[Condition]),
    WaitRule::new(Timer, &["time_sleep*"]).over(&[Poll]),
    // A socket that has a time limit is polled.
    WaitRule::new(Socket, &[
        "sock_recv*", "sock_send*", "sock_connect*", "*readinto in */socket.py",
        "create_connection in */socket.py", "* in */ssl.py", "* in */psycopg*/_psycopg*.so",
        "* in */psycopg/*", "* in */psycopg_binary/*",
    ]).over(&[Poll]),
    WaitRule::new(Child, &["*wait in */subprocess.py"]).over(&[Timer, Poll]),
    WaitRule::new(Pipe, &["*_communicate in */subprocess.py"]).over(&[Poll]),
    // asyncio. The reason is the class of the future that the task awaits.
    WaitRule::new(Condition, &[
        "Task in [reason]", "_GatheringFuture in [reason]", "Queue.* in */asyncio/queues.py",
        "*wait* in */asyncio/locks.py", "_wait in */asyncio/tasks.py",
        "TaskGroup.* in */asyncio/taskgroups.py", "to_thread in */asyncio/threads.py",
    ]),
    WaitRule::new(Lock, &[
        "*.acquire in */asyncio/locks.py", "*.acquire* in */anyio/_backends/_asyncio.py",
    ]),
    WaitRule::new(Timer, &["sleep in */asyncio/tasks.py"]),
    WaitRule::new(Poll, &["*.serve_forever in */asyncio/*", "*.sock_accept in */asyncio/*"]),
    WaitRule::new(Socket, &[
        "Stream* in */asyncio/streams.py", "*.sock_* in */asyncio/*", "* in */asyncpg/connection.py",
        "* in */aiohttp/streams.py",
    ]),
    WaitRule::new(Child, &["Process.wait in */asyncio/subprocess.py"]),
    WaitRule::new(Pipe, &["Process._read_stream in */asyncio/subprocess.py"]).over(&[Socket]),
];

pub const TASK_KINDS: &[TaskKind] = &[
    TaskKind::unread("asyncio tasks of Python before 3.11", &["_run_once in */asyncio/*"]),
    TaskKind::unread("greenlets", &["* in */gevent/*", "* in */eventlet/*"]),
    TaskKind::unread("Trio's tasks", &["* in */trio/_core/*"]),
];
