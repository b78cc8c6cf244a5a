//! Runs the eBPF programs, and reads what they report about threads and mapped files.

mod btf;
mod decode;
mod layout;
mod maps;
mod memory;
mod options;
mod probe_programs;
mod programs;
mod repair;
mod rule_store;
mod skipped_hooks;
#[cfg(test)]
mod tests;
mod waits;
mod walkers;

use std::hash::{BuildHasher, RandomState};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::Result;
use aya::maps::{Array, HashMap, IterableMap, Map, MapData, PerCpuArray, RingBuf};
use aya_log::EbpfLogger;
use perfns_common::memory::Followed;
use perfns_common::{Control, CpuState, FileVersion, sent_slot, shared_events};

pub use self::btf::BTF_PATH;
pub use self::decode::TrackerRecord;
pub use self::maps::ThreadMap;
use self::maps::{Plain, take};
pub use self::options::{DEFAULT_MAX_THREADS, DEFAULT_RING_BYTES, Options, Purpose, Scope, Tier};
use self::probe_programs::ProbePrograms;
use self::programs::Loader;
pub use self::rule_store::RuleStore;
use self::skipped_hooks::SkippedHooks;
use self::walkers::Walkers;
use crate::model::{CgroupId, KernelPid, Losses, WalkerUpdate};
use crate::sys::Waker;
use crate::sys::clock::Time;

pub struct Tracker {
    /// It has the eBPF object, whose hooks stay attached for as long as that lives.
    walkers: Walkers,
    iterator: OwnedFd,
    wait_iterator: Option<OwnedFd>,
    tier: Tier,
    logger: Option<EbpfLogger<&'static dyn tracing::log::Log>>,
    /// The sample program's, and then the hooks'.
    rings: [RingBuf<MapData>; 2],
    threads: ThreadMap,
    selected: HashMap<MapData, u64, u8>,
    sent_files: Array<MapData, u64>,
    sent_cgroups: Array<MapData, u64>,
    first_loss: Array<MapData, u64>,
    control: Array<MapData, Plain<Control>>,
    cpus: PerCpuArray<MapData, Plain<CpuState>>,
    /// How often the map had been full as of the last resynchronisation.
    repaired_map_full: u64,
    /// Records of the first listing that did not fit the ring, and were sent again.
    resent_at_start: u64,
    repaired_at: Time,
    gap_is_open: bool,
    /// A thread is not in the map, and the sample program cannot put it there.
    lacks_a_thread: bool,
    dropped_samples: u64,
    followed: HashMap<MapData, u64, Plain<Followed>>,
    probe_programs: Option<ProbePrograms>,
    swept_at: Time,
    unsent_frees: u64,
    unfinished_walks: u64,
    skipped_hooks: SkippedHooks,
    has_announced_code: bool,
    programs: decode::Programs,
}

