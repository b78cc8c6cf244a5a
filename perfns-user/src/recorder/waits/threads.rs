//! Turns waits into samples. One that lasts long is counted in parts, so that it shows even if it
//! never ends.
//!
//! Invariant: each nanosecond of a wait is counted once, by a listing or by the wait's end.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, RandomState};

use perfns_common::wait::Lengths;
use rustc_hash::FxHashMap;

use super::listings::{PAUSE_PER_WAIT, SHORTEST_PAUSE};
use crate::capture::{Capture, Requests, WaitingStack};
use crate::model::{
    Address, Event, ListedWait, Merge, Model, RawSample, SampledWalks, SentCode, StackCopy,
    UserStack, Wait, Waking,
};
use crate::profile::Stack;
use crate::sys::Pid;
use crate::sys::clock::{self, SECOND, Time};

const MAX_READS_UNDER_WAY: usize = 32;
/// An entry stays behind if its wait is no sample after all.
const MAX_WOKEN: usize = 1 << 16;
/// After this long, a wait is counted without its callers.
const PATIENCE: Time = 3 * SECOND;

/// A thread, and when its wait began.
pub type WaitId = (Pid, Time);

pub struct Waits {
    /// Their place among the recording's events, and that of their wakers.
    event: usize,
    waker_event: usize,
    long: FxHashMap<WaitId, LongWait>,
    /// For each thread that a sampled thread has woken, when that wait began.
    woken: FxHashMap<Pid, Time>,
    unread: VecDeque<WaitId>,
    under_way: Requests<WaitId, (), PATIENCE>,
    /// Those that may have time to be counted.
    due: Vec<WaitId>,
    /// Those that the last listing had again. They are counted a few at a time, so that
    /// each stretch of the stream has its share of a crowd's time.
    relisted: VecDeque<WaitId>,
    /// The time up to which that pace has been used.
    paced_until: Time,
    listings: u64,
    /// No later time is counted.
    end: Option<Time>,
    /// A listed wait has ended since the rings were read.
    expects_an_end: bool,
    /// Goes into the keys of runtimes' code, so that no process can foresee them.
    seed: u64,
}

struct LongWait {
    /// As of the last listing that had it.
    listed: ListedWait,
    listing: u64,
    counted: Lengths,
    stage: Stage,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Unread,
    /// Its sample has what was read of the stack.
    Read,
    /// That sample is being unwound.
    Unwinding,
    /// Its sample has the whole stack.
    Known,
    /// Its end is about to be read.
    Ended,
}

impl Waits {
    pub fn new(event: usize, waker_event: usize) -> Self {
        let (long, woken, unread, under_way, due, relisted) = Default::default();
        let seed = RandomState::new().hash_one(event);
        Self {
            event,
            waker_event,
            long,
            woken,
            unread,
            under_way,
            due,
            relisted,
            paced_until: 0,
            listings: 0,
            end: None,
            expects_an_end: false,
            seed,
        }
    }

    /// Takes in what has been read from the kernel. It comes before any end of those waits.
    pub fn take(&mut self, listing: Option<Vec<ListedWait>>) {
        self.expects_an_end = false;
        let Some(listing) = listing else { return };
        self.listings += 1;
        self.due.extend(self.relisted.drain(..));
        for listed in listing {
            let id = (listed.ids().tid, listed.wait.since);
            match self.long.entry(id) {
                Entry::Occupied(known) => {
                    let known = known.into_mut();
                    (known.listed.wait.lengths, known.listing) =
                        (listed.wait.lengths, self.listings);
                    self.relisted.push_back(id);
                }
                Entry::Vacant(new) => {
                    let (listing, counted) = (self.listings, Lengths::default());
                    new.insert(LongWait { listed, listing, counted, stage: Stage::Unread });
                    self.unread.push_back(id);
                }
            }
        }
        // The end of one that is missing is still on its way, or else was lost.
        self.long.retain(|_, wait| wait.listing + 2 >= self.listings);
    }

    /// The last listing has been made, and had every wait.
    pub fn stop(&mut self) {
        self.end = Some(clock::now());
    }

    /// Whether some of the last listing's time has yet to be counted.
    pub fn is_busy(&self) -> bool {
        let is_behind = |wait: &LongWait| {
            wait.stage != Stage::Ended && wait.counted != wait.listed.wait.lengths
        };
        self.expects_an_end || self.long.values().any(is_behind)
    }

    /// For how long at least each thread of the last listing has been waiting.
    pub fn ages(&self) -> impl Iterator<Item = (Pid, Time)> {
        self.long.iter().map(|(&(tid, _), LongWait { listed, .. })| {
            let [asleep, in_io, ..] = listed.wait.lengths;
            let is_asleep = asleep + in_io == listed.wait.lengths.iter().sum::<Time>();
            // A thread that can run may have been moved to a CPU with another clock.
            (tid, if is_asleep { listed.idle_for.max(asleep + in_io) } else { 0 })
        })
    }

