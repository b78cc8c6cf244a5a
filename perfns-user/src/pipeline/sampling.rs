//! The half of the pipeline that `watch` does without: the sampler, and the capture of files.

use anyhow::Result;
use perfns_common::FileVersion;

use super::comparisons::Comparisons;
use super::listings::Listings;
use crate::capture::{Fetcher, Files, Jits, Reply, Store, StoreConfig, Witness};
use crate::containers::{self, Cgroups};
use crate::event::{Event, Fact};
use crate::ids::{Address, Ids, JitId, Pid, Time};
use crate::merge::Merge;
use crate::model::{Backing, Identity, Mapping, Model, NsInfo};
use crate::procfs::{self, Proof, Subject};
use crate::recording::Start;
use crate::sampler::{self, CallGraph, Cgroup, Sampler, Target};

use crate::tracker::Tracker;
use crate::unwind::Unwinder;
use crate::wake::Waker;
use crate::{arch, clock};

/// The kernel gives its first pid namespace this inode.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Clone, Debug)]
pub struct SamplingPlan {
    pub sampler: sampler::Config,
    pub store: StoreConfig,
    /// Capture files as they are mapped, rather than when their process is first sampled.
    pub capture_early: bool,
}

impl SamplingPlan {
    /// Also starts reading the kernel's symbols, which takes as long as loading the tracker.
    pub(super) fn open_files(&self, waker: &Waker) -> Result<Files> {
        let for_unwinding = matches!(self.sampler.call_graph, CallGraph::Dwarf { .. });
        let mut files = Files::new(Store::open(&self.store)?, for_unwinding, waker);
        if self.samples_kernel() {
            files.status(Files::KERNEL);
        }
        Ok(files)
    }

    fn samples_kernel(&self) -> bool {
        self.sampler.counters.iter().any(|counter| counter.counts_kernel)
    }
}

/// Where a recording gets its symbols and container names from.
pub struct Sources<'a> {
    pub files: &'a mut Files,
    pub jits: &'a Jits,
    pub cgroups: &'a mut Cgroups,
}

pub struct Sampling {
    plan: SamplingPlan,
    pub(super) has_tracker: bool,
    own_mount_ns: u32,
    /// No task is outside the recorder's pid namespace.
    sees_every_task: bool,
    pub(super) sampler: Sampler,
    pub(super) fetcher: Fetcher,
    pub(super) files: Files,
    pub(super) jits: Jits,
    pub(super) unwinder: Unwinder,
    /// The stack copies of samples that wait for a file.
    pub(super) held_stack_bytes: usize,

    pub(super) listings: Listings,
    pub(super) comparisons: Comparisons,
}

impl Sampling {
    pub(super) fn start(
        mut plan: SamplingPlan,
        files: Files,
        target: Target,
        mut tracker: Option<&mut Tracker>,
        waker: &Waker,
    ) -> Result<Self> {
        let has_tracker = tracker.is_some();
        // Without the tracker, a file can be had only while its process lives.
        plan.capture_early |= !has_tracker;
        plan.sampler.prompt_side_band = plan.capture_early;
        let listings = Listings::new(&target, has_tracker);
        let hook = tracker.as_mut().map(|tracker| tracker.sample_hook()).transpose()?;
        let sampler = Sampler::open(plan.sampler.clone(), target, hook, waker)?;

        Ok(Self {
            has_tracker,
            own_mount_ns: procfs::own_namespace("mnt")?.1 as u32,
            sampler,
            fetcher: Fetcher::start(
                &plan.store,
                tracker.map(|tracker| tracker.liveness_fd()).transpose()?,
                waker,
            )?,
            files,
            jits: Jits::default(),
            unwinder: Unwinder::default(),
            held_stack_bytes: 0,
            listings,
            comparisons: Comparisons::default(),
            sees_every_task: procfs::own_namespace("pid")
                .is_ok_and(|(_, inode)| inode == INITIAL_PID_NAMESPACE),
            plan,
        })
    }

    /// The first note of a recording that begins now.
    pub fn start_note(&self) -> Start {
        let system = rustix::system::uname();
        Start {
            counters: self.plan.sampler.counters.clone(),
            call_graph: self.plan.sampler.call_graph,
            time: clock::now(),
            wall_offset: clock::wall_offset(),
            boot_id: procfs::boot_id(),
            hostname: system.nodename().to_bytes().into(),
            kernel_release: system.release().to_bytes().into(),
            arch: arch::NAME.into(),
            perfns_version: env!("CARGO_PKG_VERSION").into(),
            has_tracker: self.has_tracker,
            sees_every_task: self.sees_every_task,
            store: self.plan.store.path.clone(),
        }
    }

    pub fn threads_have_exited(&self) -> bool {
        self.sampler.threads_have_exited()
    }

    /// The CPUs on which some of the selection went unsampled at any time.
    pub fn missed_cpus(&self) -> Vec<u32> {
        self.sampler.missed_cpus()
    }

    /// Whether a sample with pid 0 is one of the idle task that is not wanted.
    pub(super) fn is_unwanted_idle(&self, is_outside: Option<bool>) -> bool {
        !self.plan.sampler.samples_idle
            && is_outside.map_or(self.sees_every_task, |outside| !outside)
    }

