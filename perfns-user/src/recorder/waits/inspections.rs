//! Has the fetcher look at each process whose runtime has tasks, names for its threads or a heap profile.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::look_schedule::LookSchedule;
use super::task_samples;
use crate::capture::{Capture, InspectionOutcome};
use crate::model::{
    Event, Measure, MemoryFact, Merge, Model, RawSample, RuntimeGlobals, ThreadKey, ThreadNames,
};
use crate::runtimes::{Inspection, RuntimeId, Tasks};
use crate::sys::clock::{MILLISECOND, SECOND, Time};
use crate::sys::{Pid, clock, procfs};

/// A slot is as long as this many intervals of the CPU's samples, within these bounds.
const SAMPLES_PER_SLOT: Time = 10;
const SHORTEST_SLOT: Time = 25 * MILLISECOND;
const LONGEST_USUAL_SLOT: Time = SECOND;
/// While a process can have no tasks, its slots double this often at most.
const MAX_DOUBLINGS: u32 = 4;

/// What the recorder itself spends, besides the fetcher.
const COST_OF_A_LOOK: Time = 200_000;
const COST_OF_A_FRAME: Time = 500;

/// A runtime that is found later than this was not there from the start.
const LONGEST_SEARCH: Time = 5 * SECOND;

/// A runtime can rename a thread at any time.
const NAMES_EVERY: Time = 10 * SECOND;
/// Each look at a heap writes all of its stacks. So its slots are one part in this many of the run so far.
const HEAP_LOOKS: Time = 10;
const LONGEST_HEAP_SLOT: Time = 20 * SECOND;
const HEAP_CPU_SHARE: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaskReading {
    /// Looks at all processes together take one part in this many of a CPU.
    Sampled { cpu_share: u64 },
    /// One look at each process. A sample's period is then its number of tasks.
    Once,
    /// Heap profiles in place of tasks. The samples of each look replace those of the last.
    Heaps,
}

pub struct Inspections {
    /// The place of `task-wait` or `heap` among the recording's events.
    event: usize,
    reading: TaskReading,
    usual_slot: Time,
    began_at: Option<Time>,
    end: Option<Time>,
    /// When processes were last searched for runtimes, and how many files had been found to have one.
    searched: Option<(Time, u64)>,
    processes: FxHashMap<Pid, Searched>,
    subjects: FxHashMap<(Pid, RuntimeId), Subject>,
    own_time_namespace: u32,
}

struct Searched {
    /// The epoch of its address space, and the count of files with a runtime.
    at: (u64, u64),
    /// Set if its program was running when the recording began.
    was_there_at: Option<Time>,
}

/// One runtime in one process.
struct Subject {
    /// Tells the process from a later one with its pid, and from its next program.
    space_since: Time,
    globals: Arc<RuntimeGlobals>,
    bias: u64,
    memo: Vec<u8>,
    schedule: LookSchedule,
    /// The time that the look under way stands for.
    awaited: Option<Time>,
    cost: Time,
    doublings: u32,
    /// A sum over its threads at the last two looks. A new thread gets its name a moment after it starts.
    thread_digests: [u64; 2],
    names_read_at: Time,
    /// The ids of the last look's samples of the heap.
    heap: Vec<u64>,
}

impl Inspections {
    pub fn new(event: usize, reading: TaskReading, sample_interval: Time) -> Self {
        let (began_at, end, searched, processes, subjects) = Default::default();
        Self {
            event,
            reading,
            usual_slot: (SAMPLES_PER_SLOT * sample_interval)
                .clamp(SHORTEST_SLOT, LONGEST_USUAL_SLOT),
            began_at,
            end,
            searched,
            processes,
            subjects,
            own_time_namespace: procfs::own_namespace("time").map_or(0, |(_, inode)| inode as u32),
        }
    }

    pub fn reads_heaps(&self) -> bool {
        self.reading == TaskReading::Heaps
    }

    pub fn begin(&mut self) {
        self.began_at = Some(clock::now());
    }

    pub fn stop(&mut self) {
        self.end = Some(clock::now());
    }

    pub fn next_look_at(&self) -> Option<Time> {
        self.subjects.values().map(|subject| subject.schedule.due_at()).min()
    }

    /// Whether, after the stop, a look is under way or may still be due.
    pub fn is_busy(&self, capture: &Capture) -> bool {
        self.searched.is_some_and(|(_, files)| files != capture.files.globals_found)
            || self.subjects.values().any(|subject| subject.awaited.is_some())
    }

