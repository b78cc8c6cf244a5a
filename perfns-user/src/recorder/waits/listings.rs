//! Decides when the kernel is asked for the waits that go on.

use anyhow::Result;

use crate::model::ListedWait;
use crate::sys::clock::{self, MILLISECOND, SECOND, Time};
use crate::tracker::Tracker;

/// A wait is listed once it has lasted this long.
pub const SHORTEST_PAUSE: Time = SECOND;
/// Each listed wait gives a sample.
pub const PAUSE_PER_WAIT: Time = 2 * MILLISECOND;
/// The kernel visits every task on the machine.
const PAUSE_PER_TIME_TAKEN: Time = 200;

pub struct WaitListings {
    /// `None` before the first, and after the last.
    last_at: Option<Time>,
    pause: Time,
}

impl WaitListings {
    pub fn new() -> Self {
        Self { last_at: None, pause: SHORTEST_PAUSE }
    }

    /// With `awaits_exec`, the only thread that there is has yet to become the command.
    pub fn begin(&mut self, tracker: &mut Tracker, awaits_exec: bool) -> Result<()> {
        self.last_at = Some(clock::now());
        if awaits_exec { tracker.watch_waits() } else { tracker.list_waits(Time::MAX).map(drop) }
    }

    /// The next listing comes after this pause, and has the waits that are as long.
    pub fn hurry(&mut self, pause: Time) {
        self.pause = pause;
    }

    pub fn is_in_a_hurry(&self) -> bool {
        self.pause < SHORTEST_PAUSE
    }

    pub fn next(&mut self, tracker: &mut Tracker) -> Result<Option<Vec<ListedWait>>> {
        let now = clock::now();
        if self.last_at.is_none_or(|last_at| now < last_at + self.pause) {
            return Ok(None);
        }
        let waits = tracker.list_waits(self.pause.min(SHORTEST_PAUSE))?;
        let wanted =
            (PAUSE_PER_WAIT * waits.len() as Time).max(PAUSE_PER_TIME_TAKEN * (clock::now() - now));
        self.pause = wanted.clamp(SHORTEST_PAUSE, ListedWait::LONGEST_PAUSE);
        self.last_at = Some(now);
        Ok(Some(waits))
    }

    /// It has every wait, however short.
    pub fn last(&mut self, tracker: &mut Tracker) -> Result<Option<Vec<ListedWait>>> {
        self.last_at.take().map(|_| tracker.list_waits(0)).transpose()
    }
}
