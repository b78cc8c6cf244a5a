//! The one live loop, which `record`, `watch`, `agent` and the library run with different sinks.
//!
//! Each record is seen twice: in the lookahead, to grab what may be about to vanish, and after the
//! merge, to advance the model.

mod changes;
mod client_scope;
mod event_sharing;
mod kernel_source;
mod limits;
mod live_files;
mod lives;
mod lookahead;
mod memory;
mod metadata;
mod rule_uploader;
mod runtime_frames;
mod samples;
mod selection;
mod source;
mod stack_maker;
mod start;
mod stream;
mod waits;

use std::time::{Duration, Instant};

use anyhow::Result;

use self::kernel_source::KernelSource;
use self::lookahead::Lookahead;
pub use self::metadata::LiveMetadata;
use self::rule_uploader::RuleUploader;
pub use self::samples::{SampleRules, Samples};
pub use self::selection::Selection;
pub use self::source::{Batch, Source};
pub use self::start::{Mode, SamplingPlan, Tracking};
use self::stream::Stream;
pub use self::waits::TaskReading;
use self::waits::Waits;
use crate::model::{Event, Losses, Model, ThreadKey};
use crate::profile::{Awaited, Item, Metadata, Sink};
use crate::sys::clock::Time;
use crate::sys::{Pid, Text, Waker, allocator, clock};
use crate::tracker::TrackerRecord;

/// How long a flush waits for symbols, so that a crash leaves no samples without their names.
const SYMBOL_WAIT: Duration = Duration::from_millis(600);
/// The least time between flushes that a sink asks for, and between looks at an overdue one.
const SHORT_PAUSE: Duration = Duration::from_millis(50);
/// How long the end waits for generated code and containers' names. Files time out by themselves.
const SETTLE_LIMIT: Duration = Duration::from_secs(2);
/// How long it waits for the stacks of the threads that are still waiting.
const WAIT_SETTLE_LIMIT: Duration = Duration::from_secs(4);
/// A pause between reads that is a little more than the merge stays behind.
const CLOSE_BEHIND: Duration = Duration::from_millis(12);
/// What a file or cgroup goes unused for, at least, before it is forgotten.
const TIDY_EVERY: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// The longest that a record waits in a ring that wakes nobody.
    pub read_every: Duration,
    /// The same, while the merge holds events.
    pub read_while_busy: Duration,
    /// What a killed recorder loses, unless a flush waits for symbols. Zero flushes after each read.
    pub flush_every: Duration,
    /// How often containers' throttling is read. With `Duration::MAX`, their memory is not read either.
    pub measure_every: Duration,
}

impl Pace {
    const WATCHING: Self = Self {
        read_every: Duration::from_millis(250),
        read_while_busy: CLOSE_BEHIND,
        flush_every: Duration::ZERO,
        measure_every: Duration::MAX,
    };
}

pub struct Recorder<S = KernelSource> {
    pub source: S,
    waker: Waker,
    pace: Pace,
    batch: Batch,
    lookahead: Lookahead,
    stream: Stream,
    /// The time up to which the source has given all that there is.
    read_until: Time,
    has_begun: bool,
    flushed_at: Instant,
    measured_at: Instant,
    tidied_at: Instant,
}

impl<S: Source> Recorder<S> {
    pub fn new(
        source: S,
        waker: Waker,
        metadata: LiveMetadata,
        rules: SampleRules,
        pace: Pace,
    ) -> Self {
        let (batch, lookahead, merge, model) = Default::default();
        let now = Instant::now();
        Self {
            source,
            waker,
            pace,
            batch,
            lookahead,
            stream: Stream {
                merge,
                model,
                samples: Samples::new(rules),
                waits: None,
                inspections: Vec::new(),
                memory: memory::Memory::default(),
                lives: None,
                metadata,
            },
            read_until: 0,
            has_begun: false,
            flushed_at: now,
            measured_at: now,
            tidied_at: now,
        }
    }

    /// Feeds the sink up to its next flush. Dropping the future loses nothing.
    pub async fn run_to_flush(&mut self, sink: &mut dyn Sink) -> Result<()> {
        loop {
            let regular = self.flushed_at + self.pace.flush_every;
            let flush_at = sink
                .flush_at()
                .map_or(regular, |wish| wish.max(self.flushed_at + SHORT_PAUSE).min(regular));
            let until_flush = match self.pace.flush_every.is_zero() {
                true => Duration::MAX,
                false => flush_at.checked_duration_since(Instant::now()).unwrap_or(SHORT_PAUSE),
            };
            let look_at = self.stream.inspections.iter().filter_map(|it| it.next_look_at()).min();
            let until_look = look_at.map_or(Time::MAX, |time| time.saturating_sub(clock::now()));
            let limit = until_flush.min(Duration::from_nanos(until_look));
            self.wait(self.time_to_next_read().min(limit)).await;
            self.poll(sink)?;
            if let Some(late_by) = Instant::now().checked_duration_since(flush_at) {
                let awaited = sink.awaited(&mut self.stream.metadata)?;
                if awaited < Awaited::Files || late_by >= SYMBOL_WAIT {
                    return self.flush(sink);
                }
            }
        }
    }

