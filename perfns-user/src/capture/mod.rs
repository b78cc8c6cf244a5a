//! Takes copies of mapped files, and follows generated code, while they still exist.
//!
//! A container's files are touched only by the fetcher, a process of its own. A thread that waits
//! for a stalled FUSE server cannot be killed, and would keep the recorder from ever exiting.

mod allocators;
mod asking;
pub mod fetcher;
mod kernel;
mod mapped_files;
mod processes;
mod runtime_code;
mod task_proc;

use std::sync::Arc;

use anyhow::Result;
use perfns_common::FileVersion;

use self::allocators::probes::Probes;
pub use self::asking::access::{AccessRules, FileAccess};
pub use self::asking::fetcher_keeper::FetcherKeeper;
use self::asking::fetcher_process::FetcherProcess;
use self::asking::protocol::FileInNamespace;
pub use self::asking::protocol::{
    Captured, Fetcher, InspectionOutcome, Reply, Request, Stamp, WaitingStack,
};
pub use self::asking::requests::Requests;
use self::mapped_files::comparisons::Comparisons;
use self::mapped_files::descriptions::Descriptions;
pub use self::mapped_files::files::Files;
pub use self::processes::listings::Listings;
use self::processes::mapping_rounds::MappingChecks;
pub use self::runtime_code::jits::Jits;
use self::runtime_code::later_reads::LaterReads;
pub use self::runtime_code::lookups::{Lookups, Program, Source};
pub use self::runtime_code::survey::{Runtimes, find_runtimes};
pub use self::task_proc::ThreadRef;
#[cfg(test)]
pub use self::task_proc::{own_vdso, parse_mapping};
use crate::model::{
    Backing, Channel, Claim, Event, Ids, JitId, Mapping, Model, NsInfo, SeenMapping,
};
use crate::runtimes::{Code, Inspection, RuntimeId};
use crate::sys::clock::{self, Time};
use crate::sys::{Pid, Text};

pub struct Capture {
    fetcher: Box<dyn Fetcher>,
    pub access_rules: AccessRules,
    /// Capture files as they are mapped, rather than when their process is first sampled.
    is_early: bool,
    pub files: Files,
    pub jits: Jits,
    pub listings: Listings,
    pub checks: MappingChecks,
    pub comparisons: Comparisons,
    pub descriptions: Descriptions,
    pub later_reads: LaterReads,
    pub lookups: Lookups,
    pub probes: Probes,
}

/// What the fetcher has found out for the model.
pub enum Finding {
    Event(Time, Event),
    /// A thread as /proc had it at this time, with the path of its cgroup.
    Thread(Time, Ids, (Text, NsInfo, Option<Text>)),
    /// The name of this thread's process.
    ProcessName(Ids, Text),
    /// Of this thread's wait since this time. `None` if that has ended.
    Stack(Pid, Time, Option<WaitingStack>),
    Inspected(InspectionOutcome),
    /// The allocators' probes have ended with the fetcher, and must be asked for again.
    ProbesLost,
}

impl Capture {
    pub fn new(
        fetcher: Box<dyn Fetcher>,
        access_rules: AccessRules,
        is_early: bool,
        files: Files,
        listings: Listings,
    ) -> Self {
        Self {
            fetcher,
            access_rules,
            is_early,
            files,
            jits: Jits::default(),
            listings,
            checks: MappingChecks::default(),
            comparisons: Comparisons::default(),
            descriptions: Descriptions::default(),
            later_reads: LaterReads::default(),
            lookups: Lookups::default(),
            probes: Probes::default(),
        }
    }

    /// Acts on one of perf's records about a task, ahead of the model.
    pub fn saw_task(&mut self, event: &Event) {
        match event {
            Event::Comm { ids, exec: true, .. } => self.jits.saw_exec(&mut *self.fetcher, ids.pid),
            Event::Fork { child, .. } if child.is_leader() => {
                self.jits.unfollow(&mut *self.fetcher, child.pid)
            }
            Event::Gap(Channel::SideBand, false) => self.stop_following(),
            _ => {}
        }
    }

    /// Acts on a mapping that has just been made. Returns the process's JIT, if this shows one.
    pub fn saw_mapping(&mut self, mapping: &Mapping, access: FileAccess) -> Option<JitId> {
        if !self.is_early {
            return None;
        }
        self.descriptions.saw_mapping(mapping);
        if let Some(thread) = access.thread.filter(|_| self.probes.wants(mapping)) {
            self.probe(thread);
        }
        if mapping.backing() == Backing::File && !mapping.is_jitdump() {
            self.files.fetch_early(&mut *self.fetcher, mapping, access);
        }
        if mapping.backing() == Backing::Anonymous {
            self.comparisons.saw_anonymous_code(mapping.time);
        }
        // perf does not say whether a deleted file has a build id, so that waits for a sample.
        let is_generated = mapping.backing() == Backing::Anonymous || mapping.is_jitdump();
        is_generated.then(|| self.follow_if_generated(mapping, access))?
    }

    /// Gives a mapping that the tracker has seen its file. For a new one, `path` is asked for the
    /// path that the container used, where debug files are.
    pub fn sighted(
        &mut self,
        time: Time,
        seen: &SeenMapping,
        access: FileAccess,
        namespace: u64,
        path: impl FnOnce(&Mapping) -> Option<Text>,
    ) -> Mapping {
        let mapping = Mapping {
            start: seen.start,
            end: seen.end,
            offset: seen.offset,
            time,
            ..Mapping::default()
        };
        let hint =
            || (Mapping { path: path(&mapping).unwrap_or_default(), ..mapping.clone() }, access);
        let file = self.files.for_sighting(&mut *self.fetcher, time, seen, hint);
        let wanted = || self.files.wanted(file, mapping.clone(), access);
        let subject = FileInNamespace { file, namespace };
        self.descriptions.ask(&mut *self.fetcher, subject, seen.version.sent_key(), wanted);
        let name = self.files.name_of(file).unwrap_or_default();
        Mapping {
            claim: self.files.build_id_of(file).map_or(Claim::None, Claim::BuildId),
            path: [Mapping::LOST_FOLDER.as_bytes(), name.as_bytes()].concat().as_slice().into(),
            file: Some(file),
            sighted_inode: Some(seen.version.inode),
            ..mapping
        }
    }

