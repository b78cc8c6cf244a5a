//! Writes the pipeline's items to segments, rotates them, and keeps the folder within its limits.

use std::fs::File;
use std::io;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};

use super::{Folder, Limits, Metrics};
use crate::clock;
use crate::pipeline::{Item, Pipeline};
use crate::recording::{Scribe, Verbosity};
use crate::segments::Segment;

const COMPRESSION_LEVEL: i32 = 3;
/// A segment that has had its last sample stays open this long at most for the files it needs.
const CLOSING_LIMIT: Duration = Duration::from_secs(5);
/// Rotating early keeps one segment from being most of the folder, which is pruned in whole ones.
const MIN_SEGMENTS: u64 = 16;
/// How often containers' throttling is read.
const MEASURE_EVERY: Duration = Duration::from_secs(4);

struct Open {
    segment: Segment,
    scribe: Scribe,
    opened_at: Instant,
    /// The samples that are known to be in the file.
    flushed_samples: u64,
    /// The wall time of its last item.
    end: i64,
    wall_offset: i64,
}

pub struct Archive {
    pub limits: Limits,
    folder: Folder,
    metrics: Metrics,
    /// `None` while the disk is full.
    current: Option<Open>,
    closing: Vec<(Open, Instant)>,
    /// Why samples are being dropped.
    failure: Option<String>,

    measured_at: Instant,
    syncs: SyncSender<File>,
}

impl Archive {
    pub fn new(folder: Folder, limits: Limits, metrics: Metrics) -> Self {
        // A sync can take seconds, and the rings cannot wait for it.
        let (syncs, queue) = mpsc::sync_channel::<File>(8);
        std::thread::spawn(move || queue.into_iter().for_each(|file| drop(file.sync_data())));
        Self {
            limits,
            folder,
            metrics,
            current: None,
            closing: Vec::new(),
            failure: None,

            measured_at: Instant::now(),
            syncs,
        }
    }

    /// Each item goes to exactly one segment: the current one.
    pub fn take_from(&mut self, pipeline: &mut Pipeline) {
        while let Some((time, item)) = pipeline.next() {
            self.metrics.count(&item);
            match &mut self.current {
                Some(open) => {
                    open.end = open.end.max(open.wall_offset.wrapping_add_unsigned(time));
                    open.scribe.write(time, item, &pipeline.cgroups);
                }
                None => self.metrics.dropped(matches!(item, Item::Sample(_)).into()),
            }
        }
    }

    pub fn may_flush(&mut self, pipeline: &mut Pipeline, late_by: Duration) -> bool {
        self.current
            .as_mut()
            .is_none_or(|open| open.scribe.may_flush(&mut pipeline.sources(), late_by))
    }

    pub fn rotates_at(&self) -> Option<Instant> {
        self.current.as_ref()?.opened_at.checked_add(self.limits.rotate)
    }

    pub fn tick(&mut self, pipeline: &mut Pipeline) {
        let limits = self.limits;
        if let Err(error) = self.refresh_folder() {
            // The folder may be another agent's by now, so nothing in it is touched.
            for open in
                self.current.take().into_iter().chain(self.closing.drain(..).map(|(open, _)| open))
            {
                self.metrics.dropped(open.scribe.samples() - open.flushed_samples);
            }
            self.fail(format!("{error:#}"));
            self.metrics.stored(0, 0, 0, false);
            pipeline.cgroups.take_readings();
            return pipeline.tidy_now_and_then();
        }
        let is_due = |open: &mut Open| {
            open.opened_at.elapsed() >= limits.rotate
                || open.scribe.writer().size() > limits.max_bytes / MIN_SEGMENTS
        };
        self.closing.extend(self.current.take_if(is_due).map(|open| (open, Instant::now())));
        if self.current.is_none() {
            self.current = self.open(pipeline).inspect_err(|error| self.failed(error)).ok();
        }
        if let Some(mut open) = self.current.take() {
            open.scribe.usage(&pipeline.cgroups.take_readings());
            self.current = self.flush(open, pipeline).map(|(open, _)| open);
        }
        pipeline.cgroups.take_readings();
        if self.close(pipeline, false) {
            pipeline.tidy_now_and_then();
        }
        if self.measured_at.elapsed() >= MEASURE_EVERY {
            self.measured_at = Instant::now();
            pipeline.cgroups.measure_all();
        }
        self.prune(pipeline);
    }

    /// Finishes every segment, and returns true, unless one still waits for a file.
    pub fn try_finish(&mut self, pipeline: &mut Pipeline, is_late: bool) -> bool {
        let awaits_code =
            |open: &Open| !open.scribe.has_all_generated_code(pipeline.sources().jits);
        let is_waiting = self.current.as_ref().is_some_and(awaits_code)
            || pipeline.has_items()
            || !pipeline.cgroups.is_settled();
        if is_waiting && !is_late {
            return false;
        }
        if self.refresh_folder().is_err() {
            return true;
        }
        self.current
            .iter_mut()
            .for_each(|open| open.scribe.usage(&pipeline.cgroups.take_readings()));
        self.closing.extend(self.current.take().map(|open| (open, Instant::now())));
        self.close(pipeline, is_late);
        self.prune(pipeline);
        self.closing.is_empty()
    }

    pub fn problem(&self) -> Option<String> {
        self.failure.clone()
    }

