//! Starts a recorder on the kernel, and says what keeps it from doing its job.

use std::time::Duration;

use anyhow::{Error, Result, ensure};
use perfns_common::runtime::WalkerId;

use super::client_scope::ClientScope;
use super::kernel_source::KernelSource;
use super::lives::Lives;
use super::rule_uploader::RuleUploader;
use super::selection::Resolved;
use super::waits::{Inspections, TaskReading, Waits};
use super::{Batch, LiveMetadata, Pace, Recorder, SampleRules, Selection, limits};
use crate::capture::{AccessRules, Capture, FetcherKeeper, Files, Listings};
use crate::containers::Selector;
use crate::format::file::Header;
use crate::format::store::{Store, StoreConfig};
use crate::model::{Counter, Measure, MemoryFact, RunInfo};
use crate::profile::{Awaited, Sink};
use crate::sampler::{self, SampleHook, Sampler, Target};
use crate::sys::clock::{self, MILLISECOND, SECOND};
use crate::sys::{Pid, Waker, allocator, arch, procfs};
use crate::tracker::{Options, Purpose, Tier, Tracker};

/// The kernel gives its first pid namespace this inode.
const INITIAL_PID_NAMESPACE: u64 = 0xefff_fffc;

pub enum Mode {
    List,
    Watch,
    Sample(Box<SamplingPlan>),
}

#[derive(Clone, Debug)]
pub struct SamplingPlan {
    pub sampler: sampler::Config,
    pub store: StoreConfig,
    /// Capture files as they are mapped, rather than when their process is first sampled.
    pub capture_early: bool,
    pub pace: Pace,
    /// The walkers to load before sampling begins. Others follow when a process needs them.
    pub first_walkers: Vec<WalkerId>,
    pub task_reading: TaskReading,
}

/// How to run the tracker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tracking {
    pub use_ebpf: bool,
    pub tier: Option<Tier>,
    pub max_threads: u32,
    pub ring_bytes: u32,
}

