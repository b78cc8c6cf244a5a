//! The state of every thread and process at one moment, advanced by events in time order.
//!
//! The model does no I/O. Recording and reading drive the same one.

mod event;
mod files;
mod generated;
mod ids;
mod mappings;
mod memory;
mod merge;
mod range_index;
mod reason;
mod run_info;
mod samples;
#[cfg(test)]
mod tests;
mod threads;

use std::collections::VecDeque;
use std::sync::Arc;

use rustc_hash::FxHashMap;

pub use self::event::{Cause, Channel, Event, Fact, Outcome, ThreadChange};
pub use self::files::code_segment::CodeSegment;
pub use self::files::frame_table::{
    CodeFile, DescribedFunction, FrameTable, TableData, TableFormat,
};
pub use self::files::globals::RuntimeGlobals;
pub use self::files::go_values::go_values;
pub use self::files::signal_returns::SignalReturns;
pub use self::files::source_line::SourceLine;
pub use self::files::symbol::{
    Description, FileStatus, Origin, SourceFrame, Stored, Symbol, SymbolFile,
};
pub use self::generated::jit::{JitChange, JitCode, JitEntry, JitProgress};
pub use self::generated::renewal::{PendingRenewals, Renewal};
pub use self::generated::rewrite::{PendingRewrites, Rewrite};
pub use self::ids::{
    Address, BuildId, CgroupId, ContentHash, FileId, FileOffset, Ids, JitId, KernelPid, NsPid,
};
pub use self::mappings::address_space::AddressSpace;
pub use self::mappings::copied_text::SuspectedCopies;
pub use self::mappings::mapping::{Backing, Claim, Mapping, SeenMapping};
pub use self::memory::{MemoryFact, MemoryUsage, OomKill};
pub use self::merge::{Merge, Ranked};
pub use self::range_index::{RangeIndex, Ranged};
pub use self::reason::Reason;
pub use self::run_info::{Losses, RunInfo};
pub use self::samples::counter::{CallGraph, Counter, EventDescription, Measure, Rate};
pub use self::samples::program_labels::{ProgramLabels, Trace};
pub use self::samples::raw_sample::{Addresses, RawSample, SHORT_STACK, WaitReason, Waking};
pub use self::samples::runtime_frame::{
    Interpreter, JitFrames, RuntimeCode, RuntimeFrame, RuntimeFrames, RuntimeFunction, SampledWalk,
    SampledWalks, SentCode,
};
pub use self::samples::user_stack::{FramePointers, SampledCode, StackCopy, UserStack};
pub use self::samples::wait::{ListedWait, Wait};
pub use self::samples::waits_for::WaitsFor;
pub use self::samples::walker_update::WalkerUpdate;
pub use self::threads::attachments::Attachments;
pub use self::threads::change::{Change, ThreadState};
pub use self::threads::container::{CgroupInfo, Container, Life, SYSTEMD, Usage, is_long_id};
pub use self::threads::names::{ThreadKey, ThreadNames};
pub use self::threads::nsinfo::{Identity, Liveness, Namespaces, NsInfo, RootIdentity};
pub use self::threads::process::{Ancestor, MAX_ANCESTORS, Process};
pub use self::threads::thread::Thread;
use crate::sys::clock::{SECOND, Time};
use crate::sys::{Pid, Text};

/// A thread is still sampled while the kernel takes it apart, after its exit was reported.
const KEEP_AFTER_EXIT: Time = SECOND;

#[derive(Default)]
pub struct Model {
    threads: FxHashMap<Pid, Thread>,
    processes: FxHashMap<Pid, Process>,
    /// In time order.
    exits: VecDeque<(Time, Pid)>,
    pid_zero_is_outside: FxHashMap<u32, bool>,
    /// Gaps can overlap, so these count the open ones.
    side_band_gaps: u32,
    tracker_gaps: u32,
    tracker_gap_since: Time,
    /// The kernel's symbols, which change with its modules.
    pub kernel: FileId,
}

