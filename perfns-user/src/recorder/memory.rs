//! Passes on the samples of memory, and the facts that go with them.
//!
//! Invariant: a sample that has an id is followed by its free, unless its memory is still there.

use rustc_hash::{FxHashMap, FxHashSet};

use crate::model::{Cause, Event, Fact, Measure, MemoryFact, Merge, RawSample};
use crate::profile::memory::size;
use crate::sys::Pid;
use crate::sys::clock::{SECOND, Time};

/// The kernel marks each thread of a victim that asks for memory while it dies.
const SAME_KILL_WITHIN: Time = 10 * SECOND;

#[derive(Default)]
pub struct Memory {
    /// The samples that have not been freed, by their ids.
    followed: FxHashMap<u64, Followed>,
    /// Those of them that are blocks, by their process.
    blocks: FxHashMap<Pid, FxHashSet<u64>>,
    resident: Level,
    heap: Level,
    /// The victims of the last seconds.
    killed: FxHashMap<Pid, Time>,
}

struct Followed {
    bytes: u64,
    /// `None` for pages.
    process: Option<Pid>,
}

#[derive(Default)]
struct Level {
    now: u64,
    peak: u64,
}

impl Memory {
    pub fn sampled(&mut self, measure: Measure, sample: &RawSample) {
        let (id @ 1.., bytes) = (sample.memory_id, sample.period) else { return };
        let process = (measure != Measure::Memory).then_some(sample.ids.pid);
        process.inspect(|&pid| _ = self.blocks.entry(pid).or_default().insert(id));
        self.followed.insert(id, Followed { bytes, process });
        let level = if process.is_some() { &mut self.heap } else { &mut self.resident };
        level.now += bytes;
        level.peak = level.peak.max(level.now);
    }

    /// A process's blocks end with its program, though nothing frees them.
    pub fn see(&mut self, time: Time, event: &Event, merge: &mut Merge<Event>) {
        if let Event::Fact(Fact::Thread(change)) = event
            && matches!(change.cause, Cause::Exit | Cause::Exec)
            && change.ids.is_leader()
        {
            for id in self.blocks.remove(&change.ids.pid).unwrap_or_default() {
                merge.push(time, MemoryFact::Freed { id, is_at_exit: true }.into());
            }
        }
    }

    /// How much of the growth the allocators' blocks account for, as part of a sentence.
    pub fn describe_cover(&self) -> String {
        let (heap, resident) = (self.heap.peak, self.resident.peak);
        let rest = resident.saturating_sub(heap);
        let rest =
            (rest > 0).then(|| format!(", which leaves {} of the growth uncovered", size(rest)));
        format!("the heap grew by up to {}{}", size(heap), rest.unwrap_or_default())
    }

    /// Returns whether it was followed.
    fn free(&mut self, id: u64) -> bool {
        let Some(Followed { bytes, process }) = self.followed.remove(&id) else { return false };
        process.and_then(|pid| self.blocks.get_mut(&pid)).map(|ids| ids.remove(&id));
        (if process.is_some() { &mut self.heap } else { &mut self.resident }).now -= bytes;
        true
    }

    /// Whether a sink should be told of it.
    pub fn is_news(&mut self, time: Time, fact: &MemoryFact) -> bool {
        match fact {
            MemoryFact::Freed { id, .. } => self.free(*id),
            MemoryFact::Killed(kill) => {
                self.killed.retain(|_, at| time < *at + SAME_KILL_WITHIN);
                self.killed.insert(kill.ids.pid, time).is_none()
            }
            MemoryFact::Usage(..) | MemoryFact::Began => true,
        }
    }

    /// Frees have been lost, and at `time` the kernel had only the samples with these ids.
    pub fn keep_only(&self, time: Time, ids: &FxHashSet<u64>, merge: &mut Merge<Event>) {
        let upcoming = merge.waiting().filter_map(|(at, event)| match event {
            Event::Allocated(_, sample) if *at < time => Some(sample.memory_id),
            _ => None,
        });
        let gone = self.followed.keys().copied().chain(upcoming).filter(|id| !ids.contains(id));
        for id in Vec::from_iter(gone) {
            merge.push(time, MemoryFact::Freed { id, is_at_exit: false }.into());
        }
    }
}