impl Recorder {
    /// Starts tracking. Sampling is made ready, and waits for [`Self::begin`].
    pub async fn start(selection: Selection, tracking: Tracking, mode: Mode) -> Result<Self> {
        let (purpose, plan) = match mode {
            Mode::List => (Purpose::Listing, None),
            Mode::Watch => (Purpose::Watching, None),
            Mode::Sample(plan) => (Purpose::Sampling, Some(*plan)),
        };
        let (waker, mut batch) = (Waker::default(), Batch::default());
        let is_of_command =
            matches!(selection, Selection::Command { .. } | Selection::Client { .. });
        let has_whole_containers = matches!(
            selection,
            Selection::Cgroups(_) | Selection::Containers(_) | Selection::Machine
        );
        let mut resolved = selection.resolve(plan.is_some())?;
        let files = plan.as_ref().map(|plan| plan.open_files(&waker)).transpose()?;
        let options = tracking.options(purpose, &resolved, plan.as_ref());
        let (mut tracker, failure) = tracking.start(&options, &mut batch)?;
        let client = resolved.fit_to(tracker.as_mut(), &mut batch)?;

        let Resolved { target, selector, filters_samples, .. } = resolved;
        let mut metadata = LiveMetadata::new()?;
        let (mut sampler, mut rule_store) = (None, None);
        if let (Some(plan), Some(files)) = (&plan, files) {
            let mut capture = plan.start_capture(files, &target, tracker.as_ref(), &waker)?;
            let hook = tracker.as_ref().map(|it| sample_hook(it, &options)).transpose()?;
            let unwinder = tracker.as_mut().filter(|_| options.unwinds);
            rule_store = unwinder.map(Tracker::take_rule_store).transpose()?;
            capture.descriptions.are_wanted = tracker.is_some() && options.reads_runtimes();
            if let Some((tracker, Some(programs))) =
                tracker.as_ref().map(|it| (it, it.probe_programs()))
            {
                capture.probes.start(programs, || tracker.probed_calls());
            }
            metadata.header = Header::of_run(&plan.run_info(tracker.is_some(), is_of_command));
            metadata.capture = Some(capture);
            sampler = Some(Sampler::open(plan.sampler.clone(), target, hook, &waker)?);
        }
        limits::warn(tracker.is_some(), failure.as_ref(), sampler.is_some());

        let config = plan.as_ref().map(|plan| &plan.sampler);
        let rules = SampleRules {
            keeps_idle: config.is_some_and(|config| config.samples_idle),
            may_come_twice: sampler.as_ref().is_some_and(Sampler::may_sample_twice),
            has_runtime_frames: tracker.is_some() && options.reads_runtimes(),
        };
        let source = KernelSource::new(tracker, sampler, selector, &waker)?;
        let pace = plan.as_ref().map_or(Pace::WATCHING, |plan| plan.pace);
        let mut recorder = Self::new(source, waker, metadata, rules, pace);
        recorder.stream.samples.stacks.rule_uploader = rule_store.map(RuleUploader::new);
        recorder.stream.lives = has_whole_containers.then(Lives::default);
        let events = config.map(sampler::Config::events).unwrap_or_default();
        let interval = events.first().map_or(0, Counter::interval);
        let of_waits = [Measure::WaitingTime, Measure::TaskWaitingTime, Measure::Wakers]
            .map(|measure| events.iter().position(|event| event.measure == measure));
        if let (Some(plan), [Some(threads), Some(tasks), Some(wakers)]) = (&plan, of_waits) {
            recorder.stream.waits = Some(Waits::new(threads, wakers));
            recorder.stream.inspections.push(Inspections::new(tasks, plan.task_reading, interval));
        }
        if let Some(heap) = events.iter().position(|event| event.measure == Measure::Heap) {
            recorder.stream.inspections.push(Inspections::new(heap, TaskReading::Heaps, interval));
        }
        (recorder.source.client, recorder.lookahead.filters_side_band) = (client, filters_samples);
        recorder.learn_what_exists(batch).await?;
        Ok(recorder)
    }

    pub fn begin(&mut self) -> Result<()> {
        if let (Some(sampler), Some(capture)) =
            (&mut self.source.sampler, &mut self.stream.metadata.capture)
        {
            capture.listings.begin();
            sampler.set_sampling(true);
            let events = &self.stream.metadata.header.events;
            if let Some(tracker) = &mut self.source.tracker
                && events.iter().any(|event| event.counter.measure == Measure::Memory)
            {
                self.stream.merge.push(clock::now(), MemoryFact::Began.into());
                tracker.set_sampling_memory(true)?;
            }
            if let (Some(tracker), Some(_)) = (&mut self.source.tracker, &self.stream.waits) {
                self.source.wait_listings.begin(tracker, sampler.awaits_exec())?;
            }
            self.stream.inspections.iter_mut().for_each(Inspections::begin);
        }
        Ok(())
    }

    /// Learns the files and the runtimes of all threads, by reading each one's stack. After this, a
    /// thread's stack can be read before a short wait is over.
    pub async fn warm_up(&mut self, sink: &mut dyn Sink) -> Result<()> {
        // A stack is read with the model's mappings, so the merge must have come to its wait.
        self.source.wait_listings.hurry(24 * MILLISECOND);
        let give_up_at = clock::now() + 3 * SECOND;
        loop {
            self.poll(sink)?;
            let is_busy = self.source.wait_listings.is_in_a_hurry()
                || self.stream.has_uncounted_waits()
                || self.stream.samples.has_delayed();
            let awaits_files = sink.awaited(&mut self.stream.metadata)? == Awaited::Files;
            if !(is_busy || awaits_files) || clock::now() > give_up_at {
                break;
            }
            self.wait(Duration::from_millis(2)).await;
        }
        self.source.tracker.iter_mut().for_each(Tracker::finish_loading_walkers);
        Ok(())
    }