    /// Reads all that has arrived, and passes on whatever's turn has come.
    pub fn poll(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.read()?;
        self.pass_on(sink)
    }

    /// Keeps the rings from filling up, for a recorder that has no sink yet.
    pub async fn read_ahead(&mut self) -> anyhow::Error {
        loop {
            self.wait(self.time_to_next_read()).await;
            if let Err(error) = self.read() {
                return error;
            }
        }
    }

    /// Stops sampling. [`Self::finish`] passes on what was taken.
    pub fn stop(&mut self) -> Result<()> {
        self.source.read_last(&mut self.batch)?;
        self.stream.waits.iter_mut().for_each(Waits::stop);
        self.stream.inspections.iter_mut().for_each(waits::Inspections::stop);
        self.take_batch(Time::MAX)?;
        self.stream.metadata.cgroups.measure_all();
        Ok(())
    }

    /// Waits for what the last samples need, but not beyond `give_up`, and finishes the sink.
    pub async fn finish(
        &mut self,
        sink: &mut dyn Sink,
        give_up: impl Future<Output = ()>,
    ) -> Result<()> {
        let settled = tokio::select! {
            biased;
            settled = self.settle(sink) => settled,
            () = give_up => Ok(()),
        };
        // What has been taken is worth keeping even if the fetcher has died.
        self.stream.give_up_on_waits(sink)?;
        self.stream.samples.retry(false, &mut self.stream.metadata, sink)?;
        self.stream.metadata.losses = self.losses();
        settled.and(sink.finish(&mut self.stream.metadata))
    }

    pub fn model(&self) -> &Model {
        &self.stream.model
    }

    pub fn metadata(&mut self) -> &mut dyn Metadata {
        &mut self.stream.metadata
    }

    /// For reading alone.
    pub fn known(&self) -> &dyn Metadata {
        &self.stream.metadata
    }

    pub fn losses(&self) -> Losses {
        Losses { samples_in_gaps: self.stream.samples.in_gaps, ..self.source.losses() }
    }

    /// How many samples have come with a copy of their stack.
    pub fn stack_copies(&self) -> u64 {
        self.stream.samples.copies
    }

    /// Which runtimes' frames are missing, and why, in a phrase each.
    pub fn missing_runtime_frames(&self) -> Vec<String> {
        let files = self.stream.metadata.capture.iter().map(|capture| &capture.files);
        files.flat_map(|files| self.stream.samples.missing_runtime_frames(files)).collect()
    }

    /// After the stop, for how long at least each thread that is asleep has been so.
    pub fn wait_ages(&self) -> impl Iterator<Item = (Pid, Time)> {
        self.stream.waits.iter().flat_map(Waits::ages)
    }

    /// The client of a container engine that a selected thread has run.
    pub fn engine_client(&self) -> Option<&Text> {
        self.lookahead.engine_client.as_ref()
    }

    /// Whether a selected thread may still live.
    pub fn has_threads(&self) -> bool {
        self.lookahead.nsinfos().next().is_some()
            || self.stream.has_events()
            || self.model().threads().any(|thread| thread.exited_at.is_none())
    }

    async fn settle(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let began = Instant::now();
        loop {
            // A thread that wakes before its stack has been read sends that itself.
            if self.stream.has_uncounted_waits() {
                self.read()?;
            }
            self.stream.collect()?;
            self.pass_on(sink)?;
            if began.elapsed() > WAIT_SETTLE_LIMIT {
                self.stream.give_up_on_waits(sink)?;
            }
            if !self.stream.has_events()
                && let Some(capture) = &mut self.stream.metadata.capture
            {
                capture.stop_following();
            }
            let awaited = sink.awaited(&mut self.stream.metadata)?;
            let has_samples_in = awaited < Awaited::Files
                && !self.stream.samples.has_delayed()
                && (!self.stream.has_uncounted_waits() || began.elapsed() > WAIT_SETTLE_LIMIT)
                && !self.stream.has_events();
            let has_the_rest =
                awaited == Awaited::Nothing && self.stream.metadata.cgroups.is_settled();
            if has_samples_in && (has_the_rest || began.elapsed() > SETTLE_LIMIT) {
                return Ok(());
            }
            // A large file can take a while, and a recorder may be killed meanwhile.
            if self.flushed_at.elapsed() > self.pace.flush_every + SYMBOL_WAIT {
                self.flush(sink)?;
            }
            self.wait(Duration::from_millis(2)).await;
        }
    }

