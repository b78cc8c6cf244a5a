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
    /// What programs' own heap profiles hold. Some of it is older than the recording.
    profiled: Level,
    /// The victims of the last seconds.
    killed: FxHashMap<Pid, Time>,
}

struct Followed {
    bytes: u64,
    measure: Measure,
    process: Pid,
}

#[derive(Default)]
struct Level {
    now: u64,
    peak: u64,
}

impl Memory {
    pub fn sampled(&mut self, measure: Measure, sample: &RawSample) {
        let (id @ 1.., bytes) = (sample.memory_id, sample.period) else { return };
        let process = sample.ids.pid;
        if measure != Measure::Memory {
            self.blocks.entry(process).or_default().insert(id);
        }
        self.followed.insert(id, Followed { bytes, measure, process });
        let level = self.level(measure);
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
        let (heap, profiled) = (self.heap.peak, self.profiled.peak);
        let rest = self.resident.peak.saturating_sub(heap + profiled);
        let profiled =
            (profiled > 0).then(|| format!(", and heap profiles held up to {}", size(profiled)));
        let rest =
            (rest > 0).then(|| format!(", which leaves {} of the growth uncovered", size(rest)));
        let (profiled, rest) = (profiled.unwrap_or_default(), rest.unwrap_or_default());
        format!("the heap grew by up to {}{profiled}{rest}", size(heap))
    }

    fn level(&mut self, measure: Measure) -> &mut Level {
        match measure {
            Measure::Memory => &mut self.resident,
            Measure::Heap => &mut self.profiled,
            _ => &mut self.heap,
        }
    }

    /// Returns whether it was followed.
    fn free(&mut self, id: u64) -> bool {
        let Some(Followed { bytes, measure, process }) = self.followed.remove(&id) else {
            return false;
        };
        self.blocks.get_mut(&process).map(|ids| ids.remove(&id));
        self.level(measure).now -= bytes;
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
        // The kernel knows nothing of what a heap profile holds.
        self.give_up(time, merge, |measure, id| measure != Measure::Heap && !ids.contains(&id));
    }

    /// The probes have gone, so no block's end will be seen.
    pub fn forget_blocks(&self, time: Time, merge: &mut Merge<Event>) {
        self.give_up(time, merge, |measure, _| measure == Measure::Allocations);
    }

    fn give_up(
        &self,
        time: Time,
        merge: &mut Merge<Event>,
        is_gone: impl Fn(Measure, u64) -> bool,
    ) {
        let upcoming = merge.waiting().filter_map(|(at, event)| match event {
            Event::Allocated(measure, sample) if *at < time => Some((*measure, sample.memory_id)),
            _ => None,
        });
        let all = self.followed.iter().map(|(&id, it)| (it.measure, id)).chain(upcoming);
        for (_, id) in Vec::from_iter(all.filter(|&(measure, id)| is_gone(measure, id))) {
            merge.push(time, MemoryFact::Freed { id, is_at_exit: false }.into());
        }
    }
}