impl Tracker {
    /// Starts tracking. The threads that exist already are passed to `emit`.
    pub fn start(options: &Options, emit: &mut dyn FnMut(Time, TrackerRecord)) -> Result<Self> {
        let mut loader = Loader::new(options)?;
        let probe_programs =
            options.probes_allocators.then(|| ProbePrograms::load(&loader.ebpf)).transpose()?;
        let logger = EbpfLogger::init(&mut loader.ebpf).ok();
        loader.load(options)?;
        // The first pass finds the recorder's pid namespace. The hooks need that.
        let iterator = programs::descriptor(&loader.ebpf, programs::ITERATOR)?;
        programs::visit_tasks(iterator.as_fd())?;
        let mut tier = Tier::Tracepoints;
        if options.purpose != Purpose::Listing {
            loader.attach_hooks(options)?;
            loader.attach_wait_hooks(options)?;
        }
        if options.purpose == Purpose::Watching {
            tier = loader.attach_syscalls(options)?;
        }

        let mut ebpf = loader.ebpf;
        let mut tracker = Self {
            tier,
            logger,
            rings: [take(&mut ebpf, "SAMPLE_RECORDS")?, take(&mut ebpf, "RECORDS")?],
            threads: ThreadMap(take(&mut ebpf, "THREADS")?),
            selected: take(&mut ebpf, "SELECTED")?,
            first_loss: take(&mut ebpf, "FIRST_LOSS")?,
            sent_files: take(&mut ebpf, "SENT_FILES")?,
            sent_cgroups: take(&mut ebpf, "SENT_CGROUPS")?,
            control: take(&mut ebpf, "CONTROL")?,
            cpus: take(&mut ebpf, "CPUS")?,
            followed: take(&mut ebpf, "FOLLOWED")?,
            probe_programs,
            swept_at: 0,
            unsent_frees: 0,
            iterator,
            wait_iterator: programs::descriptor(&ebpf, programs::WAIT_ITERATOR).ok(),
            skipped_hooks: SkippedHooks::new(&ebpf),
            walkers: Walkers::new(ebpf, options)?,
            repaired_map_full: 0,
            resent_at_start: 0,
            repaired_at: 0,
            gap_is_open: false,
            lacks_a_thread: false,
            dropped_samples: 0,
            unfinished_walks: 0,
            has_announced_code: false,
            programs: decode::Programs::default(),
        };
        tracker.change_code_keys();
        match &options.scope {
            Scope::All | Scope::Client(_) => tracker.list_threads(emit)?,
            Scope::Cgroups(ids) => tracker.select_cgroups(ids, emit)?,
            Scope::ProcessTrees(pids) | Scope::Threads(pids) => {
                let keys = || pids.iter().map(|pid| pid.0 as u64);
                keys().try_for_each(|key| tracker.selected.insert(key, 1, 0))?;
                tracker.list_threads(emit)?;
                // The thread map carries the selection from here on, and the pids can be reused.
                keys().for_each(|key| drop(tracker.selected.remove(&key)));
            }
        }
        tracker.resent_at_start = tracker.losses().tracker_ring;
        Ok(tracker)
    }

    pub fn tier(&self) -> Tier {
        self.tier
    }

    /// Readable when records wait that should not.
    pub fn ring_fds(&self) -> [BorrowedFd<'_>; 2] {
        self.rings.each_ref().map(AsFd::as_fd)
    }

