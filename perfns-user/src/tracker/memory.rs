//! Starts and stops the sampling of memory, and makes up for the frees that were lost.

use anyhow::Result;
use aya::maps::IterableMap;
use perfns_common::memory::Followed;
use rustc_hash::FxHashSet;

use super::Tracker;
use crate::sys::clock::{SECOND, Time};

const SWEEP_EVERY: Time = 30 * SECOND;

impl Tracker {
    pub fn set_sampling_memory(&mut self, is_on: bool) -> Result<()> {
        self.change_control(|control| control.samples_memory = is_on.into())
    }

    /// The ids of the programs for allocators' uprobes, if they are loaded.
    pub fn probe_programs(&self) -> Option<[u32; 2]> {
        self.probe_programs.as_ref().map(|programs| programs.ids)
    }

    pub fn probed_calls(&self) -> u64 {
        self.sum(|cpu| cpu.probed_calls)
    }

    /// If a free has been lost since the last call, the ids of all the samples that are still followed.
    pub fn followed_after_a_loss(&mut self) -> Option<FxHashSet<u64>> {
        let unsent = self.sum(|cpu| cpu.unsent_frees);
        let has_lost = std::mem::replace(&mut self.unsent_frees, unsent) != unsent;
        has_lost.then(|| self.all_followed().map(|(_, sample)| sample.id).collect())
    }

    /// Now and then, makes room by forgetting the blocks of processes that have exited.
    pub fn sweep_blocks(&mut self, now: Time) {
        if self.probe_programs.is_none() || now < self.swept_at + SWEEP_EVERY {
            return;
        }
        self.swept_at = now;
        let has_exited = |process| process != 0 && self.threads.0.get(&process, 0).is_err();
        let stale = self.all_followed().filter(|(_, sample)| has_exited(sample.process as u32));
        for (key, _) in Vec::from_iter(stale) {
            let _ = self.followed.remove(&key);
        }
    }

    fn all_followed(&self) -> impl Iterator<Item = (u64, Followed)> {
        // A walk starts again if the key that it has reached is removed.
        let most = 4 * self.followed.map().info().map_or(0, |info| info.max_entries() as usize);
        self.followed.iter().take(most).flatten().map(|(key, sample)| (key, sample.0))
    }
}
