//! The samples of memory that have not been freed.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;

use crate::sys::clock::{SECOND, Time};

/// A recording mostly ends because its program has, and then nothing is resident. So if memory was
/// given back by an exit or a kill this shortly before the end, the fullest such moment counts.
const LAST_MOMENTS: Time = 2 * SECOND;

pub struct Resident<T> {
    /// By id.
    live: FxHashMap<u64, Entry<T>>,
    /// Those that were freed in the last moments, with when.
    freed: VecDeque<(Time, Entry<T>)>,
    /// The times of the exits and kills in those moments.
    endings: VecDeque<Time>,
}

struct Entry<T> {
    since: Time,
    bytes: u64,
    sample: T,
}

impl<T> Default for Resident<T> {
    fn default() -> Self {
        Self { live: FxHashMap::default(), freed: VecDeque::new(), endings: VecDeque::new() }
    }
}

impl<T> Resident<T> {
    pub fn add(&mut self, id: u64, since: Time, bytes: u64, sample: T) {
        self.live.insert(id, Entry { since, bytes, sample });
    }

    pub fn has(&self, id: u64) -> bool {
        self.live.contains_key(&id)
    }

    pub fn free(&mut self, id: u64, time: Time) {
        self.freed.extend(self.live.remove(&id).map(|entry| (time, entry)));
        self.forget_before(time);
    }

    /// A process begins to lose its memory at this time.
    pub fn note_ending(&mut self, time: Time) {
        self.endings.push_back(time);
        self.forget_before(time);
    }

    /// Those that are there at `end`, or if `may_look_back`, at the moment described above.
    pub fn take(mut self, end: Time, may_look_back: bool) -> impl Iterator<Item = T> {
        self.forget_before(end);
        let live = self.live.into_values().map(|entry| (Time::MAX, entry));
        let mut all = Vec::from_iter(self.freed.into_iter().chain(live));
        all.sort_by_key(|(_, entry)| entry.since);
        // At equal times, a look comes after what is taken and before what is freed.
        let taken = all.iter().map(|(_, entry)| (entry.since, 0, i128::from(entry.bytes)));
        let freed = all.iter().map(|(time, entry)| (*time, 2, -i128::from(entry.bytes)));
        let moments = self.endings.into_iter().filter(|_| may_look_back).chain([Time::MAX - 1]);
        let mut steps = Vec::from_iter(taken.chain(freed).chain(moments.map(|time| (time, 1, 0))));
        steps.sort_unstable();
        let (mut bytes, mut fullest) = (0, (0, Time::MAX - 1));
        for (time, step, change) in steps {
            bytes += change;
            fullest = if step == 1 { fullest.max((bytes, time)) } else { fullest };
        }
        let is_there =
            move |(until, entry): &(Time, Entry<T>)| (entry.since..=*until).contains(&fullest.1);
        all.into_iter().filter(is_there).map(|(_, entry)| entry.sample)
    }

    fn forget_before(&mut self, now: Time) {
        let is_old = |time: Time| time.saturating_add(LAST_MOMENTS) < now;
        while self.freed.pop_front_if(|(time, _)| is_old(*time)).is_some() {}
        while self.endings.pop_front_if(|time| is_old(*time)).is_some() {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two programs run in turn, and each has given a part back before its exit.
    fn resident_at(end: Time, may_look_back: bool) -> Vec<&'static str> {
        let mut all = Resident::default();
        all.add(1, 0, 1, "cache");
        for (id, start, bytes, name) in [(2, 10, 50, "large"), (4, 20, 5, "small")] {
            all.add(id, start, bytes, name);
            all.add(id + 1, start + 1, 1000, "returned");
            all.free(id + 1, start + 2);
            all.note_ending(start + 3);
            all.free(id, start + 3);
        }
        all.take(end, may_look_back).collect()
    }

    #[test]
    fn only_an_exit_at_the_very_end_is_looked_behind_and_at_one_moment() {
        assert_eq!(resident_at(30, true), ["cache", "large"]);
        assert_eq!(resident_at(30, false), ["cache"]);
        assert_eq!(resident_at(3 * SECOND, true), ["cache"]);
    }
}