    /// Asks for the looks that are due. `model` is as of `time`.
    pub fn ask(&mut self, model: &Model, time: Time, capture: &mut Capture) {
        let Some(began_at) = self.began_at.filter(|&began_at| time > began_at) else { return };
        let now = self.end.unwrap_or_else(clock::now);
        let is_fresh =
            |(at, files)| now < at + self.usual_slot && files == capture.files.globals_found;
        if !self.searched.is_some_and(is_fresh) {
            self.search(model, capture, began_at, now);
        }
        self.subjects.retain(|&(pid, runtime), subject| {
            if subject.schedule.due_at() > now {
                return true;
            }
            let leader_or_any = model.threads_of(pid).min_by_key(|thread| thread.tid() != pid);
            let thread = leader_or_any.filter(|_| subject.is_in(model, pid)).and_then(|thread| {
                capture.access_rules.for_thread_in(model, thread.ids, time).thread
            });
            let Some(thread) = thread else { return false };
            let digest =
                model.threads_of(pid).map(|it| perfns_common::mix(0, &(it.tid().0 as u64)));
            let inspection =
                subject.next_inspection(self.reading, digest.fold(1, u64::wrapping_add), now);
            capture.inspect(thread, runtime, inspection);
            true
        });
    }

    /// Takes the fetcher's answer. Its samples get `time`, which `model` is as of.
    pub fn answered(
        &mut self,
        outcome: InspectionOutcome,
        model: &Model,
        time: Time,
        merge: &mut Merge<Event>,
        names: &mut ThreadNames,
    ) {
        let InspectionOutcome { thread, runtime, found, cpu_time, is_of_heap } = outcome;
        // A heap that could not be read, as when its process is exiting, stays as it was.
        let replaces_heap = is_of_heap && found.is_some();
        let (ids, mut found) = (thread.ids, found.unwrap_or_default());
        let Some(subject) = self.subjects.get_mut(&(ids.pid, runtime)) else { return };
        let Some(slot) = subject.awaited.take() else { return };
        let frames = found.tasks.keys().map(|stack| stack.addresses.len() + stack.lines.len());
        subject.cost = COST_OF_A_LOOK + cpu_time + COST_OF_A_FRAME * frames.sum::<usize>() as Time;
        subject.doublings = if found.may_have_tasks { 0 } else { subject.doublings + 1 };
        if !found.memo.is_empty() {
            subject.memo = std::mem::take(&mut found.memo);
        }
        let is_same_program = subject.is_in(model, ids.pid);
        self.plan_next((ids.pid, runtime));
        if !is_same_program {
            return;
        }
        let template = RawSample { ids, cpu: u32::MAX, event: self.event, ..RawSample::default() };
        if let Some(subject) = self.subjects.get_mut(&(ids.pid, runtime)).filter(|_| replaces_heap)
        {
            return subject.replace_heap(task_samples::of(*found, runtime, template), time, merge);
        }

        let by_tid = FxHashMap::from_iter(std::mem::take(&mut found.thread_names));
        for thread in model.threads_of(ids.pid).filter(|_| !by_tid.is_empty()) {
            let name = thread.nsinfo().and_then(|nsinfo| by_tid.get(&nsinfo.ns_tid));
            if let Some((name, identity)) = name.zip(thread.identity) {
                names.add(ThreadKey::new(thread.tid(), identity), time, name.clone());
            }
        }
        let nsinfo = model.thread(ids.tid).and_then(|thread| thread.nsinfo());
        let has_our_clock = nsinfo.is_some_and(|it| it.namespaces.time == self.own_time_namespace);
        for (mut sample, tasks) in task_samples::of(*found, runtime, template) {
            sample.period = tasks.count;
            match self.reading {
                TaskReading::Sampled { .. } => sample.period = tasks.count.saturating_mul(slot),
                TaskReading::Once if has_our_clock => {
                    sample.wait_began_at = tasks.since.unwrap_or(0)
                }
                TaskReading::Once | TaskReading::Heaps => {}
            }
            if sample.period > 0 {
                merge.push(time, Event::Sample(sample));
            }
        }
    }