    fn refresh_folder(&mut self) -> anyhow::Result<()> {
        let open = self.current.iter().chain(self.closing.iter().map(|(open, _)| open));
        self.folder.refresh(&open.map(|open| open.segment).collect::<Vec<_>>())
    }

    /// Puts an open segment back, if it has been removed or replaced.
    fn keep_in_folder(&self, open: &mut Open) -> io::Result<()> {
        let writer = open.scribe.writer();
        if writer.file().metadata()?.len() < writer.size() {
            return Err(io::Error::other("another program has cut the open segment short"));
        }
        if !self.folder.holds(open.segment, writer.file()) {
            open.scribe.move_to(self.folder.create()?)?;
            self.folder.publish(open.segment)?;
        }
        Ok(())
    }

    fn open(&mut self, pipeline: &Pipeline) -> io::Result<Open> {
        let mut start = pipeline.sampling().ok_or(io::ErrorKind::Unsupported)?.start_note();
        // Its first samples are ones that have been taken already.
        start.time = pipeline.reached();
        let (wall_offset, began) =
            (start.wall_offset, start.wall_offset.wrapping_add_unsigned(start.time));
        let segment =
            self.folder.unused_segment(began, self.closing.iter().map(|(open, _)| open.segment));
        let mut scribe = Scribe::new(
            self.folder.create()?,
            start,
            Some(COMPRESSION_LEVEL),
            Verbosity::SampledTasks,
        )?;
        scribe.count_losses_from(pipeline.losses());
        self.folder.publish(segment)?;
        let _ = self.syncs.try_send(self.folder.handle()?);
        Ok(Open {
            segment,
            scribe,
            opened_at: Instant::now(),
            flushed_samples: 0,
            end: began,
            wall_offset,
        })
    }

    /// Gives the segment back, with whether it has all its symbols, unless writing it failed.
    fn flush(&mut self, mut open: Open, pipeline: &mut Pipeline) -> Option<(Open, bool)> {
        let (losses, size) = (pipeline.losses(), open.scribe.writer().size());
        match self
            .keep_in_folder(&mut open)
            .and_then(|()| open.scribe.flush(pipeline.sources(), losses))
        {
            Ok(is_complete) => {
                open.flushed_samples = open.scribe.samples();
                if open.scribe.writer().size() != size {
                    self.sync(&open);
                }
                let works = open.scribe.writer().size() != size
                    || (self.failure.is_some() && self.folder.has_room());
                if works && self.failure.take().is_some() {
                    tracing::info!("writing again");
                }
                Some((open, is_complete))
            }
            Err(error) => {
                self.abandon(open, &error);
                None
            }
        }
    }

    /// Returns whether no segment waits for a file.
    fn close(&mut self, pipeline: &mut Pipeline, is_late: bool) -> bool {
        let mut files_are_in = true;
        for (mut open, since) in std::mem::take(&mut self.closing) {
            // What is lost from here on is counted in the next segment.
            open.scribe.stop_counting_losses();
            let Some((mut open, is_complete)) = self.flush(open, pipeline) else { continue };
            let awaits_code =
                open.scribe.awaits_generated_code(pipeline.sources().jits, since.elapsed());
            if (!is_complete || awaits_code) && !is_late && since.elapsed() < CLOSING_LIMIT {
                files_are_in &= is_complete;
                self.closing.push((open, since));
                continue;
            }
            match open.scribe.finish(pipeline.sources().jits) {
                Ok(()) => {
                    self.sync(&open);
                    self.metrics.named(open.scribe.tally());
                    self.folder.finish(open.segment, open.end);
                }
                Err(error) => self.abandon(open, &error),
            }
        }
        files_are_in
    }

    /// Keeps what was flushed. The next tick tries a new segment.
    fn abandon(&mut self, open: Open, error: &io::Error) {
        self.failed(error);
        self.metrics.dropped(open.scribe.samples() - open.flushed_samples);
        if open.flushed_samples == 0 {
            self.folder.discard(open.segment)
        } else {
            self.folder.recover(open.segment)
        }
    }

    fn failed(&mut self, error: &io::Error) {
        self.fail(format!("{error}: free space, or lower max-size"));
    }

    fn fail(&mut self, error: String) {
        if self.failure.is_none() {
            tracing::error!(%error, "cannot write, so samples are dropped until that works again");
        }
        self.failure =
            Some(format!("dropping samples, because the folder cannot be written: {error}"));
    }

    fn sync(&self, open: &Open) {
        if let Ok(file) = open.scribe.writer().file().try_clone() {
            let _ = self.syncs.try_send(file);
        }
    }

    fn prune(&mut self, pipeline: &Pipeline) {
        let Limits { max_bytes, max_age, .. } = self.limits;
        let oldest = clock::to_wall_clock(clock::now())
            .saturating_sub(max_age.as_nanos().try_into().unwrap_or(i64::MAX));
        let store_bytes = pipeline.sampling().map_or(0, |sampling| sampling.store().size());
        let open = self.current.iter().chain(self.closing.iter().map(|(open, _)| open));
        let open_bytes: u64 = open.map(|open| open.scribe.writer().size()).sum();
        // Leave room for what the next tick writes.
        self.folder.prune(
            oldest,
            (max_bytes - max_bytes / MIN_SEGMENTS).saturating_sub(store_bytes + open_bytes),
        );
        self.metrics.stored(
            store_bytes,
            self.folder.bytes() + open_bytes,
            self.folder.count(),
            self.current.is_some() && self.failure.is_none(),
        );
    }
}
