//! Keeps the generated code of the processes that the fetcher follows.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Fetcher, Request};
use crate::clock;
use crate::ids::{JitId, MILLISECOND, Pid, SECOND, Time};
use crate::model::Mapping;
use crate::procfs::Subject;
use crate::symbols::{JitCode, JitEntry};

/// A perf map has no times, so how often it is read is how well reuse of an address is dated.
pub(super) const FASTEST_PACE: Time = 2 * MILLISECOND;
const SLOWEST_PACE: Time = 2 * SECOND;
const SAMPLES_PER_READ: Time = 4;
const PACING_INTERVAL: Time = SECOND / 4;

struct Followed {
    /// `None` until a map or a dump is found.
    code: Option<JitCode>,
    has_ended: bool,
    has_dump: bool,
    samples: Time,
    pace: Time,
}

#[derive(Default)]
pub struct Jits {
    followed: FxHashMap<JitId, Followed>,
    /// As of the latest records, which the model has yet to reach.
    by_pid: FxHashMap<Pid, JitId>,
    next_id: u32,
    paced_at: Time,
}

impl Jits {
    /// Starts following the subject's process, unless that is being done.
    pub fn follow(&mut self, fetcher: &mut Fetcher, subject: Subject) -> JitId {
        *self.by_pid.entry(subject.ids.pid).or_insert_with(|| {
            let jit = JitId(self.next_id);
            self.next_id = self.next_id.wrapping_add(1);
            self.followed.insert(
                jit,
                Followed {
                    code: None,
                    has_ended: false,
                    has_dump: false,
                    samples: 0,
                    pace: FASTEST_PACE,
                },
            );
            fetcher.send(&Request::Follow(jit, subject));
            jit
        })
    }

    pub fn add_dump(&mut self, fetcher: &mut Fetcher, jit: JitId, mapping: &Mapping) {
        if self
            .followed
            .get_mut(&jit)
            .is_some_and(|followed| !std::mem::replace(&mut followed.has_dump, true))
        {
            fetcher.send(&Request::FollowDump(jit, mapping.clone()));
        }
    }

    /// The pid now stands for another process, or for another program.
    pub fn unfollow(&mut self, fetcher: &mut Fetcher, pid: Pid) {
        if let Some(jit) = self.by_pid.remove(&pid) {
            fetcher.send(&Request::Unfollow(jit));
        }
    }

    /// Has every file read one last time.
    pub fn unfollow_all(&mut self, fetcher: &mut Fetcher) {
        self.by_pid.drain().for_each(|(_, jit)| fetcher.send(&Request::Unfollow(jit)));
    }

    pub fn arrived(&mut self, jit: JitId, entries: Vec<JitEntry>) {
        if let Some(followed) = self.followed.get_mut(&jit) {
            let code = followed.code.get_or_insert_default();
            entries.into_iter().for_each(|entry| code.add(entry));
        }
    }

    pub fn ended(&mut self, jit: JitId) {
        self.followed.entry(jit).and_modify(|followed| followed.has_ended = true);
        self.by_pid.retain(|_, other| *other != jit);
    }

    pub fn sampled(&mut self, jit: JitId) {
        self.followed.entry(jit).and_modify(|followed| followed.samples += 1);
    }

    /// Reads each process's file about as often as the process is sampled, and no more.
    pub fn pace(&mut self, fetcher: &mut Fetcher) {
        let elapsed = clock::now() - self.paced_at;
        if elapsed < PACING_INTERVAL {
            return;
        }
        self.paced_at += elapsed;
        for (&jit, followed) in self.followed.iter_mut().filter(|(_, followed)| !followed.has_ended)
        {
            let pace = match std::mem::take(&mut followed.samples) {
                0 => followed.pace * 4,
                samples => SAMPLES_PER_READ * elapsed.min(SECOND) / samples,
            }
            .clamp(FASTEST_PACE, SLOWEST_PACE);
            if pace.max(followed.pace) >= 2 * pace.min(followed.pace) {
                followed.pace = pace;
                fetcher.send(&Request::Pace(jit, pace));
            }
        }
    }

    pub fn code(&self, jit: JitId) -> Option<&JitCode> {
        self.followed.get(&jit)?.code.as_ref()
    }

    pub fn has_ended(&self, jit: JitId) -> bool {
        self.followed.get(&jit).is_none_or(|followed| followed.has_ended)
    }

    /// Forgets the processes that have ended and are not among `live`.
    pub fn tidy(&mut self, live: &FxHashSet<JitId>) {
        self.followed.retain(|jit, followed| !followed.has_ended || live.contains(jit));
    }
}
