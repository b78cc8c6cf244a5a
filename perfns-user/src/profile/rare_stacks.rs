//! Makes a profile smaller by taking detail from its rarest stacks.
//!
//! Invariant: every sample keeps its event, its cgroup, its process's name and its leaf function,
//! so all totals by those stay exact. A stack that has lost frames is marked where they were.

use super::sums::{Entry, Profile, Site};
use super::{Labels, Map};

/// Stands in a stack for the frames that it has lost. It is no index into the profile's sites.
pub const RARE_CALLERS: u32 = u32::MAX;
/// What outputs call that place.
pub const RARE_CALLERS_NAME: &str = "[rare callers]";

/// What a rare stack keeps.
#[derive(Clone, Copy)]
struct Detail {
    inner_frames: usize,
    outer_frames: usize,
    has_threads_and_addresses: bool,
}

/// Each is tried only if the one before has not freed enough.
const DETAILS: [Detail; 5] = [
    Detail { inner_frames: 16, outer_frames: 16, has_threads_and_addresses: true },
    Detail { inner_frames: 4, outer_frames: 8, has_threads_and_addresses: true },
    Detail { inner_frames: 1, outer_frames: 4, has_threads_and_addresses: true },
    Detail { inner_frames: 1, outer_frames: 0, has_threads_and_addresses: true },
    Detail { inner_frames: 1, outer_frames: 0, has_threads_and_addresses: false },
];

impl Detail {
    fn cut(self, stack: &[u32]) -> Vec<u32> {
        let (inner, outer) = match stack.iter().position(|&site| site == RARE_CALLERS) {
            Some(gap) => (&stack[..gap], &stack[gap + 1..]),
            None if stack.len() <= self.inner_frames + self.outer_frames => return stack.into(),
            None => (stack, stack),
        };
        let inner = &inner[..inner.len().min(self.inner_frames)];
        [inner, &[RARE_CALLERS], &outer[outer.len().saturating_sub(self.outer_frames)..]].concat()
    }
}

impl Profile {
    /// Shrinks to `bytes`, or as far as the invariant allows.
    pub fn give_way(&mut self, bytes: usize) {
        for detail in DETAILS {
            if self.bytes() <= bytes {
                return;
            }
            self.rebuild(&self.heaviest_within(bytes / 2), detail);
        }
    }

    /// For each entry, whether it is among the heaviest ones that together fit in `bytes`.
    fn heaviest_within(&self, bytes: usize) -> Vec<bool> {
        // Events have units of their own, so each counts by its shares.
        let (event, mut totals) =
            (|entry: &Entry<'_>| self.labels[entry.labels].event, Map::<_, f64>::default());
        for entry in self.entries() {
            *totals.entry(event(&entry)).or_default() += entry.weight.period as f64;
        }
        let share = |entry: &Entry<'_>| entry.weight.period as f64 / totals[&event(entry)].max(1.0);
        let mut ranked = Vec::from_iter(self.entries().enumerate());
        ranked.sort_by(|(_, a), (_, b)| share(b).total_cmp(&share(a)));

        let (mut is_heavy, mut taken) = (vec![false; ranked.len()], 0);
        let (mut has_site, mut has_labels) =
            (vec![false; self.sites.len()], vec![false; self.labels.len()]);
        for (index, entry) in ranked {
            let is_new = |seen: &mut bool| usize::from(!std::mem::replace(seen, true));
            let new_sites: usize = (entry.stack.iter())
                .map(|&site| has_site.get_mut(site as usize).map_or(0, is_new))
                .sum();
            taken += Self::ENTRY_BYTES
                + size_of_val(entry.stack)
                + new_sites * Self::SITE_BYTES
                + is_new(&mut has_labels[entry.labels]) * Self::LABELS_BYTES;
            if taken > bytes {
                break;
            }
            is_heavy[index] = true;
        }
        is_heavy
    }

    fn rebuild(&mut self, is_heavy: &[bool], detail: Detail) {
        let old = self.take_sums();
        for (entry, &is_heavy) in old.entries().zip(is_heavy) {
            let is_exact = is_heavy || detail.has_threads_and_addresses;
            let mut stack = if is_heavy { entry.stack.into() } else { detail.cut(entry.stack) };
            self.has_given_way |= !is_exact || stack != entry.stack;
            for site in stack.iter_mut().filter(|site| **site != RARE_CALLERS) {
                let known = &old.sites[*site as usize];
                let kept = if is_exact { known.clone() } else { Site::whole(known.function) };
                *site = self.sites.insert_full(kept).0 as u32;
            }
            let mut labels = old.labels[entry.labels].clone();
            if !is_exact {
                labels = Labels {
                    pid: None,
                    tid: None,
                    comm: None,
                    thread_name: None,
                    of_program: None,
                    ..labels
                };
            }
            let stack = self.intern_stack(&stack);
            self.add_weight(labels, stack, entry.weight, old.label_times[entry.labels]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::FileOffset;
    use crate::profile::{FunctionId, Weight};
    use crate::sys::Pid;

    const LIMIT: usize = 64 << 10;

    fn add(profile: &mut Profile, tid: i32, functions: &[u32], offset: u64) {
        let site = |&function: &u32| {
            let offset = Some(FileOffset(offset));
            profile.sites.insert_full(Site { offset, ..Site::whole(FunctionId(function)) }).0 as u32
        };
        let stack = Vec::from_iter(functions.iter().map(site));
        let labels = Labels { tid: Some(Pid(tid)), ..Labels::default() };
        let stack = profile.intern_stack(&stack);
        profile.add_weight(labels, stack, Weight { period: 3, samples: 1 }, (0, 0));
        if profile.bytes() > LIMIT {
            profile.give_way(LIMIT / 2);
            assert!(profile.bytes() <= LIMIT / 2, "{}", profile.bytes());
        }
    }

    #[test]
    fn leaves_and_hot_stacks_stay_exact_whatever_makes_the_others_rare() {
        let hot = Vec::from_iter(100..160);
        for (threads, offsets, callers) in [(1, 1, 4), (5000, 1, 1), (1, 5000, 1), (5000, 5000, 4)]
        {
            let (mut profile, mut dice) = (Profile::new(&[]), fastrand::Rng::with_seed(1));
            for round in 0..2000 {
                let mut rare = Vec::from_iter((0..60).map(|_| dice.u32(0..callers)));
                rare[0] = round % 4;
                add(&mut profile, dice.i32(0..threads), &rare, dice.u64(0..offsets));
                // The hot stack starts late, when the profile is full already.
                if round >= 1000 {
                    add(&mut profile, 1, &hot, 0);
                }
            }
            let mut by_leaf = Map::<_, u64>::default();
            for Entry { stack, weight, .. } in profile.entries() {
                *by_leaf.entry(profile.function(stack[0]).0).or_default() += weight.samples;
                assert!(stack.len() == 60 || stack.contains(&RARE_CALLERS));
                assert_eq!(weight.period, 3 * u128::from(weight.samples));
            }
            assert_eq!([0, 1, 2, 3, 100].map(|leaf| by_leaf[&leaf]), [500, 500, 500, 500, 1000]);
            let is_hot = |entry: &Entry<'_>| entry.stack.len() == 60 && entry.weight.samples > 900;
            assert!(profile.has_given_way && profile.entries().any(|entry| is_hot(&entry)));
        }
    }
}
