//! Passes on the samples of memory, and the facts that go with them.
//!
//! Invariant: a sample that has an id is followed by its free, unless its page is still there.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Event, Measure, MemoryFact, Merge, RawSample};
use crate::sys::Pid;
use crate::sys::clock::{SECOND, Time};

/// The kernel marks each thread of a victim that asks for memory while it dies.
const SAME_KILL_WITHIN: Time = 10 * SECOND;

#[derive(Default)]
pub struct Memory {
    /// The ids of the samples that have not been freed.
    resident: FxHashSet<u64>,
    /// The victims of the last seconds.
    killed: FxHashMap<Pid, Time>,
}

impl Memory {
    /// Gives the sample its event. `event_of` finds that by its measure.
    pub fn sampled(
        &mut self,
        sample: RawSample,
        event_of: impl Fn(Measure) -> Option<usize>,
    ) -> Option<RawSample> {
        let event =
            event_of(if sample.period == 0 { Measure::KillRequests } else { Measure::Memory })?;
        if sample.memory_id != 0 {
            self.resident.insert(sample.memory_id);
        }
        Some(RawSample { event, period: sample.period.max(1), ..sample })
    }

    /// Whether a sink should be told of it.
    pub fn is_news(&mut self, time: Time, fact: &MemoryFact) -> bool {
        match fact {
            MemoryFact::Freed { id, .. } => self.resident.remove(id),
            MemoryFact::Killed(kill) => {
                self.killed.retain(|_, at| time < *at + SAME_KILL_WITHIN);
                self.killed.insert(kill.ids.pid, time).is_none()
            }
            MemoryFact::Usage(..) | MemoryFact::Began => true,
        }
    }

    /// Frees have been lost, and at `time` the kernel had only the pages with these ids.
    pub fn keep_only(&self, time: Time, ids: &FxHashSet<u64>, merge: &mut Merge<Event>) {
        let upcoming = merge.waiting().filter_map(|(at, event)| match event {
            Event::Allocated(sample) if *at < time => Some(sample.memory_id),
            _ => None,
        });
        let gone = self.resident.iter().copied().chain(upcoming).filter(|id| !ids.contains(id));
        for id in Vec::from_iter(gone) {
            merge.push(time, MemoryFact::Freed { id, is_at_exit: false }.into());
        }
    }
}
