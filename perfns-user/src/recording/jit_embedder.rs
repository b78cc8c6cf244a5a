//! Writes all that is ever known of the generated code at a recording's sampled addresses. The
//! reader tells it apart by time.

use std::collections::{BTreeSet, VecDeque};

use rustc_hash::{FxHashMap, FxHashSet};

use super::notes::Note;
use crate::capture::{Jits, SLOWEST_PACE};
use crate::clock;
use crate::ids::{Address, JitId, SECOND, Time};
use crate::symbols::{JitChange, JitCode, RangeIndex, Ranged, Reason};

/// By then, a process's files have been read for what they said at a sample's time.
pub const READ_WITHIN: Time = SLOWEST_PACE + SECOND / 2;

#[derive(Default)]
pub struct JitEmbedder {
    jits: FxHashMap<JitId, Needs>,
    named_samples: u64,
}

#[derive(Default)]
struct Needs {
    addresses: BTreeSet<Address>,
    unhandled: Vec<Address>,
    entries: Written,
    renewals: Written,
    wrote_source: bool,
    wrote_cut_off: bool,
    written_ancestors: Vec<(JitId, Time)>,
    /// Samples that have not been counted yet.
    recent_leaves: VecDeque<(Time, Address)>,
    /// Those that a map may still name, as a JVM's does at its exit: the first one's time, and all.
    unlisted_leaves: FxHashMap<Address, (Time, u64)>,
}

/// Which items of a growing index are in the recording.
#[derive(Default)]
struct Written {
    seen: usize,
    indices: FxHashSet<usize>,
}

impl JitEmbedder {
    /// `leaf_at` is the sample's time, if this is its leaf.
    pub fn need(&mut self, jit: JitId, address: Address, leaf_at: Option<Time>) {
        let needs = self.jits.entry(jit).or_default();
        if needs.addresses.insert(address) {
            needs.unhandled.push(address);
        }
        needs.recent_leaves.extend(leaf_at.map(|time| (time, address)));
    }

    pub fn write(&mut self, jits: &Jits, write: &mut dyn FnMut(&Note)) {
        self.need_of_ancestors(jits, write);
        let read_until = clock::now().saturating_sub(READ_WITHIN);
        self.jits.retain(|&jit, needs| {
            // The recorder has forgotten the process, so nothing more will come.
            let Some(code) = jits.code(jit) else { return false };
            needs.write(jit, code, write);
            self.named_samples +=
                needs.count_named(jit, jits, (!jits.has_ended(jit)).then_some(read_until));
            true
        });
    }

    /// Ends the names of the processes whose files have not been read to their end.
    pub fn finish(&mut self, jits: &Jits, write: &mut dyn FnMut(&Note)) {
        self.write(jits, write);
        for (&jit, needs) in &mut self.jits {
            match jits.unread_since(jit) {
                Some(time) if !needs.wrote_cut_off => {
                    write(&Note::of_change(jit, JitChange::CutOff(time)))
                }
                _ => self.named_samples += needs.count_named(jit, jits, None),
            }
        }
    }

    pub fn jits(&self) -> impl Iterator<Item = JitId> {
        self.jits.keys().copied()
    }

    pub fn named_samples(&self) -> u64 {
        self.named_samples
    }

    fn need_of_ancestors(&mut self, jits: &Jits, write: &mut dyn FnMut(&Note)) {
        let mut inherited = Vec::new();
        for (&jit, needs) in &mut self.jits {
            let Some(JitCode { ancestors, .. }) =
                jits.code(jit).filter(|code| !code.ancestors.is_empty())
            else {
                continue;
            };
            if needs.written_ancestors != *ancestors {
                needs.written_ancestors.clone_from(ancestors);
                for &(from, until) in ancestors {
                    write(&Note::of_change(jit, JitChange::Inherited(from, until)));
                }
                needs.unhandled = needs.addresses.iter().copied().collect();
            }
            for &(from, _) in ancestors {
                inherited.extend(needs.unhandled.iter().map(|&address| (from, address)));
            }
        }
        inherited.into_iter().for_each(|(from, address)| self.need(from, address, None));
    }
}

impl Needs {
    fn write(&mut self, jit: JitId, code: &JitCode, write: &mut dyn FnMut(&Note)) {
        if code.has_source && !std::mem::replace(&mut self.wrote_source, true) {
            write(&Note::JitFound(jit));
        }
        if let Some(time) = code.cut_off
            && !std::mem::replace(&mut self.wrote_cut_off, true)
        {
            write(&Note::of_change(jit, JitChange::CutOff(time)));
        }
        let new = std::mem::take(&mut self.unhandled);
        for entry in self.entries.take_needed(&code.entries, &self.addresses, &new) {
            write(&Note::Jit(jit, entry.clone()));
        }
        for renewal in self.renewals.take_needed(&code.renewals, &self.addresses, &new) {
            write(&Note::of_change(jit, JitChange::Renewed(renewal.clone())));
        }
    }

    /// Counts the samples that are newly certain to have a name: all, or those before `until`.
    fn count_named(&mut self, jit: JitId, jits: &Jits, until: Option<Time>) -> u64 {
        let find = |address, time| JitCode::find(|jit| jits.code(jit), jit, address, time);
        let is_due = |(time, _): &mut (Time, Address)| until.is_none_or(|until| *time < until);
        let mut named = 0;
        while let Some((time, address)) = self.recent_leaves.pop_front_if(is_due) {
            match find(address, time) {
                Ok(_) => named += 1,
                Err(Reason::NoJitMap | Reason::NotInJitMap) => {
                    self.unlisted_leaves.entry(address).or_insert((time, 0)).1 += 1
                }
                Err(_) => {}
            }
        }
        if until.is_none() {
            let listed =
                self.unlisted_leaves.extract_if(|&address, (time, _)| find(address, *time).is_ok());
            named += listed.map(|(_, (_, count))| count).sum::<u64>();
        }
        named
    }
}

impl Written {
    /// The new items that cover any of `all`, and the old ones that cover an address in `new`.
    fn take_needed<'a, T: Ranged>(
        &mut self,
        index: &'a RangeIndex<T>,
        all: &BTreeSet<Address>,
        new: &[Address],
    ) -> Vec<&'a T> {
        let first_unseen = std::mem::replace(&mut self.seen, index.all().len());
        let is_sampled = |(_, item): &(usize, &T)| {
            let range = item.range();
            all.range(range.start..).next().is_some_and(|address| *address < range.end)
        };
        let unseen = index.all().iter().enumerate().skip(first_unseen).filter(is_sampled);
        let needed = unseen.chain(new.iter().flat_map(|&address| index.covering(address)));
        needed.filter(|(place, _)| self.indices.insert(*place)).map(|(_, item)| item).collect()
    }
}
