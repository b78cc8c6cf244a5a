//! The functions that a runtime has generated, whose addresses it reuses over time.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::{Address, JitId, MAX_ANCESTORS, RangeIndex, Ranged, Reason, Renewal};
use crate::sys::Text;
use crate::sys::clock::{SECOND, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JitEntry {
    /// The entry's place among those of its process.
    pub serial: u32,
    pub start: Address,
    pub size: u32,
    pub name: Text,
    /// The runtime wrote the entry between these two times. They are equal where it gave the time.
    pub not_before: Time,
    pub by: Time,
}

impl JitEntry {
    pub fn end(&self) -> Address {
        Address(self.start.0.saturating_add(self.size.into()))
    }
}

/// What limits or extends a process's entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum JitChange {
    Renewed(Renewal),
    /// Entries from this time on were not read, so any earlier one may have been replaced.
    CutOff(Time),
    /// The process has the code that another had until this time.
    Inherited(JitId, Time),
    /// The perf map is a JVM's list of what it had at one moment.
    Snapshot,
}

/// A JVM gives a method's addresses to another, and says nothing. That takes a method's replacement
/// and a sweep of the code cache, so its list is taken to hold for this long before it was written.
const SNAPSHOT_REACH: Time = 3 * SECOND;

/// How far a process's perf map and jitdump have been read.
#[derive(Clone, Copy)]
pub struct JitProgress {
    /// All that they said before this time is known. It is `Time::MAX` once nothing more will come.
    pub read_until: Time,
    /// The time from which entries are known to wait in them.
    pub unread_since: Option<Time>,
}

impl JitProgress {
    pub const COMPLETE: Self = Self { read_until: Time::MAX, unread_since: None };

    pub fn has_ended(self) -> bool {
        self.read_until == Time::MAX
    }
}

impl Ranged for JitEntry {
    fn range(&self) -> Range<Address> {
        self.start..self.end()
    }
}

impl Ranged for Renewal {
    fn range(&self) -> Range<Address> {
        self.range.clone()
    }
}

#[derive(Default)]
pub struct JitCode {
    /// The process has a perf map or a jitdump.
    pub has_source: bool,
    pub entries: RangeIndex<JitEntry>,
    pub renewals: RangeIndex<Renewal>,
    pub cut_off: Option<Time>,
    pub is_snapshot: bool,
    /// The nearest first.
    pub ancestors: Vec<(JitId, Time)>,
}

/// An entry that may be the one at an address, and whose it is.
#[derive(Clone, Copy)]
struct Candidate<'a> {
    owner: JitId,
    entry: &'a JitEntry,
    /// An inherited entry is there from the fork on, and comes before the process's own.
    by: Time,
    order: Option<(Time, u32)>,
}

impl JitCode {
    pub fn change(&mut self, change: JitChange) {
        match change {
            JitChange::Renewed(renewal) => self.renewals.add(renewal),
            JitChange::Snapshot => self.is_snapshot = true,
            JitChange::CutOff(time) => {
                self.cut_off = Some(self.cut_off.map_or(time, |known| known.min(time)))
            }
            JitChange::Inherited(from, until) => {
                match self.ancestors.iter().position(|(known, _)| *known == from) {
                    Some(known) => self.ancestors[known].1 = until,
                    None if self.ancestors.len() < MAX_ANCESTORS => {
                        self.ancestors.push((from, until))
                    }
                    None => {}
                }
            }
        }
    }

