//! `dump`: the stack of every thread and task at one moment, with equal ones together.

mod json;
mod text;

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use crate::model::{
    CgroupInfo, Measure, Model, NsPid, ProgramLabels, Thread, ThreadKey, WaitReason, WaitsFor,
};
use crate::profile::{CodeKind, Functions, Map, Metadata, NamedFrame, NamedSample, Visitor};
use crate::sys::clock::Time;
use crate::sys::{Pid, Text};

/// Keeps the last sample of each thread, and all those of tasks.
#[derive(Default)]
pub struct LastSamples {
    pub keeps_kernel_frames: bool,
    threads: FxHashMap<Pid, (Time, Stack)>,
    /// With their process, their number, and how long one of them has waited at least.
    tasks: Vec<(Pid, Stack, u64, Option<Time>)>,
}

/// What threads or tasks must have in common to be shown together.
#[derive(Clone, Default)]
struct Stack {
    is_of_tasks: bool,
    /// `None` for a task, and for a thread that runs.
    wait: Option<WaitReason>,
    waits_for: Option<WaitsFor>,
    task_reason: Option<Text>,
    labels: Option<Arc<ProgramLabels>>,
    is_idle: bool,
    is_complete: bool,
    frames: Vec<NamedFrame>,
}

pub struct Dump<'a> {
    functions: &'a Functions,
    processes: Vec<Process>,
    /// The kinds of task that are missing.
    unread_tasks: Vec<&'static str>,
}

struct Process {
    pid: Pid,
    ns_pid: Option<NsPid>,
    name: Text,
    cgroup: Option<Arc<CgroupInfo>>,
    groups: Vec<Group>,
}

struct Group {
    stack: Stack,
    count: u64,
    /// Empty for tasks.
    threads: Vec<Member>,
    /// For how long at least one of them has been waiting.
    longest_wait: Option<Time>,
}

struct Member {
    tid: Pid,
    ns_tid: Option<NsPid>,
    name: Text,
    waited: Option<Time>,
}

impl Visitor for LastSamples {
    fn visit(&mut self, sample: &mut NamedSample<'_>, functions: &Functions) -> Result<()> {
        let is_kept = |frame: &&NamedFrame| {
            self.keeps_kernel_frames || functions[frame.function].module.kind != CodeKind::Kernel
        };
        let stack = Stack {
            is_of_tasks: sample.event.counter.measure == Measure::TaskWaitingTime,
            wait: sample.wait,
            waits_for: sample.waits_for,
            task_reason: sample.task_reason.cloned(),
            labels: sample.labels.cloned(),
            is_idle: sample.is_idle_wait,
            is_complete: sample.is_complete == Some(true),
            frames: sample.frames.iter().filter(is_kept).cloned().collect(),
        };
        if stack.is_of_tasks {
            let waited = sample.wait_began_at.and_then(|since| sample.time.checked_sub(since));
            self.tasks.push((sample.ids.pid, stack, sample.period, waited));
        } else if self.threads.get(&sample.ids.tid).is_none_or(|(time, _)| *time <= sample.time) {
            self.threads.insert(sample.ids.tid, (sample.time, stack));
        }
        Ok(())
    }
}

impl<'a> Dump<'a> {
    /// `ages` has how long each thread that is asleep has been so.
    pub fn new(
        mut samples: LastSamples,
        functions: &'a Functions,
        model: &Model,
        metadata: &dyn Metadata,
        ages: &FxHashMap<Pid, Time>,
    ) -> Self {
        let unread_tasks = crate::profile::unread_tasks(functions, !samples.tasks.is_empty());
        let mut groups = Map::<Pid, Vec<Group>>::default();
        for (pid, stack, count, longest_wait) in samples.tasks {
            groups.entry(pid).or_default().push(Group {
                stack,
                count,
                threads: Vec::new(),
                longest_wait,
            });
        }
        let mut process = |pid: Pid| {
            let mut threads = Vec::from_iter(model.threads_of(pid));
            threads.sort_by_key(|thread| thread.tid());
            let mut all = groups.swap_remove(&pid).unwrap_or_default();
            // The kernel's own threads are not watched.
            threads.iter().find(|thread| samples.threads.contains_key(&thread.tid()))?;
            for thread in &threads {
                let stack = samples.threads.remove(&thread.tid()).unwrap_or_default().1;
                let age = ages.get(&thread.tid()).copied();
                let member =
                    Member::new(thread, metadata, age.filter(|&it| it > 0 && stack.wait.is_some()));
                all.push(Group {
                    stack,
                    count: 1,
                    longest_wait: member.waited,
                    threads: vec![member],
                });
            }
            let nsinfo = threads.first()?.nsinfo();
            Some(Process {
                pid,
                ns_pid: nsinfo.map(|nsinfo| nsinfo.ns_pid),
                name: model.process_name(pid).cloned().unwrap_or_default(),
                cgroup: nsinfo.and_then(|nsinfo| metadata.cgroup_of(nsinfo)).cloned(),
                groups: join_equal(all),
            })
        };
        let mut processes = Vec::from_iter(model.pids().filter_map(&mut process));
        processes.sort_by_key(|process| process.pid);
        Self { functions, processes, unread_tasks }
    }

    pub fn is_empty(&self) -> bool {
        self.processes.is_empty()
    }
}

impl Member {
    fn new(thread: &Thread, metadata: &dyn Metadata, waited: Option<Time>) -> Self {
        let key = thread.identity.map(|identity| ThreadKey::new(thread.tid(), identity));
        let given = key.and_then(|key| metadata.thread_names().at(key, Time::MAX));
        Self {
            tid: thread.tid(),
            ns_tid: thread.nsinfo().map(|nsinfo| nsinfo.ns_tid),
            name: given.map(|(_, name)| name).or(thread.comm()).cloned().unwrap_or_default(),
            waited,
        }
    }
}

/// What holds work up comes first, and then the larger group.
fn join_equal(all: Vec<Group>) -> Vec<Group> {
    let mut joined = Map::<_, Group>::default();
    for mut group in all {
        let Stack {
            is_of_tasks, wait, waits_for, task_reason, labels, is_complete, frames, ..
        } = &group.stack;
        let places =
            Vec::from_iter(frames.iter().map(|frame| (frame.function, frame.line.clone())));
        let key = (
            *is_of_tasks,
            *wait,
            *waits_for,
            task_reason.clone(),
            labels.clone(),
            *is_complete,
            places,
        );
        match joined.get_mut(&key) {
            Some(known) => {
                known.count = known.count.saturating_add(group.count);
                known.longest_wait = known.longest_wait.max(group.longest_wait);
                known.threads.append(&mut group.threads);
            }
            None => drop(joined.insert(key, group)),
        }
    }
    let mut all = Vec::from_iter(joined.into_values());
    all.sort_by_key(|group| (group.stack.is_idle, Reverse(group.count)));
    all
}
