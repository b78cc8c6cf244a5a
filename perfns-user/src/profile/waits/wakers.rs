//! Joins the sample of a thread that wakes another to the wait that this ends.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::waiter;
use crate::model::{Ids, WaitsFor};
use crate::profile::{
    CodeKind, FunctionId, Functions, NamedFrame, SampleInfo, StackCache, StackId,
};
use crate::runtimes::native::FUTEX_CALLS;
use crate::sys::clock::Time;
use crate::sys::{Pid, Text};

pub struct WakingThread {
    pub ids: Ids,
    pub comm: Option<Text>,
    pub thread_name: Option<Text>,
    /// Its user frames, leaf first.
    pub frames: Arc<[NamedFrame]>,
    /// The innermost of them that is the program's own.
    function: FunctionId,
    /// Its own last wait for a lock.
    had_waited: Option<LockWait>,
}

pub struct WokenBy {
    pub thread: WakingThread,
    /// The function that kept the thread waiting.
    pub released_by: FunctionId,
}

#[derive(Clone, Copy)]
struct LockWait {
    ended_at: Time,
    released_by: FunctionId,
}

#[derive(Default)]
pub struct Wakers {
    /// By the thread that each has woken.
    last: FxHashMap<Pid, WakingThread>,
    lock_waits: FxHashMap<Pid, LockWait>,
    stacks: StackCache<Option<(Arc<[NamedFrame]>, FunctionId)>>,
}

impl Wakers {
    /// Takes the sample of a thread that wakes `woken`.
    pub fn add(
        &mut self,
        woken: Pid,
        info: &SampleInfo,
        thread_name: Option<&Text>,
        (id, frames): (StackId, &[NamedFrame]),
        functions: &Functions,
    ) {
        let known = self.stacks.get(id).cloned();
        let stack =
            known.unwrap_or_else(|| self.stacks.insert(id, user_part(frames, functions)).clone());
        self.last.remove(&woken);
        if let Some((frames, function)) = stack {
            let (ids, comm, thread_name) = (info.ids, info.comm.clone(), thread_name.cloned());
            let had_waited = self.lock_waits.get(&ids.tid).copied();
            self.last.insert(
                woken,
                WakingThread { ids, comm, thread_name, frames, function, had_waited },
            );
        }
    }

    /// For a sleep that the last such sample of its thread has ended.
    ///
    /// A lock is handed down its queue from waiter to waiter. If the waker was itself kept waiting
    /// for most of this wait, the cause is the function that released that one.
    pub fn take(&mut self, info: &SampleInfo, waits_for: WaitsFor) -> Option<WokenBy> {
        let thread = self.last.remove(&info.ids.tid)?;
        let is_lock = waits_for == WaitsFor::Lock;
        let middle =
            (info.wait_began_at != 0).then(|| info.wait_began_at.saturating_add(info.period / 2));
        let handed_down =
            thread.had_waited.filter(|it| is_lock && middle.is_some_and(|at| it.ended_at > at));
        let released_by = handed_down.map_or(thread.function, |wait| wait.released_by);
        if is_lock {
            self.lock_waits.insert(info.ids.tid, LockWait { ended_at: info.time, released_by });
        }
        Some(WokenBy { thread, released_by })
    }

    pub fn forget(&mut self, tid: Pid) {
        self.last.remove(&tid);
        self.lock_waits.remove(&tid);
    }
}

/// `None` unless the thread's own call does the waking. A timer's interrupt can come on top of any.
fn user_part(
    frames: &[NamedFrame],
    functions: &Functions,
) -> Option<(Arc<[NamedFrame]>, FunctionId)> {
    let in_kernel =
        frames.iter().take_while(|it| functions[it.function].module.kind == CodeKind::Kernel);
    let (kernel, user) = frames.split_at(in_kernel.count());
    let mut kernel = kernel.iter().map(|frame| &functions[frame.function]);
    let is_call = |name: &Text| FUTEX_CALLS.iter().any(|call| name.inert().contains(call));
    let first = kernel.find(|it| it.is_interrupt_entry || it.name.as_ref().is_ok_and(is_call))?;
    let function =
        user.get(waiter(user, functions)).filter(|_| !first.is_interrupt_entry)?.function;
    Some((user.into(), function))
}
