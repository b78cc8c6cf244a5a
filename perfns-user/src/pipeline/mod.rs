//! From the tracker's and the sampler's records to a stream of items in time order.
//!
//! `record`, `watch` and `agent` are this pipeline with different ends. Each record is seen twice:
//! on intake, to grab what may be about to vanish, and after the merge, to advance the model.

mod changes;
mod intake;
mod locate;
mod sampling;
mod selection;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use rustc_hash::FxHashSet;

pub use self::changes::{Change, ThreadState};
use self::intake::LiveThreads;
pub use self::locate::Located;
pub use self::sampling::{Sampling, SamplingPlan, Sources};
pub use self::selection::Selection;
use crate::containers::{self, Cgroups, Selector};
use crate::event::{Event, Fact, Stream};
use crate::ids::{MILLISECOND, SECOND, Time};
use crate::merge::{Merge, Ranked};
use crate::model::Model;
use crate::recording::Losses;
use crate::tracker::{self, Purpose, Record, Tier, Tracker};
use crate::wake::{Waker, Watch};
use crate::{allocator, clock};

/// A record is stamped a moment before it can be read, so the merge stays this far behind.
const SLACK: Time = 10 * MILLISECOND;
const ADVANCE_EVERY: Time = 10 * MILLISECOND;
/// In a storm of execs of known programs, waking us for each mapping costs the workload more than
/// all else. After this many reads that asked for nothing new, reads are spaced by the pause.
const STORM_READS: u32 = 256;
const STORM_PAUSE: Time = MILLISECOND;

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
    /// Items whose turn has come. A sample that waits for a file holds up those behind it.
    ready: VecDeque<(Time, Item)>,
    /// The time up to which the merge has let events through.
    passed: Time,
    read_at: Time,
    /// Reads since the fetcher was last asked for anything.
    fruitless_reads: u32,
    advanced_at: Time,
    maintained_at: Time,
}

impl Ranked for Event {
    fn rank(&self) -> u8 {
        match self {
            // A gap opens at the time of the last record that got through.
            Self::Gap(..) => 3,
            Self::Sample(_) => 2,
            Self::Sighting { .. } | Self::Fact(Fact::Jit { .. }) => 1,
            _ => 0,
        }
    }
}