    /// The thread map, for [`ThreadMap::from_fd`] in another process.
    pub fn thread_map_fd(&self) -> BorrowedFd<'_> {
        self.threads.0.map().fd().as_fd()
    }

    /// The program to run with each sample.
    pub fn sample_program(&self) -> Result<OwnedFd> {
        programs::descriptor(&self.walkers.object(), programs::SAMPLE_PROGRAM)
    }

    /// Where the sample program finds its unwind rules.
    pub fn take_rule_store(&mut self) -> Result<RuleStore> {
        RuleStore::take(&mut self.walkers.object())
    }

    /// Where it finds the perf event that it writes to on each CPU.
    pub fn stack_events(&self) -> Result<OwnedFd> {
        self.event_array("STACKS")
    }

    fn event_array(&self, name: &str) -> Result<OwnedFd> {
        let object = self.walkers.object();
        let Some(Map::PerfEventArray(events)) = object.map(name) else {
            anyhow::bail!("the eBPF object has no array of perf events called {name}");
        };
        Ok(events.fd().as_fd().try_clone_to_owned()?)
    }

    pub fn read(&mut self, emit: &mut dyn FnMut(Time, TrackerRecord)) {
        for ring in &mut self.rings {
            while let Some(bytes) = ring.next() {
                self.lacks_a_thread |= decode::is_of_untracked_thread(&bytes);
                self.has_announced_code |= decode::is_announcement(&bytes);
                decode::record(&bytes, &mut self.programs, emit);
            }
        }
        if let Some(logger) = &mut self.logger {
            logger.flush();
        }
    }

    /// Whether code has been announced since the last call.
    pub fn take_has_announced_code(&mut self) -> bool {
        std::mem::take(&mut self.has_announced_code)
    }

    /// Adds cgroups to the scope, and reports the threads that are in them.
    pub fn select_cgroups(
        &mut self,
        ids: &[CgroupId],
        emit: &mut dyn FnMut(Time, TrackerRecord),
    ) -> Result<()> {
        ids.iter().try_for_each(|id| self.selected.insert(id.0, 1, 0))?;
        self.list_threads(emit)
    }

    /// Takes a thread out of the map, and so out of a scope that goes by descent.
    pub fn dismiss(&mut self, tid: KernelPid) {
        let _ = self.threads.0.remove(&tid.0);
    }

    pub fn deselect_cgroup(&mut self, id: CgroupId) {
        let _ = self.selected.remove(&id.0);
    }

    pub fn losses(&self) -> Losses {
        Losses {
            tracker_ring: self.sum(|cpu| cpu.ring_full).saturating_sub(self.resent_at_start),
            tracker_map: self.sum(|cpu| cpu.map_full),
            skipped_hooks: self.skipped_hooks.total(),
            ..Losses::default()
        }
    }

    /// How many samples the sample program has dropped since the last call.
    pub fn take_dropped_samples(&mut self) -> u64 {
        let (dropped, unfinished) =
            (self.sum(|cpu| cpu.dropped_samples), self.sum(|cpu| cpu.unfinished_walks));
        if let count @ 1.. =
            unfinished.saturating_sub(std::mem::replace(&mut self.unfinished_walks, unfinished))
        {
            tracing::debug!(
                "{count} samples could not report all of their process's mappings: the walk was at its limit, or raced with a change"
            );
        }
        let count = dropped.saturating_sub(std::mem::replace(&mut self.dropped_samples, dropped));
        if count > 0 {
            tracing::debug!(
                "{count} samples were dropped: a ring was full, or the kernel did not report a wait's end"
            );
        }
        count
    }

    fn sum(&self, count: fn(&CpuState) -> u64) -> u64 {
        self.cpus.get(&0, 0).map_or(0, |cpus| cpus.iter().map(|cpu| count(&cpu.0)).sum())
    }

    /// The number of entries in the thread map.
    pub fn thread_count(&self) -> usize {
        self.threads.entries()
    }

    /// Has each process's mappings reported again with its next sample.
    pub fn rescan_all(&mut self) {
        let _ = self.change_control(|control| control.scan_round += 1);
    }

    /// Gives the runtimes' functions other keys, which no process can foresee.
    pub fn change_code_keys(&mut self) {
        let _ = self.change_control(|it| it.code_seed = RandomState::new().hash_one(it.code_seed));
    }

    /// In this cgroup, the samples of the CPUs' events count in place of those of the threads' own.
    pub fn count_shared_events_in(&mut self, cgroup: Option<CgroupId>) -> Result<()> {
        self.change_control(|it| {
            it.shared_events = cgroup.map_or(shared_events::NOWHERE, |id| id.0)
        })
    }

    fn change_control(&mut self, change: impl FnOnce(&mut Control)) -> Result<()> {
        let Plain(mut control) = self.control.get(&0, 0)?;
        change(&mut control);
        Ok(self.control.set(0, Plain(control), 0)?)
    }

    /// `waker` is woken when a walker has been loaded, for this to be called again.
    pub fn update_walkers(&mut self, updates: Vec<WalkerUpdate>, waker: &Waker) {
        if self.walkers.update(updates, waker) {
            self.rescan_all();
        }
    }

    pub fn finish_loading_walkers(&mut self) {
        self.walkers.finish_loading();
    }

    /// Has the file's path sent again when it is next seen.
    pub fn forget_file(&mut self, version: FileVersion) {
        let _ = self.sent_files.set(sent_slot(version.sent_key()), 0, 0);
    }

    /// Has the cgroup's path sent again when it is next seen.
    pub fn forget_cgroup(&mut self, id: CgroupId) {
        let _ = self.sent_cgroups.set(sent_slot(id.0), 0, 0);
    }
}
