//! The functions that a runtime has generated, whose addresses it reuses over time.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Reason;
use crate::ids::{Address, Time};
use crate::text::Text;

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

#[derive(Default)]
pub struct JitCode {
    entries: Vec<JitEntry>,
    /// Starts and indices, by the power of two above the entry's size. That bounds how far before
    /// an address the entries that cover it can start.
    by_size: BTreeMap<u64, BTreeSet<(Address, usize)>>,
}

impl JitCode {
    pub fn add(&mut self, entry: JitEntry) {
        let class = u64::from(entry.size).next_power_of_two();
        self.by_size.entry(class).or_default().insert((entry.start, self.entries.len()));
        self.entries.push(entry);
    }

    /// In the order in which they were added.
    pub fn entries(&self) -> &[JitEntry] {
        &self.entries
    }

    /// Every entry that has ever covered `address`.
    pub fn covering(&self, address: Address) -> impl Iterator<Item = &JitEntry> {
        let near = self.by_size.iter().flat_map(move |(&class, starts)| {
            starts.range((Address(address.0.saturating_sub(class)), 0)..=(address, usize::MAX))
        });
        near.map(|&(_, index)| &self.entries[index]).filter(move |entry| address < entry.end())
    }

    /// The function that was at `address` at `time`.
    pub fn find(&self, address: Address, time: Time) -> Result<&JitEntry, Reason> {
        let covering: Vec<_> = self.covering(address).collect();
        let current =
            covering.iter().filter(|entry| entry.by <= time).max_by_key(|entry| entry.serial);
        // A perf map may be written well after the code began to run, even at exit.
        let late = || {
            covering
                .iter()
                .filter(|entry| entry.not_before != entry.by)
                .min_by_key(|entry| entry.serial)
        };
        let best = current.or_else(late).ok_or(Reason::NotInJitMap)?;
        let is_rival = |other: &&JitEntry| {
            other.serial > best.serial
                && other.name != best.name
                && (other.not_before <= time || other.by <= best.by)
        };
        if covering.iter().any(is_rival) { Err(Reason::JitAmbiguous) } else { Ok(best) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(entries: &[(&str, Time, Time)], times: &[Time]) -> Vec<String> {
        let mut code = JitCode::default();
        for (serial, &(name, not_before, by)) in (0..).zip(entries) {
            code.add(JitEntry {
                serial,
                start: Address(0x100),
                size: 0x30,
                name: name.into(),
                not_before,
                by,
            });
        }
        assert_eq!(code.find(Address(0x130), 50).err(), Some(Reason::NotInJitMap));
        let name = |&time| {
            code.find(Address(0x12f), time)
                .map_or_else(|why| format!("{why:?}"), |entry| entry.name.to_string())
        };
        times.iter().map(name).collect()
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
    fn an_exact_time_does_not_reach_back() {
        assert_eq!(
            names(&[("a", 20, 20), ("b", 30, 30)], &[19, 29, 30]),
            ["NotInJitMap", "a", "b"]
        );
    }
}
