//! The half of the pipeline that `watch` does without: the sampler, and the capture of files.

use std::collections::VecDeque;

use anyhow::Result;
use perfns_common::FileVersion;

use super::Item;
use super::listings::Listings;
use crate::capture::{Fetcher, Files, Jits, Reply, Store, StoreConfig, Witness};
use crate::containers::{self, Cgroups};
use crate::event::Event;
use crate::ids::{FileId, Ids, JitId, Pid, Time};
use crate::model::{Backing, Identity, Mapping, Model, NsInfo};
use crate::procfs::{self, Proof, Subject};
use crate::recording::Start;
use crate::sampler::{self, CallGraph, Cgroup, Sampler, Target};
use crate::text::Text;
use crate::tracker::{SeenMapping, Tracker};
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
        if self.sampler.counters.iter().any(|counter| counter.counts_kernel) {
            files.status(Files::KERNEL);
        }
        Ok(files)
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
    pub(super) sampler: Sampler,
    pub(super) fetcher: Fetcher,
    pub(super) files: Files,
    pub(super) jits: Jits,
    pub(super) unwinder: Unwinder,
    /// The stack copies of samples that wait for a file.
    pub(super) held_stack_bytes: usize,

    pub(super) listings: Listings,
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
            sees_every_task: procfs::own_namespace("pid")
                .is_ok_and(|(_, inode)| inode == INITIAL_PID_NAMESPACE),
            store: self.plan.store.path.clone(),
        }
    }

    pub fn threads_have_exited(&self) -> bool {
        self.sampler.threads_have_exited()
    }

    pub fn store(&self) -> &Store {
        self.files.store()
    }

    pub fn fetcher_pid(&self) -> Pid {
        self.fetcher.pid()
    }

    pub(super) fn sources<'a>(&'a mut self, cgroups: &'a mut Cgroups) -> Sources<'a> {
        self.files.check_kernel_modules();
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
            self.sampler.follow_hotplug(emit);
            self.jits.pace(&mut self.fetcher);
        }
    }

    pub(super) fn read_final_losses(&mut self, ready: &mut VecDeque<(Time, Item)>) {
        self.sampler
            .read_final_losses(&mut |time, event| ready.push_back((time, Item::Event(event))));
        self.unfollow_all();
    }

    pub(super) fn follow_selection(&mut self, change: &containers::Change) -> Result<()> {
        match change {
            containers::Change::Started(id, folder) => {
                // A container that has gone again already is no error.
                if let Err(error) =
                    self.sampler.add_cgroup(Cgroup { id: *id, folder: folder.try_clone()? })
                {
                    tracing::warn!("cannot sample a container that has just started: {error:#}");
                }
            }
            containers::Change::Removed(id) => self.sampler.remove_cgroup(*id),
        }
        Ok(())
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
            subject: identity
                .map(Proof::from)
                .or_else(untracked)
                .map(|proof| Subject { ids, proof }),
            shares_our_root: nsinfo.is_some_and(|nsinfo| {
                nsinfo.namespaces.mnt == self.own_mount_ns && nsinfo.is_chrooted() == Some(false)
            }),
            root_inode: nsinfo.map(|nsinfo| nsinfo.root_identity.inode),
        }
    }

    /// Acts on a mapping that has just been made. Returns the process's JIT, if this shows one.
    pub(super) fn capture_early(&mut self, mapping: &Mapping, witness: Witness) -> Option<JitId> {
        if !self.plan.capture_early {
            return None;
        }
        // A file with no build id cannot be recognised again, so it waits for a sample.
        if mapping.backing() == Backing::File && mapping.build_id().is_some() {
            self.files.for_mapping(&mut self.fetcher, mapping, witness);
        }
        self.follow_if_generated(mapping, witness)
    }

    pub(super) fn follow_if_generated(
        &mut self,
        mapping: &Mapping,
        witness: Witness,
    ) -> Option<JitId> {
        let is_dump = mapping.is_jitdump();
        let jit = self.jits.follow(
            &mut self.fetcher,
            witness.subject.filter(|_| is_dump || mapping.may_hold_generated_code())?,
        );
        if is_dump {
            self.jits.add_dump(&mut self.fetcher, jit, mapping);
        }
        Some(jit)
    }

    /// Returns the file, and its name on its own file system.
    pub(super) fn capture_sighted(
        &mut self,
        seen: &SeenMapping,
        hint: impl FnOnce() -> (Mapping, Witness),
    ) -> (FileId, Text) {
        let file = self.files.for_sighting(&mut self.fetcher, seen, hint);
        (file, self.files.name_of(file).unwrap_or_default())
    }

    pub(super) fn unfollow(&mut self, pid: Pid) {
        self.jits.unfollow(&mut self.fetcher, pid);
    }

    pub(super) fn unfollow_all(&mut self) {
        self.jits.unfollow_all(&mut self.fetcher);
    }

    /// The next reply that is for the model. Those about files and generated code are kept here.
    pub(super) fn next_reply(&mut self) -> Result<Option<Reply>> {
        self.files.maintain(&mut self.fetcher);
        loop {
            self.listings.send_some(&mut self.fetcher);
            match self.fetcher.receive()? {
                Some(Reply::File(file, outcome)) => self.files.arrived(file, outcome),
                Some(Reply::JitEntries(jit, entries)) => self.jits.arrived(jit, entries),
                Some(Reply::JitEnded(jit)) => self.jits.ended(jit),
                reply => {
                    reply.iter().for_each(|_| self.listings.answered());
                    return Ok(reply);
                }
            }
        }
    }

    pub(super) fn tidy(&mut self, model: &Model) -> Vec<FileVersion> {
        self.unwinder = Unwinder::default();
        self.jits.tidy(&model.processes().filter_map(|process| process.jit).collect());
        let mappings = model.processes().flat_map(|process| process.space.mappings());
        self.files.tidy(&mappings.filter_map(|mapping| mapping.file).collect())
    }
}