    /// The function that the process `jit` had at `address` at `time`, and whose entry that is.
    pub fn find<'a>(
        code_of: impl Fn(JitId) -> Option<&'a Self>,
        jit: JitId,
        address: Address,
        time: Time,
    ) -> Result<(JitId, &'a JitEntry), Reason> {
        let ancestors = &code_of(jit).ok_or(Reason::NoJitMap)?.ancestors;
        let mut found = Err(Reason::NoJitMap);
        for &(owner, until) in ancestors.iter().rev().chain(&[(jit, Time::MAX)]) {
            let Some(code) = code_of(owner) else { continue };
            found = match code.find_own(owner, address, time.min(until), found.ok()) {
                Ok(own) => Ok(Candidate { by: own.by.min(until), order: None, ..own }),
                Err(Reason::NoJitMap) => found.and(Err(Reason::NotInJitMap)),
                Err(reason) => Err(reason),
            }
            // A map that is written after the fork need not be about what the child has.
            .and_then(|own| {
                if own.entry.not_before <= until { Ok(own) } else { Err(Reason::NotInJitMap) }
            });
        }
        found.map(|found| (found.owner, found.entry))
    }

    /// The times around `time` at which [`Self::find`] gives the same answer.
    pub fn unchanged_around<'a>(
        code_of: impl Fn(JitId) -> Option<&'a Self>,
        jit: JitId,
        address: Address,
        time: Time,
    ) -> Range<Time> {
        let mut around = 0..Time::MAX;
        let mut split = |at: Time| {
            if at <= time {
                around.start = around.start.max(at)
            } else {
                around.end = around.end.min(at)
            }
        };
        let ancestors = code_of(jit).map_or(&[][..], |code| &code.ancestors);
        for code in ancestors.iter().map(|&(from, _)| from).chain([jit]).filter_map(&code_of) {
            split(code.cut_off.unwrap_or(0));
            for (_, entry) in code.entries.covering(address) {
                split(entry.not_before);
                split(entry.by);
                if code.is_snapshot {
                    split(entry.by.saturating_sub(SNAPSHOT_REACH));
                }
            }
            for (_, renewal) in code.renewals.covering(address) {
                split(renewal.time);
            }
        }
        for &(_, until) in ancestors {
            split(until);
        }
        around
    }

    fn find_own<'a>(
        &'a self,
        owner: JitId,
        address: Address,
        time: Time,
        inherited: Option<Candidate<'a>>,
    ) -> Result<Candidate<'a>, Reason> {
        if self.cut_off.is_some_and(|cut_off| cut_off <= time) {
            return Err(Reason::JitCutOff);
        }
        let own = self.entries.covering(address).map(|(_, entry)| Candidate {
            owner,
            entry,
            by: entry.by,
            order: Some((entry.not_before, entry.serial)),
        });
        let mut covering: Vec<_> = inherited.into_iter().chain(own).collect();
        let is_in_doubt = self.keep_those_of_this_memory(&mut covering, address, time);
        let usable = || covering.iter().filter(|found| !is_in_doubt(found));
        let current = usable().filter(|found| found.by <= time).max_by_key(|found| found.order);
        // A perf map may be written well after the code began to run, even at exit.
        let late = || {
            usable()
                .filter(|found| found.entry.not_before != found.entry.by)
                .min_by_key(|found| found.order)
        };
        let Some(best) = current.or_else(late) else {
            return Err(match covering.iter().any(&is_in_doubt) {
                true => Reason::JitAmbiguous,
                false if self.has_source => Reason::NotInJitMap,
                false => Reason::NoJitMap,
            });
        };
        // Its stubs, which have no arguments in their names, stay where they are.
        let is_method = best.entry.name.as_bytes().ends_with(b")");
        if self.is_snapshot
            && is_method
            && !(best.by.saturating_sub(SNAPSHOT_REACH)..best.by).contains(&time)
        {
            return Err(Reason::JitSnapshot);
        }
        let is_rival = |other: &Candidate<'_>| {
            other.order > best.order
                && other.entry.name != best.entry.name
                && (other.entry.not_before <= time || other.by <= best.by)
        };
        if covering.iter().any(is_rival) { Err(Reason::JitAmbiguous) } else { Ok(*best) }
    }

    /// Drops the entries that are about earlier or later memory than that of `time`. Returns a test
    /// for those that may be, because they were written at about the time of a change.
    fn keep_those_of_this_memory(
        &self,
        covering: &mut Vec<Candidate<'_>>,
        address: Address,
        time: Time,
    ) -> impl Fn(&Candidate<'_>) -> bool + use<> {
        let history =
            History(self.renewals.covering(address).map(|(_, renewal)| renewal).collect());
        let began = history.times(false).filter(|&at| at <= time).max();
        let ended = history.times(true).filter(|&at| at > time).min();
        let is_kept = |found: &Candidate<'_>| {
            Some(found.by) > began && ended.is_none_or(|ended| found.entry.not_before < ended)
        };
        let is_doubtful = |found: &&Candidate<'_>| {
            ended.is_some_and(|ended| found.by > ended)
                || !history.is_of_latest_memory(found, covering, History::DEPTH)
        };
        let doubtful: Vec<_> = covering
            .iter()
            .filter(|found| is_kept(found))
            .filter(is_doubtful)
            .map(|found| found.order)
            .collect();
        covering.retain(is_kept);
        move |found| doubtful.contains(&found.order)
    }
}

