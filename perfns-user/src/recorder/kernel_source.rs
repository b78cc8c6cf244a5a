//! The tracker, the sampler and the watch on cgroups, read as one source.

use anyhow::Result;
use perfns_common::FileVersion;

use super::client_scope::ClientScope;
use super::event_sharing::EventSharing;
use super::waits::WaitListings;
use super::{Batch, Source};
use crate::containers::{CgroupChange, Selector};
use crate::model::{CgroupId, Event, Losses, WalkerUpdate};
use crate::sampler::{Cgroup, Sampler};
use crate::sys::clock::{self, MILLISECOND, SECOND, Time};
use crate::sys::{Waker, Watch};
use crate::tracker::Tracker;

/// A record is stamped a moment before it can be read, so the merge stays this far behind.
const SLACK: Time = 10 * MILLISECOND;
const REPAIR_EVERY: Time = 10 * MILLISECOND;
const MAINTAIN_EVERY: Time = SECOND / 4;

pub struct KernelSource {
    pub tracker: Option<Tracker>,
    pub sampler: Option<Sampler>,
    pub selector: Option<Selector>,
    pub client: Option<ClientScope>,
    pub wait_listings: WaitListings,
    /// For a process tree, while it is being sampled.
    pub event_sharing: Option<EventSharing>,
    waker: Waker,
    _watches: Vec<Watch>,
    /// The tracker has announced code whose record perf had yet to write.
    expects_more: bool,
    repaired_at: Time,
    maintained_at: Time,
}

impl KernelSource {
    pub fn new(
        tracker: Option<Tracker>,
        sampler: Option<Sampler>,
        selector: Option<Selector>,
        waker: &Waker,
    ) -> Result<Self> {
        let rings = tracker.iter().flat_map(Tracker::ring_fds).map(|ring| waker.watch(&ring));
        let _watches = rings
            .chain(selector.as_ref().map(|selector| waker.watch(selector)))
            .collect::<Result<_, _>>()?;
        let can_share = |sampler: &&Sampler| tracker.is_some() && sampler.can_share_events();
        let rate = sampler.as_ref().filter(can_share).map(Sampler::samples_per_second);
        Ok(Self {
            event_sharing: rate.map(EventSharing::new),
            tracker,
            sampler,
            selector,
            client: None,
            wait_listings: WaitListings::new(),
            waker: waker.clone(),
            _watches,
            expects_more: false,
            repaired_at: 0,
            maintained_at: clock::now(),
        })
    }

    fn share_events(&mut self, batch: &Batch, now: Time) {
        let Self {
            event_sharing: Some(sharing),
            sampler: Some(sampler),
            tracker: Some(tracker),
            ..
        } = self
        else {
            return;
        };
        sharing.observe(batch, now);
        if let Err(error) = sharing.apply(sampler, tracker, now) {
            tracing::warn!("threads that run for less than a period will be missed: {error:#}");
            sampler.close_shared_events();
            self.event_sharing = None;
        }
    }

    fn follow_selection(&mut self, batch: &mut Batch) -> Result<()> {
        for change in self.selector.as_mut().map(Selector::poll).unwrap_or_default() {
            match change {
                CgroupChange::Started(id, folder) => {
                    // The sample program reports mappings only for threads that the tracker has.
                    if let Some(tracker) = &mut self.tracker {
                        tracker.select_cgroups(&[id], &mut |time, record| {
                            batch.tracked.push((time, record))
                        })?;
                    }
                    if let Some(sampler) = &mut self.sampler {
                        sampler.add_cgroup(Cgroup { id, folder });
                    }
                }
                CgroupChange::Removed(id) => {
                    if let Some(tracker) = &mut self.tracker {
                        tracker.deselect_cgroup(id);
                    }
                    if let Some(sampler) = &mut self.sampler {
                        sampler.remove_cgroup(id);
                    }
                }
            }
        }
        Ok(())
    }
}

impl Source for KernelSource {
    fn read(&mut self, batch: &mut Batch) -> Result<Time> {
        let now = clock::now();
        let is_due = |last: &mut Time, every| (now >= *last + every).then(|| *last = now).is_some();
        let (repair, maintain) = (
            is_due(&mut self.repaired_at, REPAIR_EVERY),
            is_due(&mut self.maintained_at, MAINTAIN_EVERY),
        );
        self.follow_selection(batch)?;
        if let Some(tracker) = self.tracker.as_mut().filter(|_| batch.waits.is_none()) {
            batch.waits = self.wait_listings.next(tracker)?;
        }
        if let Some(sampler) = &mut self.sampler {
            sampler.read(&mut batch.samples, &mut batch.side_band);
            if maintain {
                sampler.maintain(&mut batch.samples, &mut batch.side_band);
            }
        }
        if let Some(tracker) = &mut self.tracker {
            let mut keep = |time, record| batch.tracked.push((time, record));
            tracker.read(&mut keep);
            self.expects_more = tracker.take_has_announced_code();
            // A loss must be known before the merge passes its time.
            if repair {
                tracker.repair(&mut keep)?;
            }
            if maintain {
                tracker.make_up_for_skipped_hooks(&mut keep)?;
            }
            // Without samples, nothing else finds the threads that an untracked task has moved.
            if maintain && self.sampler.is_none() {
                tracker.refresh(&mut keep)?;
            }
            if maintain && let dropped @ 1.. = tracker.take_dropped_samples() {
                batch.samples.push((now, Event::LostSamples(dropped)));
            }
            if maintain && let Some(ids) = tracker.followed_after_a_loss() {
                batch.followed = Some((now, ids));
            }
            tracker.sweep_blocks(now);
            if batch.side_band.iter().any(|(_, event)| matches!(event, Event::Gap(_, false))) {
                tracker.rescan_all();
            }
            if let Some(client) = &mut self.client {
                client.sift(batch, tracker)?;
            }
        }
        self.share_events(batch, now);
        Ok(self.repaired_at.saturating_sub(SLACK))
    }

    fn read_last(&mut self, batch: &mut Batch) -> Result<()> {
        if let Some(sampler) = &mut self.sampler {
            sampler.set_sampling(false);
        }
        if let Some(tracker) = &mut self.tracker {
            tracker.set_sampling_memory(false)?;
            batch.waits = self.wait_listings.last(tracker)?;
        }
        (self.repaired_at, self.maintained_at) = (0, 0);
        self.read(batch)?;
        if let Some(sampler) = &mut self.sampler {
            sampler.read_final_losses(&mut |time, event| batch.samples.push((time, event)));
        }
        Ok(())
    }

    fn losses(&self) -> Losses {
        let side_band = self.sampler.as_ref().map_or(0, Sampler::lost_side_band);
        Losses { side_band, ..self.tracker.as_ref().map(Tracker::losses).unwrap_or_default() }
    }

    fn expects_more(&self) -> bool {
        self.expects_more
    }

    fn report_mappings_again(&mut self) {
        self.tracker.iter_mut().for_each(Tracker::rescan_all);
    }

    fn change_code_keys(&mut self) {
        self.tracker.iter_mut().for_each(Tracker::change_code_keys);
    }

    fn update_walkers(&mut self, updates: Vec<WalkerUpdate>) {
        if let Some(tracker) = &mut self.tracker {
            tracker.update_walkers(updates, &self.waker);
        }
    }

    fn forget(&mut self, cgroups: &[CgroupId], files: &[FileVersion]) {
        let Some(tracker) = &mut self.tracker else { return };
        for &id in cgroups {
            tracker.forget_cgroup(id);
        }
        for &version in files {
            tracker.forget_file(version);
        }
    }
}