    pub(crate) fn time_to_next_read(&self) -> Duration {
        let capture = self.stream.metadata.capture.as_ref();
        if self.source.expects_more() {
            Duration::from_micros(1)
        } else if capture.is_some_and(|it| it.comparisons.are_expected_after(self.read_until)) {
            CLOSE_BEHIND.min(self.pace.read_while_busy)
        } else if capture.is_some_and(|it| it.lookups.is_in_a_hurry()) {
            SHORT_PAUSE.min(self.pace.read_while_busy)
        } else if self.stream.has_events() {
            self.pace.read_while_busy
        } else {
            self.pace.read_every
        }
    }

    async fn wait(&mut self, limit: Duration) {
        let _ = tokio::time::timeout(limit, self.waker.woken()).await;
    }

    fn read(&mut self) -> Result<()> {
        let until = self.source.read(&mut self.batch)?;
        self.take_batch(until)
    }

    fn take_batch(&mut self, until: Time) -> Result<()> {
        // Sinks are told of a gap with the totals that it has added to.
        if self
            .batch
            .tracked
            .iter()
            .any(|(_, record)| matches!(record, TrackerRecord::Event(Event::Gap(..))))
        {
            self.stream.metadata.losses = self.losses();
        }
        if let Some(waits) = &mut self.stream.waits {
            waits.take(self.batch.waits.take());
        }
        self.lookahead.take(&mut self.batch, &mut self.stream);
        if let Some((time, ids)) = self.batch.followed.take() {
            self.stream.memory.keep_only(time, &ids, &mut self.stream.merge);
        }
        if until > self.read_until {
            self.read_until = until;
            self.stream.check_kernel_modules();
            if let Some(capture) = &mut self.stream.metadata.capture {
                capture.pace_generated_code();
            }
        }
        self.stream.collect()?;
        if let Some(capture) = &mut self.stream.metadata.capture {
            self.source.update_walkers(capture.descriptions.take_updates());
        }
        Ok(())
    }

    fn pass_on(&mut self, sink: &mut dyn Sink) -> Result<()> {
        if !std::mem::replace(&mut self.has_begun, true) {
            sink.accept(Item::Begin, &mut self.stream.metadata)?;
        }
        if self.stream.samples.stacks.rule_uploader.as_mut().is_some_and(RuleUploader::maintain) {
            self.source.report_mappings_again();
        }
        if self.stream.samples.stacks.runtime_code.take_needs_new_keys() {
            self.source.change_code_keys();
        }
        self.stream.advance_to(self.read_until, sink)?;
        self.stream.count_long_waits(sink)
    }

    /// The sink has just been asked what it awaits, so no file that it needs is tidied away.
    fn flush(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.stream.metadata.losses = self.losses();
        let metadata = &mut self.stream.metadata;
        sink.flush(metadata)?;
        self.flushed_at = Instant::now();
        if self.measured_at.elapsed() >= self.pace.measure_every {
            self.measured_at = self.flushed_at;
            metadata.cgroups.measure_all();
        }
        if self.pace.measure_every != Duration::MAX {
            let nsinfos = self.stream.model.threads().filter_map(|thread| thread.nsinfo());
            metadata.cgroups.measure_memory(nsinfos);
        }
        if self.tidied_at.elapsed() >= TIDY_EVERY {
            self.tidied_at = self.flushed_at;
            self.tidy();
        }
        Ok(())
    }

    /// Forgets the files and cgroups that nothing has used since the last call.
    fn tidy(&mut self) {
        let Stream { model, samples, metadata, .. } = &mut self.stream;
        let nsinfos = model
            .threads()
            .filter_map(|thread| thread.nsinfo.as_ref())
            .chain(self.lookahead.nsinfos());
        let cgroups = metadata
            .cgroups
            .tidy(&nsinfos.flat_map(|nsinfo| [nsinfo.cgroup, nsinfo.legacy_cgroup]).collect());
        let files =
            metadata.capture.as_mut().map(|capture| capture.tidy(model)).unwrap_or_default();
        metadata.thread_names.tidy(|key| {
            let identity = model.thread(key.tid).and_then(|thread| thread.identity);
            identity.is_some_and(|identity| ThreadKey::new(key.tid, identity) == key)
        });
        self.source.forget(&cgroups, &files);
        samples.tidy();
        allocator::release_free_memory();
    }
}
