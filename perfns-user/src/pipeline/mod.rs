//! From the tracker's and the sampler's records to a stream of items in time order.
//!
//! `record`, `watch` and `agent` are this pipeline with different ends. Each record is seen twice:
//! on intake, to grab what may be about to vanish, and after the merge, to advance the model.

mod changes;
mod comparisons;
mod generated;
mod intake;
mod limits;
mod listings;
mod locate;
mod rounds;
mod sampling;
mod selection;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

pub use self::changes::{Change, ThreadState};
use self::intake::LiveThreads;
pub use self::locate::Located;
pub use self::sampling::{Sampling, SamplingPlan, Sources};
pub use self::selection::Selection;
use crate::containers::{self, Cgroups, Selector};
use crate::event::Event;
use crate::ids::{SECOND, Time};
use crate::merge::Merge;
use crate::model::Model;
use crate::recording::Losses;
use crate::sampler::Target;
use crate::tracker::{self, Purpose, Tier, Tracker};
use crate::wake::{Waker, Watch};
use crate::{allocator, clock};

/// What a file or cgroup goes unused for, at least, before it is forgotten.
const TIDY_EVERY: Time = 30 * SECOND;

pub enum Item {
    Sample(Located),
    /// A record of perf's other than a sample.
    Event(Event),
    /// Only without sampling.
    Change(Change),
    /// Only without sampling: changes have been lost here.
    Gap,
}

pub enum Mode {
    List,
    Watch,
    Sample(SamplingPlan),
}

/// How to run the tracker.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tracking {
    pub use_ebpf: bool,
    pub tier: Option<Tier>,
    pub max_threads: u32,
    pub ring_bytes: u32,
}

pub struct Pipeline {
    waker: Waker,
    tracker: Option<Tracker>,
    selector: Option<Selector>,
    _watches: Vec<Watch>,
    live: LiveThreads,
    merge: Merge<Event>,
    model: Model,
    pub cgroups: Cgroups,
    sampling: Option<Sampling>,
    /// The perf events see the whole machine, of which only the tracked threads are wanted.
    filters_side_band: bool,
    /// The selection is of tasks, which nothing can take the place of.
    selects_tasks: bool,
    has_stopped: bool,
    /// Items whose turn has come. A sample that waits for a file holds up those behind it.
    ready: VecDeque<(Time, Item)>,
    /// The time up to which the merge has let events through.
    passed: Time,
    read_at: Time,
    /// Reads since the fetcher was last asked for anything.
    fruitless_reads: u32,
    advanced_at: Time,
    maintained_at: Time,
    tidied_at: Time,
}

impl Pipeline {
    /// Starts tracking. Sampling is made ready, and waits for [`Self::begin`].
    pub async fn start(selection: Selection, tracking: Tracking, mode: Mode) -> Result<Self> {
        let (scope, mut target, selector) = selection.resolve()?;
        let Tracking { tier, max_threads, ring_bytes, .. } = tracking;
        let (purpose, plan) = match mode {
            Mode::List => (Purpose::Listing, None),
            Mode::Watch => (Purpose::Watching, None),
            Mode::Sample(plan) => (Purpose::Sampling, Some(plan)),
        };
        // perf cannot go by a v2 cgroup while its controller is on a v1 hierarchy.
        let filters_samples =
            plan.is_some() && matches!(target, Target::Cgroups(_)) && containers::perf_is_on_v1();
        if filters_samples {
            target = Target::Machine;
        }
        let selects_tasks = !target.is_cpu_wide();
        let samples_are_timed = plan.as_ref().is_some_and(|plan| plan.sampler.uses_hardware());
        let options = tracker::Options {
            scope,
            tier,
            purpose,
            max_threads,
            ring_bytes,
            filters_samples,
            samples_are_timed,
        };
        let (waker, mut records) = (Waker::default(), Vec::new());
        let files = plan.as_ref().map(|plan| plan.open_files(&waker)).transpose()?;
        let started = tracking
            .use_ebpf
            .then(|| Tracker::start(&options, &mut |time, record| records.push((time, record))));
        let (mut tracker, failure) = match started {
            Some(Err(error)) if plan.is_none() || tier.is_some() => return Err(error),
            Some(Err(error)) => (None, Some(error)),
            started => (started.transpose()?, None),
        };
        ensure!(
            !filters_samples || tracker.is_some(),
            "the perf_event controller is on a cgroup v1 hierarchy, so selecting by cgroup or container needs eBPF: run this with sudo and without --no-ebpf, or select with -p"
        );
        let sampling = plan
            .zip(files)
            .map(|(plan, files)| Sampling::start(plan, files, target, tracker.as_mut(), &waker))
            .transpose()?;
        limits::warn(tracker.is_some(), failure.as_ref(), sampling.is_some());

        let _watches = (tracker.iter().flat_map(Tracker::ring_fds))
            .map(|ring| waker.watch(&ring))
            .chain(selector.as_ref().map(|selector| waker.watch(selector)))
            .collect::<Result<_, _>>()?;
        let (live, merge, model, ready) = Default::default();
        let cgroups = Cgroups::new()?;
        let mut pipeline = Self {
            waker,
            tracker,
            selector,
            _watches,
            live,
            merge,
            model,
            cgroups,
            sampling,
            filters_side_band: filters_samples,
            selects_tasks,
            has_stopped: false,
            ready,
            passed: clock::now(),
            read_at: 0,
            fruitless_reads: 0,
            advanced_at: 0,
            maintained_at: clock::now(),
            tidied_at: clock::now(),
        };
        pipeline.take_in(records, Vec::new());
        pipeline.list_existing().await?;
        allocator::release_free_memory();
        Ok(pipeline)
    }