/// The renewals at one address.
struct History<'a>(Vec<&'a Renewal>);

impl History<'_> {
    /// Bounds the work for memory that is replaced again and again.
    const DEPTH: u32 = 4;

    fn times(&self, only_replacements: bool) -> impl Iterator<Item = Time> {
        self.0
            .iter()
            .filter(move |renewal| renewal.replaced_code || !only_replacements)
            .map(|renewal| renewal.time)
    }

    /// Whether the entry is about the memory that was there when it was read. One from the time of a
    /// replacement is if the memory before had its own by an earlier look, and under another name.
    fn is_of_latest_memory(
        &self,
        found: &Candidate<'_>,
        all: &[Candidate<'_>],
        depth: u32,
    ) -> bool {
        let replaced = self.times(true).filter(|&at| at < found.by).max();
        let Some(replaced) = replaced.filter(|&at| found.entry.not_before < at && depth > 0) else {
            return true;
        };
        let made = self.times(false).filter(|&at| at < replaced).max();
        let of_memory_before =
            || all.iter().filter(|old| Some(old.by) > made && old.by <= replaced);
        let first = of_memory_before().min_by_key(|old| old.by);
        of_memory_before().all(|old| old.entry.name != found.entry.name)
            && first.is_some_and(|old| {
                old.by < found.entry.not_before && self.is_of_latest_memory(old, all, depth - 1)
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn code(entries: &[(&str, Time, Time)], changes: &[JitChange]) -> JitCode {
        let mut code = JitCode { has_source: true, ..JitCode::default() };
        for (serial, &(name, not_before, by)) in (0..).zip(entries) {
            let (start, name) = (Address(0x100), name.into());
            code.entries.add(JitEntry { serial, start, size: 0x30, name, not_before, by });
        }
        changes.iter().for_each(|change| code.change(change.clone()));
        code
    }

    /// What the last of these processes has at each time.
    fn names_in(processes: &[JitCode], times: &[Time]) -> Vec<String> {
        let last = JitId(processes.len() as u32 - 1);
        let find = |address, time| {
            JitCode::find(|jit| processes.get(jit.0 as usize), last, Address(address), time)
                .map_or_else(|why| format!("{why:?}"), |(_, entry)| entry.name.to_string())
        };
        assert_eq!(find(0x130, 1), "NotInJitMap");
        for &time in times {
            let code_of = |jit: JitId| processes.get(jit.0 as usize);
            let around = JitCode::unchanged_around(code_of, last, Address(0x12f), time);
            assert!(around.contains(&time));
            assert!(around.take(200).all(|other| find(0x12f, other) == find(0x12f, time)));
        }
        times.iter().map(|&time| find(0x12f, time)).collect()
    }

    fn names(entries: &[(&str, Time, Time)], times: &[Time]) -> Vec<String> {
        names_in(&[code(entries, &[])], times)
    }

    fn replaced(time: Time) -> JitChange {
        JitChange::Renewed(Renewal {
            replaced_code: true,
            ..Renewal::new(Address(0)..Address(0x1000), time)
        })
    }

    #[test]
    fn a_name_ends_with_its_memory_and_does_not_reach_back_into_the_memory_before() {
        let code = code(&[("second", 40, 50)], &[replaced(30), replaced(60)]);
        assert_eq!(
            names_in(&[code], &[25, 35, 55, 65]),
            ["NotInJitMap", "second", "second", "NotInJitMap"]
        );
    }

    #[test]
    fn an_entry_from_the_time_of_a_change_is_the_new_memorys_only_if_the_old_has_its_own() {
        let both = code(&[("old", 10, 20), ("new", 28, 32)], &[replaced(30)]);
        assert_eq!(names_in(&[both], &[25, 29, 31, 40]), ["old", "JitAmbiguous", "new", "new"]);
        let one = code(&[("either", 28, 32)], &[replaced(30)]);
        assert_eq!(names_in(&[one], &[25, 40]), ["JitAmbiguous"; 2]);
        for in_a_burst in [("new", 20, 32), ("old", 28, 32)] {
            let code = code(&[("old", 10, 20), in_a_burst], &[replaced(30)]);
            assert_eq!(names_in(&[code], &[40]), ["JitAmbiguous"]);
        }
        let chain = [("first", 1, 5), ("second", 8, 12), ("third", 28, 32)];
        assert_eq!(names_in(&[code(&chain, &[replaced(10), replaced(30)])], &[40]), ["third"]);
        assert_eq!(
            names_in(&[code(&chain[1..], &[replaced(10), replaced(30)])], &[40]),
            ["JitAmbiguous"]
        );
        let skipped = code(&[("old", 10, 20), ("either", 28, 36)], &[replaced(30), replaced(34)]);
        assert_eq!(names_in(&[skipped], &[32, 40]), ["JitAmbiguous"; 2]);
    }

    #[test]
    fn a_map_that_is_older_than_the_exec_names_nothing() {
        let exec = [JitChange::Renewed(Renewal::of_everything(30))];
        assert_eq!(names_in(&[code(&[("old", 0, 20)], &exec)], &[40]), ["NotInJitMap"]);
        assert_eq!(names_in(&[code(&[("new", 0, 35)], &exec)], &[40]), ["new"]);
    }

    #[test]
    fn names_end_where_the_map_was_cut_off() {
        let code = code(&[("first", 10, 20)], &[JitChange::CutOff(30)]);
        assert_eq!(names_in(&[code], &[25, 30]), ["first", "JitCutOff"]);
    }

    #[test]
    fn a_child_has_what_its_parent_had_at_the_fork_until_it_has_its_own() {
        let parent = || code(&[("inherited", 10, 20), ("later", 40, 42)], &[]);
        let forked = JitChange::Inherited(JitId(0), 30);
        let child = code(&[("own", 60, 62)], &[forked, replaced(80)]);
        assert_eq!(
            names_in(&[parent(), child], &[50, 70, 90]),
            ["inherited", "own", "NotInJitMap"]
        );
        let sharer = code(&[], &[JitChange::Inherited(JitId(0), Time::MAX)]);
        assert_eq!(names_in(&[parent(), sharer], &[35, 50]), ["inherited", "later"]);
        let early = code(&[], &[JitChange::Inherited(JitId(0), 5)]);
        assert_eq!(names_in(&[parent(), early], &[50]), ["NotInJitMap"]);
    }

    #[test]
    fn a_reused_address_is_named_by_time_and_unknown_while_in_doubt() {
        let found = names(&[("old", 10, 20), ("new", 40, 50)], &[5, 30, 45, 50]);
        assert_eq!(found, ["old", "old", "JitAmbiguous", "new"]);
    }

    #[test]
    fn rivals_that_were_read_together_name_only_later_samples() {
        assert_eq!(names(&[("a", 10, 20), ("b", 10, 20)], &[5, 25]), ["JitAmbiguous", "b"]);
    }

    #[test]
    fn a_snapshot_names_a_method_only_just_before_it_was_written() {
        let (at, snapshot) = (10 * SECOND, [JitChange::Snapshot]);
        let names = |name| {
            let code = code(&[(name, 0, at)], &snapshot);
            let find = |time| JitCode::find(|_| Some(&code), JitId(0), Address(0x100), time);
            [SECOND, at - SECOND, at + 1].map(|time| find(time).map(drop))
        };
        assert_eq!(
            names("void A.b()"),
            [Err(Reason::JitSnapshot), Ok(()), Err(Reason::JitSnapshot)]
        );
        assert_eq!(names("Interpreter"), [Ok(()); 3]);
    }

    #[test]
    fn an_exact_time_does_not_reach_back() {
        assert_eq!(
            names(&[("a", 20, 20), ("b", 30, 30)], &[19, 29, 30]),
            ["NotInJitMap", "a", "b"]
        );
    }
}