impl Pipeline {
    /// Starts tracking. Sampling is made ready, and waits for [`Self::begin`].
    pub async fn start(selection: Selection, tracking: Tracking, mode: Mode) -> Result<Self> {
        let (scope, target, selector) = selection.resolve()?;
        let Tracking { tier, max_threads, ring_bytes, .. } = tracking;
        let (purpose, plan) = match mode {
            Mode::List => (Purpose::Listing, None),
            Mode::Watch => (Purpose::Watching, None),
            Mode::Sample(plan) => (Purpose::Sampling, Some(plan)),
        };
        let options = tracker::Options { scope, tier, purpose, max_threads, ring_bytes };
        let (waker, mut records) = (Waker::default(), Vec::new());
        let started = tracking
            .use_ebpf
            .then(|| Tracker::start(&options, &mut |time, record| records.push((time, record))));
        let (mut tracker, failure) = match started {
            Some(Err(error)) if plan.is_none() || tier.is_some() => return Err(error),
            Some(Err(error)) => (None, Some(error)),
            started => (started.transpose()?, None),
        };
        let sampling =
            plan.map(|plan| Sampling::start(plan, target, tracker.as_mut(), &waker)).transpose()?;
        sampling::warn_of_limits(tracker.is_some(), failure.as_ref(), sampling.is_some());

        let polled = tracker.as_ref().map(|tracker| waker.watch(&tracker.ring_fd()));
        let _watches = polled
            .into_iter()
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
            ready,
            passed: clock::now(),
            read_at: 0,
            fruitless_reads: 0,
            advanced_at: 0,
            maintained_at: clock::now(),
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

    /// Waits until there is something to do, for at most `limit`.
    pub async fn wait(&self, limit: Duration) {
        if self.fruitless_reads > STORM_READS {
            // A thread that waits in the event loop would be woken all the same.
            std::thread::sleep(Duration::from_nanos(
                (self.read_at + STORM_PAUSE).saturating_sub(clock::now()),
            ));
        }
        let _ = tokio::time::timeout(limit, self.waker.woken()).await;
    }

    /// Reads all that has arrived.
    pub fn poll(&mut self) -> Result<()> {
        let now = clock::now();
        self.read(now >= self.advanced_at + ADVANCE_EVERY, now.saturating_sub(SLACK))
    }

    /// Stops sampling, and lets everything that was taken through.
    pub fn stop(&mut self) -> Result<()> {
        self.sampling.iter_mut().for_each(Sampling::stop);
        self.read(true, Time::MAX)?;
        if let Some(sampling) = &mut self.sampling {
            sampling.read_final_losses(&mut self.ready);
            self.cgroups.measure_all();
        }
        Ok(())
    }

    /// Takes in only what the fetcher sends, for after [`Self::stop`].
    pub fn drain(&mut self) -> Result<()> {
        self.cgroups.collect();
        self.take_replies()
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
        !self.ready.is_empty()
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

    /// Looks for threads that were changed by tasks which are not tracked.
    pub fn refresh(&mut self) -> Result<()> {
        let mut records = Vec::new();
        self.tracker.iter_mut().try_for_each(|tracker| {
            tracker.refresh(&mut |time, record| records.push((time, record)))
        })?;
        self.take_in(records, Vec::new());
        Ok(())
    }

    /// Forgets the files and cgroups that nothing has used since the last call.
    pub fn tidy(&mut self) {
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
        while self.sampling.as_ref().is_some_and(Sampling::is_listing) && clock::now() < give_up_at
        {
            self.wait(Duration::from_millis(5)).await;
            self.poll()?;
        }
        Ok(())
    }

    fn read(&mut self, advance: bool, limit: Time) -> Result<()> {
        let (mut records, mut side_band) = (Vec::new(), Vec::new());
        let mut keep = |time, record: Record| records.push((time, record));
        let now = clock::now();
        let maintain = now > self.maintained_at + SECOND / 4;
        for change in self.selector.iter_mut().flat_map(Selector::poll) {
            self.sampling.iter_mut().try_for_each(|sampling| sampling.follow_selection(&change))?;
            match (&mut self.tracker, change) {
                (Some(tracker), containers::Change::Started(id, _)) => {
                    tracker.select_cgroups(&[id], &mut keep)?
                }
                (Some(tracker), containers::Change::Removed(id)) => tracker.deselect_cgroup(id),
                (None, _) => {}
            }
        }
        if let Some(sampling) = &mut self.sampling {
            sampling.read(maintain, &mut |time, event| match event {
                Event::Sample(_) => self.merge.push(time, event),
                _ => side_band.push((time, event)),
            });
        }
        if let Some(tracker) = &mut self.tracker {
            tracker.read(&mut keep);
            // A loss must be known before the merge passes its time.
            if advance {
                tracker.repair(&mut keep)?;
            }
        }
        self.take_in(records, side_band);
        let is_fruitless =
            self.sampling.as_mut().is_some_and(|sampling| !sampling.fetcher.take_was_asked());
        (self.read_at, self.fruitless_reads) =
            (now, if is_fruitless { self.fruitless_reads.saturating_add(1) } else { 0 });
        self.drain()?;
        if maintain {
            self.maintained_at = now;
        }
        if advance {
            (self.advanced_at, self.passed) = (now, self.passed.max(limit.min(now)));
            while let Some((time, event)) = self.merge.pop(limit) {
                self.advance(time, event);
            }
        }
        Ok(())
    }

    fn advance(&mut self, time: Time, event: Event) {
        let Some(sampling) = &mut self.sampling else {
            match &event {
                Event::Fact(Fact::Thread(change)) => {
                    let changes = changes::apply(&mut self.model, time, change);
                    return self
                        .ready
                        .extend(changes.into_iter().map(|change| (time, Item::Change(change))));
                }
                Event::Gap(Stream::Tracker, true) => self.ready.push_back((time, Item::Gap)),
                _ => {}
            }
            return self.model.apply(time, &event);
        };
        self.model.apply(time, &event);
        let item = match event {
            Event::Sample(sample) => {
                let Some(located) = sampling.locate(&mut self.model, &self.merge, time, sample)
                else {
                    return;
                };
                located.nsinfo.iter().for_each(|nsinfo| self.cgroups.sampled(nsinfo));
                Item::Sample(located)
            }
            Event::LostSamples(_) => Item::Event(event),
            Event::Fork { child: ids, .. }
            | Event::Comm { ids, .. }
            | Event::Exit(ids)
            | Event::Map { ids, .. }
                if ids.is_thread() =>
            {
                Item::Event(event)
            }
            _ => return,
        };
        self.ready.push_back((time, item));
    }
}