    /// Gives the merge the samples of a wait that has ended at `time`.
    pub fn ended(&mut self, time: Time, mut wait: Wait, merge: &mut Merge<Event>) {
        if let Some(Waking::Wakes(tid)) = wait.sample.waking {
            if self.woken.len() >= MAX_WOKEN {
                self.woken.clear();
            }
            self.woken.insert(tid, wait.since);
            let waker =
                RawSample { event: self.waker_event, period: 1, perf_event: 0, ..wait.sample };
            return merge.push(time, Event::Sample(waker));
        }
        let long = self.long.remove(&(wait.sample.ids.tid, wait.since));
        if self.end.is_some_and(|end| time > end) {
            wait.lengths = long.as_ref().map(|long| long.listed.wait.lengths).unwrap_or_default();
        }
        let counted = long.as_ref().map(|long| long.counted).unwrap_or_default();
        // The kernel may have yet to learn about a process that has never run.
        if let Some(known) = long.filter(|long| long.stage == Stage::Known) {
            wait.sample = known.listed.wait.sample;
        }
        let has_waker = self.woken.remove(&wait.sample.ids.tid) == Some(wait.since);
        wait.sample.waking = has_waker.then_some(Waking::WasWoken);
        wait.samples(self.event, counted, time)
            .for_each(|sample| merge.push(time, Event::Sample(sample)));
    }

    /// Asks for some of the stacks that are lacking. `model` is as of `time`.
    pub fn ask_for_stacks(
        &mut self,
        model: &mut Model,
        upcoming: &Merge<Event>,
        time: Time,
        capture: &mut Capture,
    ) {
        for (id, ()) in self.under_way.close_overdue() {
            self.read(id, Some(WaitingStack::default()));
        }
        // One that must wait goes to the back, and keeps no other from its turn.
        for _ in 0..self.unread.len().min(4 * MAX_READS_UNDER_WAY) {
            let has_room = self.under_way.open().len() < MAX_READS_UNDER_WAY;
            let Some(id) = self.unread.pop_front_if(|_| has_room) else { break };
            let Some(wait) = self.long.get(&id) else { continue };
            if capture.ask_for_stack(model, upcoming, time, &wait.listed, self.seed) {
                self.under_way.add(id, ());
            } else {
                self.unread.push_back(id);
            }
        }
    }

    /// Takes the fetcher's answer. Returns the runtime's code that the stack refers to.
    pub fn read(&mut self, id: WaitId, read: Option<WaitingStack>) -> Vec<SentCode> {
        self.under_way.close(&id);
        let Some(wait) = self.long.get_mut(&id).filter(|wait| wait.stage == Stage::Unread) else {
            return Vec::new();
        };
        let Some(WaitingStack { stack, walks, code }) = read else {
            (wait.stage, self.expects_an_end) = (Stage::Ended, true);
            return Vec::new();
        };
        let (sample, cursor) = (&mut wait.listed.wait.sample, wait.listed.cursor);
        // The kernel's own workers can belong to a process, and have no place in it.
        if cursor.place != 0 {
            sample.frames.truncate(sample.kernel_frames);
            sample.frames.push(Address(cursor.place));
            let memory = StackCopy::new(cursor.sp(), &stack);
            sample.user_stack = Some(Box::new(UserStack::new(cursor, memory)));
            let mut sampled =
                SampledWalks { walks: Vec::new(), stack_pointers: vec![cursor.sp() as u32] };
            for record in &walks {
                sampled.add(record);
            }
            sample.walks = (!walks.is_empty()).then(|| Box::new(sampled));
        }
        wait.stage = Stage::Read;
        self.due.push(id);
        code.iter().filter_map(|record| SentCode::read(sample.ids, record)).collect()
    }

    /// Counts the waits whose stacks have not been read without their callers.
    pub fn give_up(&mut self) {
        let ids: Vec<_> = self.long.keys().copied().collect();
        ids.into_iter().for_each(|id| drop(self.read(id, Some(WaitingStack::default()))));
    }

    /// Keeps a wait's stack, once that has been unwound, for its later parts.
    pub fn unwound(&mut self, id: WaitId, stack: Stack) {
        if let Some(wait) = self.long.get_mut(&id) {
            let sample = &mut wait.listed.wait.sample;
            (sample.frames, sample.runtime_frames) = (stack.addresses, stack.runtime_frames);
            (sample.unwound_fully, wait.stage) = (stack.unwound_fully, Stage::Known);
            self.due.push(id);
        }
    }

    /// Gives the merge the samples for what has been listed and not yet counted.
    pub fn count(&mut self, time: Time, merge: &mut Merge<Event>) {
        self.paced_until = self.paced_until.max(time.saturating_sub(SHORTEST_PAUSE));
        while (self.paced_until < time || self.end.is_some())
            && let Some(id) = self.relisted.pop_front()
        {
            self.paced_until += PAUSE_PER_WAIT;
            self.due.push(id);
        }
        for id in self.due.drain(..) {
            let is_ready = |wait: &&mut LongWait| matches!(wait.stage, Stage::Read | Stage::Known);
            let Some(long) = self.long.get_mut(&id).filter(is_ready) else { continue };
            let (wait, is_first) = (&mut long.listed.wait, long.stage == Stage::Read);
            let keeps_stack_for = is_first.then_some(wait.since);
            for sample in wait.samples(self.event, long.counted, Time::MAX) {
                merge.push(time, Event::Sample(RawSample { keeps_stack_for, ..sample }));
            }
            // What seemed to be throttling can turn out to have been less.
            wait.lengths =
                std::array::from_fn(|reason| wait.lengths[reason].max(long.counted[reason]));
            long.counted = wait.lengths;
            if is_first {
                (wait.sample.user_stack, wait.sample.walks) = (None, None);
                long.stage = Stage::Unwinding;
            }
        }
    }
}
