//! A sample in the stream.

use std::sync::Arc;

use crate::model::{
    Channel, EventDescription, Identity, Ids, Model, NsInfo, RawSample, ThreadKey, ThreadNames,
    WaitReason, Waking,
};
use crate::sys::Text;
use crate::sys::clock::Time;

/// All of a sample but its stack, with its thread as it was at that moment.
#[derive(Clone)]
pub struct SampleInfo {
    pub time: Time,
    /// As perf has them: 0 for idle and for outsiders, -1 for a task that was reaped.
    pub ids: Ids,
    pub cpu: u32,
    /// An index into the header's events.
    pub event: usize,
    pub period: u64,
    pub wait: Option<WaitReason>,
    /// As in [`RawSample`].
    pub wait_began_at: Time,
    pub waking: Option<Waking>,
    pub memory_id: u64,
    pub in_kernel: bool,
    /// The task is outside the recorder's pid namespace.
    pub is_outside: bool,
    pub comm: Option<Text>,
    /// The name of the process's leader, if the thread is another.
    pub leader_comm: Option<Text>,
    pub identity: Option<Identity>,
    pub nsinfo: Option<Arc<NsInfo>>,
}

impl SampleInfo {
    /// `model` is as of `time`. With `sees_every_task`, no task is outside the pid namespace.
    pub fn new(time: Time, sample: &RawSample, model: &Model, sees_every_task: bool) -> Self {
        let RawSample { ids, cpu, event, period, wait, wait_began_at, in_kernel, .. } = *sample;
        let thread = model.thread(ids.tid).filter(|_| ids.is_thread());
        let has_leader = ids.is_thread() && !ids.is_leader();
        // perf gives pid 0 to the idle task and to every task outside the recorder's pid namespace.
        let seems_outside = || !sees_every_task || !sample.user_frames().is_empty();
        Self {
            time,
            ids,
            cpu,
            event,
            period,
            wait,
            wait_began_at,
            waking: sample.waking,
            memory_id: sample.memory_id,
            in_kernel,
            is_outside: ids.pid.0 == 0
                && model.pid_zero_is_outside(cpu).unwrap_or_else(seems_outside),
            comm: thread.and_then(|thread| thread.comm.clone()),
            leader_comm: model.process_name(ids.pid).filter(|_| has_leader).cloned(),
            identity: thread.and_then(|thread| thread.identity),
            nsinfo: thread
                .filter(|_| !model.is_in_gap(Channel::Tracker))
                .and_then(|thread| thread.nsinfo.clone()),
        }
    }

    /// The name that the thread's runtime has given it.
    pub fn thread_name<'a>(&self, names: &'a ThreadNames) -> Option<&'a Text> {
        Some(&names.at(ThreadKey::new(self.ids.tid, self.identity?), self.time)?.1)
    }

    /// Otherwise it is only there to be joined to a wait or a kill.
    pub fn is_shown(&self, events: &[EventDescription]) -> bool {
        events.get(self.event).is_none_or(|event| event.counter.is_shown())
    }

    pub fn is_idle(&self) -> bool {
        self.ids.pid.0 == 0 && !self.is_outside
    }
}