impl Model {
    pub fn thread(&self, tid: Pid) -> Option<&Thread> {
        self.threads.get(&tid)
    }

    pub fn thread_mut(&mut self, ids: Ids) -> Option<&mut Thread> {
        self.threads.get_mut(&ids.tid).filter(|thread| thread.ids == ids)
    }

    pub fn threads(&self) -> impl ExactSizeIterator<Item = &Thread> {
        self.threads.values()
    }

    pub fn threads_mut(&mut self) -> impl Iterator<Item = &mut Thread> {
        self.threads.values_mut()
    }

    pub fn process(&self, pid: Pid) -> Option<&Process> {
        self.processes.get(&pid)
    }

    /// A process has the name of its first thread.
    pub fn process_name(&self, pid: Pid) -> Option<&Text> {
        let of_leader = self.thread(pid).and_then(|leader| leader.comm.as_ref());
        of_leader.or_else(|| self.process(pid)?.name.as_ref())
    }

    pub fn process_mut(&mut self, pid: Pid) -> Option<&mut Process> {
        self.processes.get_mut(&pid)
    }

    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.processes.values()
    }

    pub fn pids(&self) -> impl Iterator<Item = Pid> {
        self.processes.keys().copied()
    }

    /// Those that have not exited.
    pub fn threads_of(&self, pid: Pid) -> impl Iterator<Item = &Thread> {
        let tids = self.process(pid).into_iter().flat_map(|process| &process.tids);
        tids.filter_map(|&tid| self.thread(tid)).filter(|thread| thread.exited_at.is_none())
    }

    /// What the tracker last said that pid 0 means on this CPU.
    pub fn pid_zero_is_outside(&self, cpu: u32) -> Option<bool> {
        self.pid_zero_is_outside.get(&cpu).copied()
    }

    /// Whether what the model says of this channel's subject may be out of date.
    pub fn is_in_gap(&self, channel: Channel) -> bool {
        match channel {
            Channel::SideBand => self.side_band_gaps > 0,
            Channel::Tracker => self.tracker_gaps > 0,
        }
    }

    /// The thread and its process, which are added if they are new.
    pub fn entry(&mut self, ids: Ids) -> (&mut Thread, &mut Process) {
        // A tid that turns up in another process has been reused.
        if self.threads.get(&ids.tid).is_some_and(|thread| thread.ids != ids) {
            self.remove(ids.tid);
        }
        let process = self.processes.entry(ids.pid).or_default();
        let thread = self.threads.entry(ids.tid).or_insert_with(|| {
            process.tids.insert(ids.tid);
            Thread { ids, ..Thread::default() }
        });
        (thread, process)
    }

    pub fn apply(&mut self, time: Time, event: &Event) {
        self.remove_exited(time);
        // Records of pid 0 belong to outsiders, and would otherwise all land on the idle task.
        if event.ids().is_some_and(|ids| !ids.is_thread()) {
            return;
        }
        match event {
            Event::Sample(sample) => self.sampled(sample.ids, sample.in_kernel, sample.cgroup),
            Event::Fork { parent, child } => self.fork(time, *parent, *child),
            Event::Comm { ids, name, exec } => self.rename(time, *ids, name, *exec),
            Event::Exit(ids) => self.exit(time, ids.tid),
            Event::Map { ids, mapping } => {
                self.change_memory(*ids, |process| process.make(mapping.clone()))
            }
            Event::Sighting { ids, mapping } => {
                self.change_memory(*ids, |process| process.confirm(mapping))
            }
            Event::NewMemory { ids, range } => {
                self.change_memory(*ids, |process| process.renew(range.clone(), time))
            }
            Event::CopiedText { ids, since, mappings } if self.processes.contains_key(&ids.pid) => {
                self.change_memory(*ids, |process| {
                    mappings.iter().for_each(|copy| process.map_copy(copy, *since))
                });
            }
            Event::Descent { child, parent, forked_at, shares_memory } => {
                self.descend(*child, *parent, if *shares_memory { None } else { Some(*forked_at) });
            }
            Event::Listing { ids, since, mappings } => {
                let process = self.processes.get_mut(&ids.pid);
                if let Some(process) = process.filter(|process| process.space_since <= *since) {
                    mappings.iter().for_each(|listed| process.fill_in(listed));
                    process.is_fully_known = true;
                }
            }
            Event::Namespaces { ids, namespaces } => {
                let nsinfo = Arc::make_mut(self.entry(*ids).0.nsinfo.get_or_insert_default());
                if nsinfo.namespaces.mnt != namespaces.mnt {
                    (nsinfo.mount_ns_id, nsinfo.root) = (0, None);
                }
                nsinfo.namespaces = *namespaces;
            }
            Event::Fact(fact) => self.learn(time, fact),
            Event::Gap(channel, opens) => self.gap(time, *channel, *opens),
            Event::Cgroup { .. }
            | Event::CopiedText { .. }
            | Event::RuntimeCode(..)
            | Event::Resumed(_)
            | Event::Allocated(..)
            | Event::LostSamples(_)
            | Event::Throttled => {}
        }
    }

    fn learn(&mut self, time: Time, fact: &Fact) {
        match *fact {
            Fact::Thread(ref change) => self.change(time, change),
            Fact::ThreadUnknown(ids) => self.entry(ids).0.nsinfo = None,
            Fact::Bind { pid: Fact::KERNEL, file, .. } => self.kernel = file,
            Fact::Bind { pid, address, file } => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.bind(address, file);
                }
            }
            Fact::Jit { pid, jit } => {
                if let Some(process) = self.processes.get_mut(&pid) {
                    process.jit = jit;
                }
            }
            Fact::Memory(_) | Fact::Life { .. } => {}
            Fact::PidZero { cpu, outside } => drop(self.pid_zero_is_outside.insert(cpu, outside)),
        }
    }

    pub fn sampled(&mut self, ids: Ids, in_kernel: bool, cgroup: CgroupId) {
        let (thread, process) = self.entry(ids);
        process.in_exec &= in_kernel;
        // Without the tracker, the sample itself is the only sign of a cgroup move.
        let is_untracked = thread.identity.is_none() && cgroup != CgroupId(0);
        if is_untracked && thread.nsinfo().is_none_or(|known| known.cgroup != cgroup) {
            let nsinfo = Arc::make_mut(thread.nsinfo.get_or_insert_default());
            (nsinfo.cgroup, nsinfo.legacy_cgroup) = (cgroup, CgroupId(0));
        }
    }

    fn fork(&mut self, time: Time, parent: Ids, child: Ids) {
        let comm = self.thread(parent.tid).and_then(|parent| parent.comm.clone());
        if !child.is_leader() {
            self.remove(child.tid);
            self.entry(child).0.comm = comm;
            return;
        }
        let inherited = self.process(parent.pid).filter(|_| parent.pid != child.pid);
        let inherited = inherited.map(|process| process.fork(parent.pid, time)).unwrap_or_default();
        self.remove_process(child.pid);
        self.processes
            .insert(child.pid, Process { space_since: time, has_new_mappings: true, ..inherited });
        self.entry(child).0.comm = comm;
    }

    fn rename(&mut self, time: Time, ids: Ids, name: &Text, exec: bool) {
        self.entry(ids).0.comm = Some(name.clone());
        if exec {
            self.exec(time, ids);
            let process = self.entry(ids).1;
            (process.is_fully_known, process.in_exec, process.awaits_tracker_exec) =
                (true, true, true);
        }
    }

    /// Leaves the process with one thread, which has its leader's tid, and with no mappings.
    fn exec(&mut self, time: Time, ids: Ids) {
        self.end_sharers_inheritance(ids.pid, time);
        self.stop_sharing(ids.pid);
        let (thread, process) = self.entry(ids);
        // The old leader has exited, so what we know under its tid is not about this thread.
        if thread.exited_at.take().is_some() {
            thread.nsinfo = None;
        }
        thread.attachments = Attachments::default();
        process.exec(time);
        let others: Vec<_> = process.tids.iter().copied().filter(|&tid| tid != ids.tid).collect();
        others.into_iter().for_each(|tid| self.exit(time, tid));
    }

    fn change(&mut self, time: Time, change: &ThreadChange) {
        let ThreadChange { cause, ids, identity, .. } = *change;
        let start = |identity: Option<Identity>| identity.map(|identity| identity.start_time);
        let known = self.thread(ids.tid).and_then(|thread| start(thread.identity));
        if known.is_some() && identity.is_some() && known != start(identity) {
            // The number was reused, and we did not see the fork.
            if ids.is_leader() { self.remove_process(ids.pid) } else { self.remove(ids.tid) }
        }
        if cause == Cause::Exec {
            let process = self.entry(ids).1;
            process.in_exec = false;
            if !std::mem::take(&mut process.awaits_tracker_exec) {
                // perf's records of this exec are missing, so the mappings are the old program's.
                self.exec(time, ids);
            }
        }
        let thread = self.entry(ids).0;
        thread.identity = identity;
        thread.comm = Some(change.comm.clone());
        thread.nsinfo = Some(change.nsinfo.clone());
        thread.reported_at = time;
        match cause {
            Cause::Exit => self.exit(time, ids.tid),
            // Its next mappings will not be reported.
            Cause::Left => self.remove(ids.tid),
            _ => thread.exited_at = None,
        }
    }

    fn gap(&mut self, time: Time, channel: Channel, opens: bool) {
        let gaps = match channel {
            Channel::SideBand => &mut self.side_band_gaps,
            Channel::Tracker => &mut self.tracker_gaps,
        };
        *gaps = if opens { *gaps + 1 } else { gaps.saturating_sub(1) };
        match channel {
            Channel::SideBand => self.processes.values_mut().for_each(|process| {
                process.forget_mappings(time);
                (process.jit, process.awaits_tracker_exec) = (None, false);
                // The exec that would have ended these may be among what was lost.
                process.sharers = Arc::default();
                process.ancestors.clear();
            }),
            Channel::Tracker if opens => self.tracker_gap_since = time,
            Channel::Tracker => {
                // The gap closes after every live thread has been reported again.
                let since = self.tracker_gap_since;
                let silent = self.threads.values_mut().filter(|thread| thread.reported_at < since);
                let gone: Vec<_> = silent.map(|thread| thread.ids.tid).collect();
                gone.into_iter().for_each(|tid| self.exit(time, tid));
            }
        }
    }

    fn exit(&mut self, time: Time, tid: Pid) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|thread| thread.exited_at.is_none())
        {
            thread.exited_at = Some(time);
            self.exits.push_back((time, tid));
        }
    }

    fn remove_exited(&mut self, now: Time) {
        let is_due = |(time, _): &mut (Time, Pid)| time.saturating_add(KEEP_AFTER_EXIT) < now;
        while let Some((time, tid)) = self.exits.pop_front_if(is_due) {
            if self.thread(tid).is_some_and(|thread| thread.exited_at == Some(time)) {
                self.remove(tid);
            }
        }
    }

    fn remove(&mut self, tid: Pid) {
        let Some(thread) = self.threads.remove(&tid) else { return };
        if let Some(process) = self.processes.get_mut(&thread.ids.pid) {
            process.tids.remove(&tid);
            if thread.ids.is_leader() && thread.comm.is_some() {
                process.name = thread.comm;
            }
            if process.tids.is_empty() {
                self.remove_process(thread.ids.pid);
            }
        }
    }

    fn remove_process(&mut self, pid: Pid) {
        self.stop_sharing(pid);
        for tid in self.processes.remove(&pid).into_iter().flat_map(|process| process.tids) {
            self.threads.remove(&tid);
        }
    }
}