    pub fn store(&self) -> &Store {
        self.files.store()
    }

    pub fn fetcher_pid(&self) -> Pid {
        self.fetcher.pid()
    }

    pub(super) fn sources<'a>(&'a mut self, cgroups: &'a mut Cgroups) -> Sources<'a> {
        Sources { files: &mut self.files, jits: &self.jits, cgroups }
    }

    pub(super) fn lost_side_band(&self) -> u64 {
        self.sampler.lost_side_band()
    }

    pub(super) fn begin(&mut self) {
        self.listings.begin();
        self.sampler.set_sampling(true);
    }

    pub(super) fn stop(&mut self) {
        self.sampler.set_sampling(false);
    }

    pub(super) fn read(&mut self, maintain: bool, emit: &mut dyn FnMut(Time, Event)) {
        self.sampler.read(emit);
        if maintain {
            self.sampler.maintain(emit);
            self.jits.pace(&mut self.fetcher);
        }
    }

    pub(super) fn check_kernel_modules(&mut self, merge: &mut Merge<Event>) {
        if self.plan.samples_kernel() {
            self.files.check_kernel_modules(|time, file| {
                merge.push(
                    time,
                    Event::Fact(Fact::Bind { pid: Fact::KERNEL, address: Address(0), file }),
                )
            });
        }
    }

    pub(super) fn read_final_losses(&mut self, merge: &mut Merge<Event>) {
        self.sampler.read_final_losses(&mut |time, event| merge.push(time, event));
    }

    pub(super) fn follow_selection(&mut self, change: &containers::Change) {
        match change {
            containers::Change::Started(id, folder) => {
                self.sampler.add_cgroup(Cgroup { id: *id, folder: folder.clone() })
            }
            containers::Change::Removed(id) => self.sampler.remove_cgroup(*id),
        }
    }

    /// The same as [`Self::witness`], for a thread as the model has it.
    pub(super) fn witness_in(&self, model: &Model, ids: Ids, time: Time) -> Witness {
        let thread = model.thread(ids.tid);
        self.witness(
            ids,
            thread.and_then(|thread| thread.identity),
            thread.and_then(|thread| thread.nsinfo()),
            time,
        )
    }

    /// How the fetcher can reach a thread that had these ids at `time`.
    pub(super) fn witness(
        &self,
        ids: Ids,
        identity: Option<Identity>,
        nsinfo: Option<&NsInfo>,
        time: Time,
    ) -> Witness {
        let untracked = || (!self.has_tracker).then(|| Proof::AliveAt(clock::to_boot_clock(time)));
        Witness {
            subject: identity.map(Proof::from).or_else(untracked).map(|proof| Subject {
                ids,
                proof,
                cgroup: nsinfo.map(|nsinfo| nsinfo.cgroup).unwrap_or_default(),
            }),
            shares_our_root: nsinfo.is_some_and(|nsinfo| {
                nsinfo.namespaces.mnt == self.own_mount_ns && nsinfo.is_chrooted() == Some(false)
            }),
            root_inode: nsinfo.map(|nsinfo| nsinfo.root_identity.inode),
            root_mount: identity
                .and(nsinfo)
                .map(|nsinfo| nsinfo.mount_ns_id << 32 | nsinfo.root_identity.mount),
        }
    }

    /// Acts on a mapping that has just been made. Returns the process's JIT, if this shows one.
    pub(super) fn capture_early(&mut self, mapping: &Mapping, witness: Witness) -> Option<JitId> {
        if !self.plan.capture_early {
            return None;
        }
        if mapping.backing() == Backing::File && !mapping.is_jitdump() {
            self.files.fetch_early(&mut self.fetcher, mapping, witness);
        }
        // perf does not say whether a deleted file has a build id, so that waits for a sample.
        let is_generated = mapping.backing() == Backing::Anonymous || mapping.is_jitdump();
        is_generated.then(|| self.follow_if_generated(mapping, witness))?
    }

    /// The next reply that is for the model. Those about files and generated code are kept here.
    pub(super) fn next_reply(&mut self) -> Result<Option<Reply>> {
        self.files.maintain(&mut self.fetcher);
        loop {
            self.listings.send_some(&mut self.fetcher);
            match self.fetcher.receive()? {
                Some(Reply::File(file, outcome)) => self.files.arrived(file, outcome),
                Some(Reply::JitRead(jit, read)) => self.jits.arrived(&mut self.fetcher, jit, read),
                Some(Reply::JitEnded(jit)) => self.jits.ended(jit),
                reply @ (None | Some(Reply::Compared(..))) => return Ok(reply),
                reply => {
                    self.listings.answered();
                    return Ok(reply);
                }
            }
        }
    }

    pub(super) fn tidy(&mut self, model: &Model) -> Vec<FileVersion> {
        self.unwinder = Unwinder::default();
        let inherited =
            model.processes().flat_map(|process| &process.ancestors).map(|ancestor| ancestor.jit);
        self.jits.tidy(
            model.processes().map(|process| process.jit).chain(inherited).flatten().collect(),
        );
        let mappings = model.processes().flat_map(|process| process.space.mappings());
        self.files.tidy(&mappings.filter_map(|mapping| mapping.file).collect(), model.kernel)
    }
}
