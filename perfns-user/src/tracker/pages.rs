//! Starts and stops the sampling of pages, and makes up for the frees that were lost.

use anyhow::Result;
use aya::maps::IterableMap;
use rustc_hash::FxHashSet;

use super::Tracker;

impl Tracker {
    pub fn set_sampling_memory(&mut self, is_on: bool) -> Result<()> {
        self.change_control(|control| control.samples_memory = is_on.into())
    }

    /// If a free has been lost since the last call, the ids of all the pages that are still there.
    pub fn pages_after_a_loss(&mut self) -> Option<FxHashSet<u64>> {
        let unsent = self.sum(|cpu| cpu.unsent_frees);
        let has_lost = std::mem::replace(&mut self.unsent_frees, unsent) != unsent;
        // A walk starts again if the key that it has reached is removed.
        let most = 4 * self.pages.map().info().map_or(0, |info| info.max_entries() as usize);
        has_lost
            .then(|| self.pages.iter().take(most).flatten().map(|(_, page)| page.0.id).collect())
    }
}