    /// What keeps the selection from being sampled or named now, each with its fix.
    pub fn problems(&self) -> Vec<String> {
        let (Some(sampler), Some(capture)) = (&self.source.sampler, &self.stream.metadata.capture)
        else {
            return Vec::new();
        };
        let mut problems: Vec<_> = sampler.problems().collect();
        problems.extend(capture.files.store().check().err().map(|error| format!("{error:#}")));
        problems.extend(capture.fetcher_problem());
        problems.extend(self.source.selector.as_ref().and_then(Selector::problem));
        if !sampler.is_cpu_wide() && !self.has_threads() {
            problems.push("the selected processes have exited: select with --cgroup or --container, which follow a restart".into());
        }
        problems
    }

    /// What `--allocations` has cost and covered, as part of a sentence.
    pub fn describe_allocations(&self) -> Option<String> {
        let probes = &self.stream.metadata.capture.as_ref()?.probes;
        let cost = probes.describe(self.source.tracker.as_ref()?.probed_calls())?;
        Some(format!("{cost}, and {}", self.stream.memory.describe_cover()))
    }

    pub fn fetcher_pid(&self) -> Option<Pid> {
        self.stream.metadata.capture.as_ref()?.fetcher_pid()
    }

    /// `batch` has the threads that exist already. Their mappings are listed, and the walkers that those
    /// call for are loaded, so that their first samples have both.
    async fn learn_what_exists(&mut self, mut batch: Batch) -> Result<()> {
        if let Some(sharing) = &mut self.source.event_sharing {
            sharing.observe(&batch, clock::now());
        }
        self.lookahead.take(&mut batch, &mut self.stream);
        let give_up_at = clock::now() + 5 * SECOND;
        let is_busy = |capture: &Capture| capture.listings.is_busy() || capture.probes.is_busy();
        while self.stream.metadata.capture.as_ref().is_some_and(is_busy)
            && clock::now() < give_up_at
        {
            self.wait(Duration::from_millis(5)).await;
            self.read()?;
        }
        self.source.tracker.iter_mut().for_each(Tracker::finish_loading_walkers);
        allocator::release_free_memory();
        Ok(())
    }
}

impl Tracking {
    fn options(
        self,
        purpose: Purpose,
        resolved: &Resolved,
        plan: Option<&SamplingPlan>,
    ) -> Options {
        let config = plan.map(|plan| &plan.sampler);
        Options {
            scope: resolved.scope.clone(),
            tier: self.tier,
            purpose,
            max_threads: self.max_threads,
            ring_bytes: self.ring_bytes,
            filters_samples: resolved.filters_samples,
            samples_are_timed: config.is_some_and(sampler::Config::uses_hardware),
            announces_code: plan.is_some_and(|plan| plan.capture_early),
            unwinds: config.is_some_and(sampler::Config::unwinds_in_kernel),
            adds_leaf_function: config.is_some_and(sampler::Config::adds_leaf_function),
            wait_interval: config.and_then(sampler::Config::wait_interval),
            memory_interval: config.and_then(sampler::Config::memory_interval),
            reads_kills: config.is_some_and(sampler::Config::reads_kills),
            probes_allocators: config.is_some_and(|config| config.allocations),
            first_walkers: plan.map(|plan| plan.first_walkers.clone()).unwrap_or_default(),
        }
    }

    /// A recording can go on without the tracker. It is then told why there is none.
    fn start(
        self,
        options: &Options,
        batch: &mut Batch,
    ) -> Result<(Option<Tracker>, Option<Error>)> {
        if !self.use_ebpf {
            return Ok((None, None));
        }
        match Tracker::start(options, &mut |time, record| batch.tracked.push((time, record))) {
            Ok(tracker) => Ok((Some(tracker), None)),
            Err(error) if options.probes_allocators => {
                Err(error.context("--allocations needs eBPF"))
            }
            Err(error) if options.wait_interval.is_some() => {
                Err(error.context("--off-cpu needs eBPF"))
            }
            Err(error) if options.has_doorbells() => Err(error.context("--memory needs eBPF")),
            Err(error) if options.purpose != Purpose::Sampling || self.tier.is_some() => Err(error),
            Err(error) => Ok((None, Some(error))),
        }
    }
}

