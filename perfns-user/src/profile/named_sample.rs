//! A sample with everything named: what every output is made from.

use std::ops::Range;
use std::sync::Arc;

use super::stack::StackId;
use super::{Ending, FunctionId, NamedFrame, WokenBy};
use crate::model::{
    Address, CgroupInfo, Container, EventDescription, Ids, NsInfo, ProgramLabels, Thread,
    WaitReason, WaitsFor,
};
use crate::sys::clock::Time;
use crate::sys::{Pid, Text};

pub struct NamedSample<'a> {
    pub time: Time,
    /// Nanoseconds since 1970, if the recording can tell.
    pub wall_time: Option<i64>,
    pub event: &'a EventDescription,
    /// The event's place in [`super::Summary::events`].
    pub event_index: usize,
    /// The time on a CPU that it stands for, if its event is the one that tells.
    pub running_time: Option<Time>,
    pub cpu: Option<u32>,
    pub period: u64,
    /// More than one where a rollup has added samples up. `period` is then their sum, and `time` the last one's.
    pub samples: u64,
    pub first_time: Time,
    pub wait: Option<WaitReason>,
    /// Set for a wait whose period is a stretch of time that began then.
    pub wait_began_at: Option<Time>,
    /// For a thread that is asleep, and for a task.
    pub waits_for: Option<WaitsFor>,
    /// It is the wait of a thread or a task that seems to have nothing to do.
    pub is_idle_wait: bool,
    /// Why a task is suspended, in its runtime's words.
    pub task_reason: Option<&'a Text>,
    /// Only a recording has it, for the last part of a wait on a futex.
    pub woken_by: Option<&'a WokenBy>,
    /// The function that ended a wait for a lock, if that is known.
    pub released_by: Option<FunctionId>,
    /// As perf has them: 0 for idle and for outsiders, -1 for a task that was reaped.
    pub ids: Ids,
    pub is_outside: bool,
    pub comm: &'a Text,
    /// The name that the thread's runtime has given it.
    pub thread_name: Option<&'a Text>,
    /// The name of the process's leader.
    pub process_name: &'a Text,
    pub labels: Option<&'a Arc<ProgramLabels>>,
    pub nsinfo: Option<&'a NsInfo>,
    pub cgroup: Option<&'a Arc<CgroupInfo>>,
    /// Leaf first, and never empty.
    pub frames: &'a [NamedFrame],
    /// Samples with equal ids have equal frames.
    pub stack_id: StackId,
    /// Whether the user stack goes all the way down. `None` if there is none.
    pub is_complete: Option<bool>,
    /// If it does not, and that was asked for.
    pub ending: Option<Ending>,
    /// Where the kernel's text began in this boot.
    pub kernel_text: Option<Address>,
    pub thread: Option<&'a mut Thread>,
}

impl NamedSample<'_> {
    /// `None` for a task outside the recorder's pid namespace.
    pub fn pid(&self) -> Option<Pid> {
        (!self.is_outside).then_some(self.ids.pid)
    }

    pub fn tid(&self) -> Option<Pid> {
        (!self.is_outside).then_some(self.ids.tid)
    }

    /// The time that it belongs to, on the clock of a [`super::Cover`]. Only a wait's is long.
    pub fn stretch(&self) -> Range<i64> {
        let moment = self.wall_time.unwrap_or(self.time as i64);
        let Some(began_at) = self.wait_began_at else { return moment..moment.saturating_add(1) };
        let start = moment.wrapping_add_unsigned(began_at.wrapping_sub(self.time));
        start..start.saturating_add_unsigned(self.period.max(1))
    }

    /// Its runtime's name for the thread, or else the kernel's.
    pub fn best_name(&self) -> &Text {
        self.thread_name.unwrap_or(self.comm)
    }

    pub fn container(&self) -> Option<&Container> {
        self.cgroup?.container.as_ref()
    }
}
