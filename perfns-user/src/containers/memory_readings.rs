//! Decides when cgroups' memory is read, and which readings say something new.

use rustc_hash::FxHashMap;

use crate::model::{CgroupId, MemoryUsage};
use crate::sys::clock::{self, MILLISECOND, SECOND, Time};

/// A run has about this many readings, until they are as far apart as they may be.
const READINGS: Time = 50;
const SHORTEST_PAUSE: Time = 150 * MILLISECOND;
const LONGEST_PAUSE: Time = 5 * SECOND;
/// A reading is kept if some part has changed by one in this many of the total, or after a while.
const NOTABLE_CHANGE: u64 = 200;
const REPEAT_AFTER: Time = 30 * SECOND;

pub(super) struct MemoryReadings {
    began_at: Time,
    next_at: Time,
    last: FxHashMap<CgroupId, (Time, MemoryUsage)>,
    pub new: Vec<(CgroupId, Time, MemoryUsage)>,
}

impl MemoryReadings {
    pub fn new() -> Self {
        Self { began_at: clock::now(), next_at: 0, last: FxHashMap::default(), new: Vec::new() }
    }

    /// Returns whether one is due.
    pub fn begin_round(&mut self) -> bool {
        let now = clock::now();
        if now < self.next_at {
            return false;
        }
        self.next_at =
            now + ((now - self.began_at) / READINGS).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        self.last.retain(|_, (time, _)| now < *time + REPEAT_AFTER);
        true
    }

    pub fn add(&mut self, id: CgroupId, time: Time, usage: MemoryUsage) {
        let is_like = |(_, last): &(Time, MemoryUsage)| {
            let mut pairs = last.parts.iter().zip(usage.parts);
            (last.limit, last.pressure_us) == (usage.limit, usage.pressure_us)
                && pairs.all(|(last, now)| last.abs_diff(now) <= usage.total / NOTABLE_CHANGE)
        };
        if !self.last.get(&id).is_some_and(is_like) {
            self.last.insert(id, (time, usage));
            self.new.push((id, time, usage));
        }
    }
}