impl Resolved {
    /// Makes do with what can be selected with this tracker, or without one.
    fn fit_to(
        &mut self,
        tracker: Option<&mut Tracker>,
        batch: &mut Batch,
    ) -> Result<Option<ClientScope>> {
        match (self.client.take(), tracker) {
            (Some((pid, client)), Some(tracker)) => {
                let mut scope = ClientScope::new(pid, client);
                scope.sift(batch, tracker)?;
                return Ok(Some(scope));
            }
            (Some((pid, _)), None) => {
                (self.target, self.filters_samples) =
                    (Target::Command { pid, inherit: true }, false);
            }
            (None, tracker) => ensure!(
                !self.filters_samples || tracker.is_some(),
                "the perf_event controller is on a cgroup v1 hierarchy, so selecting by cgroup or container needs eBPF: run this with sudo and without --no-ebpf, or select with -p"
            ),
        }
        Ok(None)
    }
}

fn sample_hook(tracker: &Tracker, options: &Options) -> Result<SampleHook> {
    Ok(SampleHook {
        program: tracker.sample_program()?,
        outputs: options.reads_runtimes().then(|| tracker.stack_events()).transpose()?,
        for_waits: options.reads_kills.then(|| tracker.wait_arrays()).transpose()?,
    })
}

impl SamplingPlan {
    /// Also starts reading the kernel's symbols, which takes as long as loading the tracker.
    fn open_files(&self, waker: &Waker) -> Result<Files> {
        let mut files = Files::new(Store::open(&self.store)?, waker);
        if self.sampler.events().iter().any(|counter| counter.counts_kernel) {
            files.status(Files::KERNEL);
        }
        Ok(files)
    }

    fn start_capture(
        &self,
        files: Files,
        target: &Target,
        tracker: Option<&Tracker>,
        waker: &Waker,
    ) -> Result<Capture> {
        let has_tracker = tracker.is_some();
        let existing = if has_tracker { Vec::new() } else { target.existing_threads() };
        let listings = Listings::new(&existing, matches!(target, Target::Command { .. }));
        let fetcher =
            FetcherKeeper::start(&self.store, tracker.map(Tracker::thread_map_fd), waker)?;
        let access_rules =
            AccessRules { has_tracker, own_mount_ns: procfs::own_namespace("mnt")?.1 as u32 };
        // Without the tracker, a file can be had only while its process lives.
        let is_early = self.capture_early || !has_tracker;
        let mut capture = Capture::new(Box::new(fetcher), access_rules, is_early, files, listings);
        let clocks = self.sampler.events().into_iter().filter(|counter| counter.measures_cpu_use());
        capture.jits.sample_interval = clocks.map(|counter| counter.interval()).min().unwrap_or(0);
        Ok(capture)
    }

    fn run_info(&self, has_tracker: bool, is_of_command: bool) -> RunInfo {
        let system = rustix::system::uname();
        RunInfo {
            counters: self.sampler.events(),
            call_graph: self.sampler.call_graph,
            time: clock::now(),
            wall_offset: clock::wall_offset(),
            boot_id: procfs::boot_id(),
            hostname: system.nodename().to_bytes().into(),
            kernel_release: system.release().to_bytes().into(),
            arch: arch::NAME.into(),
            perfns_version: env!("CARGO_PKG_VERSION").into(),
            has_tracker,
            sees_every_task: procfs::own_namespace("pid")
                .is_ok_and(|(_, inode)| inode == INITIAL_PID_NAMESPACE),
            store: self.store.path.clone(),
            is_of_command,
        }
    }
}
