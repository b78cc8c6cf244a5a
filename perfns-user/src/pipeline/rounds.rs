//! One round of the loop: wait, read every source, and let through what the merge has passed.

use std::time::Duration;

use anyhow::Result;

use super::{Item, Pipeline, changes};
use crate::clock;
use crate::containers::{self, Selector};
use crate::event::{Event, Fact, Stream};
use crate::ids::{MILLISECOND, SECOND, Time};
use crate::merge::Ranked;
use crate::tracker::Record;

/// A record is stamped a moment before it can be read, so the merge stays this far behind.
const SLACK: Time = 10 * MILLISECOND;
const ADVANCE_EVERY: Time = 10 * MILLISECOND;
/// In a storm of execs of known programs, waking us for each mapping costs the workload more than
/// all else. After this many reads that asked for nothing new, reads are spaced by the pause.
const STORM_READS: u32 = 256;
const STORM_PAUSE: Time = MILLISECOND;

impl Ranked for Event {
    fn rank(&self) -> u8 {
        match self {
            // A gap opens at the time of the last record that got through.
            Self::Gap(..) => 3,
            Self::Sample(_) => 2,
            Self::Sighting { .. } | Self::Descent { .. } | Self::Fact(Fact::Jit { .. }) => 1,
            _ => 0,
        }
    }
}

impl Pipeline {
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

    pub(super) fn read(&mut self, advance: bool, limit: Time) -> Result<()> {
        let (mut records, mut side_band) = (Vec::new(), Vec::new());
        let mut keep = |time, record: Record| records.push((time, record));
        let now = clock::now();
        let maintain = now > self.maintained_at + SECOND / 4 || limit == Time::MAX;
        for change in self.selector.iter_mut().flat_map(Selector::poll) {
            // The tracker comes first: the sample program reports mappings only for threads that it has.
            match (&mut self.tracker, &change) {
                (Some(tracker), containers::Change::Started(id, _)) => {
                    tracker.select_cgroups(&[*id], &mut keep)?
                }
                (Some(tracker), containers::Change::Removed(id)) => tracker.deselect_cgroup(*id),
                (None, _) => {}
            }
            if let Some(sampling) = &mut self.sampling {
                sampling.follow_selection(&change);
            }
        }
        if let Some(sampling) = &mut self.sampling {
            sampling.read(maintain, &mut |time, event| match event {
                Event::Sample(_) => self.merge.push(time, event),
                _ => side_band.push((time, event)),
            });
            if advance {
                sampling.check_kernel_modules(&mut self.merge);
            }
        }
        if let Some(tracker) = &mut self.tracker {
            tracker.read(&mut keep);
            // A loss must be known before the merge passes its time.
            if advance {
                tracker.repair(&mut keep)?;
            }
            if maintain && let dropped @ 1.. = tracker.take_dropped_samples() {
                self.merge.push(now, Event::LostSamples(dropped));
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
            self.advanced_at = now;
            self.let_through(limit);
        }
        Ok(())
    }

    pub(super) fn let_through(&mut self, limit: Time) {
        while !self.sampling.as_mut().is_some_and(|sampling| sampling.comparisons.are_awaited()) {
            let Some((time, event)) = self.merge.pop(limit) else {
                self.passed = self.passed.max(limit.min(self.advanced_at));
                return;
            };
            self.advance(time, event);
        }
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
        sampling.apply(&mut self.model, time, &event);
        let item = match event {
            Event::Sample(sample) if sampling.awaits_comparison(&mut self.model, time, &sample) => {
                return self.merge.push(time, Event::Sample(sample));
            }
            Event::Sample(sample) => {
                let Some(located) = sampling.locate(&mut self.model, &self.merge, time, sample)
                else {
                    return;
                };
                located.nsinfo.iter().for_each(|nsinfo| self.cgroups.sampled(nsinfo));
                Item::Sample(located)
            }
            Event::LostSamples(_) | Event::Throttled => Item::Event(event),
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