    /// Acts on code that a sample of this thread has sent.
    pub fn saw_code(
        &mut self,
        runtime: RuntimeId,
        key: u64,
        code: &Arc<dyn Code>,
        access: FileAccess,
    ) {
        if let Some(thread) = access.thread {
            self.later_reads.ask(&mut *self.fetcher, runtime, key, code, thread);
        }
    }

    /// Asks for the code that samples have wanted since the last call.
    pub fn send_lookups(&mut self) {
        self.lookups.send(&mut *self.fetcher);
    }

    /// Has the allocators of the thread's process probed, if that is wanted.
    pub fn probe(&mut self, thread: ThreadRef) {
        self.probes.ask(&mut *self.fetcher, thread);
    }

    pub fn inspect(&mut self, thread: ThreadRef, runtime: RuntimeId, inspection: Inspection) {
        self.fetcher.send(Request::Inspect { thread, runtime, inspection: Box::new(inspection) });
    }

    /// Takes in the fetcher's replies, up to the next one that is for the model.
    pub fn next_finding(&mut self) -> Result<Option<Finding>> {
        self.files.maintain(&mut *self.fetcher);
        loop {
            self.checks.start_round(&mut self.listings, self.access_rules);
            self.listings.send_some(&mut *self.fetcher);
            self.send_lookups();
            let Some(reply) = self.fetcher.receive()? else { return Ok(None) };
            match reply {
                Reply::File(file, outcome) => self.files.arrived(file, outcome),
                Reply::Progress(file) => self.files.progressed(file),
                Reply::JitRead(jit, read) => self.jits.arrived(&mut *self.fetcher, jit, read),
                Reply::DescribedRuntime(subject, found) => {
                    self.descriptions.arrived(subject, found)
                }
                Reply::FoundCode(number, read, found) => self.lookups.arrived(number, read, found),
                Reply::ReadLater(key, answer) => self.later_reads.arrived(key, answer),
                Reply::Stack(tid, since, stack) => {
                    return Ok(Some(Finding::Stack(tid, since, stack)));
                }
                Reply::Inspected(outcome) => return Ok(Some(Finding::Inspected(outcome))),
                Reply::Runtime(..) | Reply::Pong => {}
                Reply::Probed(problem) => self.probes.answered(problem),
                Reply::FollowersLost(time) => {
                    self.jits.lose_followers(time);
                    if self.probes.lose() {
                        return Ok(Some(Finding::ProbesLost));
                    }
                }
                Reply::JitEnded(jit) => self.jits.ended(jit),
                Reply::Compared(ids, suspect, equal) => {
                    return Ok(Some(Finding::Event(
                        suspect.time,
                        self.comparisons.answered(ids, &suspect, &equal),
                    )));
                }
                Reply::Listing { ids, since, mappings } => {
                    self.listings.answered();
                    mappings.iter().flatten().for_each(|it| self.descriptions.saw_mapping(it));
                    let mappings = mappings.map(|all| all.into_iter().map(Arc::new).collect());
                    self.checks.answered(ids.pid, since, mappings.as_ref());
                    if let Some(mappings) = mappings {
                        return Ok(Some(Finding::Event(
                            clock::now(),
                            Event::Listing { ids, since, mappings },
                        )));
                    }
                }
                Reply::ProcessName(ids, name) => {
                    self.listings.answered();
                    if let Some(name) = name {
                        return Ok(Some(Finding::ProcessName(ids, name)));
                    }
                }
                Reply::Described { ids, since, thread } => {
                    self.listings.answered();
                    if let Some(thread) = thread {
                        return Ok(Some(Finding::Thread(since, ids, thread)));
                    }
                }
            }
        }
    }

    pub fn fetcher_pid(&self) -> Option<Pid> {
        self.fetcher.pid()
    }

    pub fn fetcher_problem(&self) -> Option<String> {
        self.fetcher.problem()
    }

    /// The stream has passed on all that there is up to `time`.
    pub fn reach(&mut self, time: Time) {
        self.files.fresh.reach(time);
        self.jits.send_watched(&mut *self.fetcher);
    }

    pub fn pace_generated_code(&mut self) {
        self.jits.pace(&mut *self.fetcher);
    }

    /// Has every perf map and jitdump read one last time.
    pub fn stop_following(&mut self) {
        self.jits.unfollow_all(&mut *self.fetcher);
    }

    /// Forgets what is no longer used. Returns the files that the tracker must introduce again.
    pub fn tidy(&mut self, model: &Model) -> Vec<FileVersion> {
        let inherited =
            model.processes().flat_map(|process| &process.ancestors).map(|ancestor| ancestor.jit);
        self.jits.tidy(
            model.processes().map(|process| process.jit).chain(inherited).flatten().collect(),
        );
        let mappings = model.processes().flat_map(|process| process.space.mappings());
        let forgotten =
            self.files.tidy(&mappings.filter_map(|mapping| mapping.file).collect(), model.kernel);
        let namespaces = model.threads().filter_map(|thread| Some(thread.nsinfo()?.mount_ns_id));
        self.lookups.tidy();
        self.descriptions.tidy(|file| self.files.version_of(file).is_some(), &namespaces.collect());
        forgotten
    }
}