    /// A process's share of the budget goes by the square root of its cost. So a dear one is looked at
    /// less often, and cannot take all from the others.
    fn plan_next(&mut self, key: (Pid, RuntimeId)) {
        let (cpu_share, heap_slot) = match (self.reading, self.began_at) {
            (TaskReading::Sampled { cpu_share }, _) => (cpu_share, None),
            (TaskReading::Heaps, Some(began_at)) => {
                let slot = (clock::now() - began_at) / HEAP_LOOKS;
                (HEAP_CPU_SHARE, Some(slot.clamp(self.usual_slot, LONGEST_HEAP_SLOT)))
            }
            _ => return,
        };
        let all: Time = self.subjects.values().map(|subject| subject.cost.isqrt()).sum();
        if let Some(subject) = self.subjects.get_mut(&key) {
            let least =
                heap_slot.unwrap_or(self.usual_slot << subject.doublings.min(MAX_DOUBLINGS));
            subject.schedule.plan_next(least.max(cpu_share * subject.cost.isqrt() * all));
        }
    }

    /// A runtime is found once its file has been parsed, which any sample of the process brings about.
    fn search(&mut self, model: &Model, capture: &Capture, began_at: Time, now: Time) {
        let files = capture.files.globals_found;
        let is_first = self.searched.replace((now, files)).is_none();
        self.processes.retain(|&pid, _| model.process(pid).is_some());
        for (pid, process) in model.pids().filter_map(|pid| Some((pid, model.process(pid)?))) {
            let new = || Searched { at: (0, 0), was_there_at: is_first.then_some(began_at) };
            let (searched, at) =
                (self.processes.entry(pid).or_insert_with(new), (process.space.epoch(), files));
            if std::mem::replace(&mut searched.at, at) == at {
                continue;
            }
            // An idle process is found only when its threads' waits are first listed. Its tasks have
            // been as they are until then.
            let start = searched.was_there_at.filter(|&time| process.space_since < time);
            let start = start.map(|time| time.max(now.saturating_sub(LONGEST_SEARCH)));
            for mapping in process.space.mappings() {
                let Some(globals) = capture.files.globals_in(mapping) else { continue };
                let Some(runtime) = RuntimeId::named(globals.language.as_bytes()) else { continue };
                if self.reading == TaskReading::Heaps && !runtime.keeps_heap_profile() {
                    continue;
                }
                if !self.subjects.get(&(pid, runtime)).is_some_and(|it| it.is_in(model, pid)) {
                    let bias = mapping.load_bias().wrapping_add(globals.shift);
                    let subject =
                        Subject::new(process.space_since, globals, bias, start.unwrap_or(now));
                    self.subjects.insert((pid, runtime), subject);
                    searched.was_there_at = None;
                }
            }
        }
    }
}

impl Subject {
    fn new(space_since: Time, globals: &Arc<RuntimeGlobals>, bias: u64, start: Time) -> Self {
        let (memo, awaited, cost, doublings, thread_digests, names_read_at) = Default::default();
        Self {
            space_since,
            globals: globals.clone(),
            bias,
            memo,
            schedule: LookSchedule::since(start),
            awaited,
            cost,
            doublings,
            thread_digests,
            names_read_at,
            heap: Vec::new(),
        }
    }

    fn is_in(&self, model: &Model, pid: Pid) -> bool {
        model.process(pid).is_some_and(|process| process.space_since == self.space_since)
    }

    fn replace_heap(
        &mut self,
        stacks: impl Iterator<Item = (RawSample, Tasks)>,
        time: Time,
        merge: &mut Merge<Event>,
    ) {
        for id in self.heap.drain(..) {
            merge.push(time, MemoryFact::Freed { id, is_at_exit: false }.into());
        }
        for (sample, Tasks { count, .. }) in stacks {
            let sample = RawSample { period: count, memory_id: fastrand::u64(1..), ..sample };
            self.heap.push(sample.memory_id);
            merge.push(time, Event::Allocated(Measure::Heap, Box::new(sample)));
        }
    }

    fn next_inspection(
        &mut self,
        reading: TaskReading,
        thread_digest: u64,
        now: Time,
    ) -> Inspection {
        self.awaited = Some(self.schedule.take(now));
        let has_new_threads = self.thread_digests != [thread_digest; 2];
        self.thread_digests = [self.thread_digests[1], thread_digest];
        let wants_thread_names = has_new_threads || now > self.names_read_at + NAMES_EVERY;
        if wants_thread_names {
            self.names_read_at = now;
        }
        Inspection {
            globals: self.globals.description.clone(),
            bias: self.bias,
            memo: self.memo.clone(),
            most_tasks: if reading == TaskReading::Once { 1 << 17 } else { 512 },
            wants_runnable_tasks: reading == TaskReading::Once,
            wants_thread_names,
            wants_heap: reading == TaskReading::Heaps,
        }
    }
}