    pub fn begin(&mut self) {
        self.sampling.iter_mut().for_each(Sampling::begin);
    }

    /// A time that no item still to come is before.
    pub fn reached(&self) -> Time {
        self.ready.front().map_or(self.passed, |(time, _)| *time)
    }

    pub fn thread_map_entries(&self) -> usize {
        self.tracker.as_ref().map_or(0, Tracker::thread_count)
    }

    /// Stops sampling, and lets everything that was taken through.
    pub fn stop(&mut self) -> Result<()> {
        self.sampling.iter_mut().for_each(Sampling::stop);
        self.read(true, Time::MAX)?;
        if let Some(sampling) = &mut self.sampling {
            sampling.read_final_losses(&mut self.merge);
            self.cgroups.measure_all();
        }
        self.has_stopped = true;
        self.drain()
    }

    /// Takes in only what the fetcher sends, for after [`Self::stop`].
    pub fn drain(&mut self) -> Result<()> {
        self.cgroups.collect();
        self.take_replies()?;
        if self.has_stopped {
            self.let_through(Time::MAX);
        }
        let is_through = self.has_stopped && !self.has_records();
        if let Some(sampling) = self.sampling.as_mut().filter(|_| is_through) {
            sampling.jits.unfollow_all(&mut sampling.fetcher);
        }
        Ok(())
    }

    pub fn next(&mut self) -> Option<(Time, Item)> {
        if let (Some((_, Item::Sample(located))), Some(sampling)) =
            (self.ready.front_mut(), &mut self.sampling)
            && !sampling.finish_unwinding(located)
        {
            return None;
        }
        self.ready.pop_front()
    }

    /// Whether items are held up behind a sample that waits for a file.
    pub fn has_items(&self) -> bool {
        !self.ready.is_empty() || (self.has_stopped && self.has_records())
    }

    /// Whether records wait for the merge to reach their time.
    pub fn has_records(&self) -> bool {
        self.merge.waiting().len() > 0
    }

    /// Panics in a pipeline that was started without sampling.
    pub fn sources(&mut self) -> Sources<'_> {
        self.sampling
            .as_mut()
            .expect("only a pipeline that samples is recorded")
            .sources(&mut self.cgroups)
    }

    pub fn sampling(&self) -> Option<&Sampling> {
        self.sampling.as_ref()
    }

    pub fn tracker(&self) -> Option<&Tracker> {
        self.tracker.as_ref()
    }

    pub fn model(&self) -> &Model {
        &self.model
    }

    pub fn losses(&self) -> Losses {
        let tracker = self.tracker.as_ref().map(Tracker::losses).unwrap_or_default();
        let side_band = self.sampling.as_ref().map_or(0, Sampling::lost_side_band);
        Losses { side_band, tracker_ring: tracker.ring_full, tracker_map: tracker.map_full }
    }

    /// What keeps the selection from being sampled or named now, each with its fix.
    pub fn problems(&self) -> Vec<String> {
        let Some(sampling) = &self.sampling else { return Vec::new() };
        let mut problems: Vec<_> = sampling.sampler.problems().collect();
        problems.extend(sampling.store().check().err().map(|error| format!("{error:#}")));
        problems.extend(self.selector.as_ref().and_then(Selector::problem));
        let lives = |thread: &crate::model::Thread| thread.exited_at.is_none();
        let has_threads = self.live.nsinfos().next().is_some() || self.model.threads().any(lives);
        if self.selects_tasks && !has_threads && !self.has_records() {
            problems.push("the selected processes have exited: select with --cgroup or --container, which follow a restart".into());
        }
        problems
    }

    pub fn selector(&self) -> Option<&Selector> {
        self.selector.as_ref()
    }

    /// Looks for threads that were changed by tasks which are not tracked.
    pub fn refresh(&mut self) -> Result<()> {
        let mut records = Vec::new();
        self.tracker.iter_mut().try_for_each(|tracker| {
            tracker.refresh(&mut |time, record| records.push((time, record)))
        })?;
        self.take_in(records, Vec::new());
        Ok(())
    }

    /// Tidies if it is time to. Every recording must have all the symbols that it asked for.
    pub fn tidy_now_and_then(&mut self) {
        if !self.has_items() && clock::now() >= self.tidied_at + TIDY_EVERY {
            self.tidied_at = clock::now();
            self.tidy();
        }
    }

    /// Forgets the files and cgroups that nothing has used since the last call.
    fn tidy(&mut self) {
        let nsinfos = self
            .model
            .threads()
            .filter_map(|thread| thread.nsinfo.as_ref())
            .chain(self.live.nsinfos());
        let in_use: FxHashSet<_> =
            nsinfos.flat_map(|nsinfo: &Arc<_>| [nsinfo.cgroup, nsinfo.legacy_cgroup]).collect();
        let (cgroups, files) = (
            self.cgroups.tidy(&in_use),
            self.sampling.as_mut().map(|sampling| sampling.tidy(&self.model)),
        );
        if let Some(tracker) = &mut self.tracker {
            cgroups.into_iter().for_each(|id| tracker.forget_cgroup(id));
            files.into_iter().flatten().for_each(|version| tracker.forget_file(version));
        }
        allocator::release_free_memory();
    }

    /// Lists the mappings of the processes that exist already, so that their first samples have them.
    async fn list_existing(&mut self) -> Result<()> {
        let give_up_at = clock::now() + 5 * SECOND;
        while self.sampling.as_ref().is_some_and(|sampling| sampling.listings.is_busy())
            && clock::now() < give_up_at
        {
            self.wait(Duration::from_millis(5)).await;
            self.poll()?;
        }
        Ok(())
    }
}
