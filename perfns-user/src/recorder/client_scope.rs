//! Keeps a recording of an engine's client to that client and its containers.
//!
//! The engine starts them, so they are not the client's descendants. The kernel takes in every task
//! that enters a cgroup, so that none runs unseen while we look at it. All records of the wrong ones
//! end here.

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Batch;
use crate::containers::{Client, ClientContainers};
use crate::model::{Cause, CgroupId, Event, Fact, Ids, KernelPid, ThreadChange};
use crate::sys::Pid;
use crate::sys::clock::Time;
use crate::tracker::{Tracker, TrackerRecord};

pub struct ClientScope {
    pub containers: ClientContainers,
    /// Included, and not yet selected in the kernel.
    new_cgroups: Vec<CgroupId>,
    /// The threads of the client and of its descendants.
    family: FxHashSet<Pid>,
    strangers: FxHashMap<Pid, KernelPid>,
}

impl ClientScope {
    pub fn new(pid: Pid, client: Client) -> Self {
        let (containers, new_cgroups) = ClientContainers::new(client);
        Self {
            containers,
            new_cgroups,
            family: FxHashSet::from_iter([pid]),
            strangers: FxHashMap::default(),
        }
    }

    /// The tracker's records must have been read after all the others.
    pub fn sift(&mut self, batch: &mut Batch, tracker: &mut Tracker) -> Result<()> {
        self.consider_cgroups(batch);
        while !self.new_cgroups.is_empty() {
            // That takes in the threads that a container had before it was entered.
            let mut keep = |time, record| batch.tracked.push((time, record));
            tracker.select_cgroups(&std::mem::take(&mut self.new_cgroups), &mut keep)?;
            self.consider_cgroups(batch);
        }
        self.drop_strangers(batch, tracker);
        Ok(())
    }

    fn consider_cgroups(&mut self, batch: &Batch) {
        for (_, record) in &batch.tracked {
            if let TrackerRecord::Event(Event::Cgroup { id, path }) = record
                && self.containers.consider(*id, path)
            {
                self.new_cgroups.push(*id);
            }
        }
    }

    fn drop_strangers(&mut self, batch: &mut Batch, tracker: &mut Tracker) {
        // A thread's record comes before its sightings, which keep their order.
        batch.tracked.sort_by_key(|(time, record)| {
            if let TrackerRecord::Event(_) = record { *time } else { Time::MAX }
        });
        batch.tracked.retain(|(_, record)| match record {
            TrackerRecord::Event(Event::Fact(Fact::Thread(change))) => self.admit(change, tracker),
            TrackerRecord::Event(event) => event.ids().is_none_or(|ids| !self.is_stranger(ids)),
            TrackerRecord::Mapping(seen) if self.is_stranger(seen.ids) => {
                tracker.forget_file(seen.version);
                false
            }
            TrackerRecord::Mapping(_) => true,
        });
        batch.samples.retain(|(_, event)| {
            let ids =
                if let Event::Resumed(wait) = event { Some(wait.sample.ids) } else { event.ids() };
            let stranger = ids.and_then(|ids| self.strangers.get(&ids.tid));
            stranger.inspect(|&&tid| tracker.dismiss(tid)).is_none()
        });
        batch.waits.iter_mut().for_each(|waits| waits.retain(|wait| !self.is_stranger(wait.ids())));
    }

    fn admit(&mut self, change: &ThreadChange, tracker: &mut Tracker) -> bool {
        let (tid, nsinfo) = (change.ids.tid, &change.nsinfo);
        if change.cause == Cause::Fork {
            self.family.remove(&tid);
        }
        if change.other_tid.is_some_and(|origin| self.family.contains(&origin)) {
            self.family.insert(tid);
        }
        let is_contained =
            [nsinfo.cgroup, nsinfo.legacy_cgroup].iter().any(|&id| self.containers.includes(id));
        if is_contained || self.family.contains(&tid) {
            self.strangers.remove(&tid);
            return true;
        }
        let kernel_tid = change.identity.unwrap_or_default().kernel_tid;
        self.strangers.insert(tid, kernel_tid);
        // With cgroup v1, a runtime moves a task in several steps, so this may be halfway.
        if change.cause != Cause::CgroupMove {
            let origin = change.other_tid.and_then(|origin| self.strangers.get(&origin));
            origin.into_iter().chain([&kernel_tid]).for_each(|&tid| tracker.dismiss(tid));
        }
        false
    }

    fn is_stranger(&self, ids: Ids) -> bool {
        self.strangers.contains_key(&ids.tid)
    }
}
