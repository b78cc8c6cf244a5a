//! The first look at each record, ahead of the merge, while its thread may still be there.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};

use super::Pipeline;
use crate::capture::Reply;
use crate::event::{Cause, Event, Fact, Stream, ThreadChange};
use crate::ids::{Ids, Pid, Time};
use crate::model::{Claim, Mapping, NsInfo};
use crate::procfs::Subject;
use crate::tracker::{Record, SeenMapping};
use crate::{clock, containers};

/// The tracked threads as of the latest records, which the model has yet to reach.
#[derive(Default)]
pub struct LiveThreads(FxHashMap<Pid, LiveThread>);

struct LiveThread {
    state: ThreadChange,
    /// It was moved to its cgroup since the last exec, or forked from a thread that was.
    was_moved: bool,
}

impl LiveThreads {
    pub fn nsinfos(&self) -> impl Iterator<Item = &Arc<NsInfo>> {
        self.0.values().map(|thread| &thread.state.nsinfo)
    }

    /// The thread, or else its leader, which has the same mappings.
    fn of(&self, ids: Ids) -> Option<&ThreadChange> {
        let state = |tid| {
            self.0.get(&tid).map(|thread| &thread.state).filter(|state| state.ids.pid == ids.pid)
        };
        state(ids.tid).or_else(|| state(ids.pid))
    }
}

impl Pipeline {
    pub(super) fn take_in(
        &mut self,
        mut records: Vec<(Time, Record)>,
        mut side_band: Vec<(Time, Event)>,
    ) {
        let (mut sightings, mut ended, mut listed) = (Vec::new(), Vec::new(), FxHashSet::default());
        // There are two rings. A file's first sighting has its path, so sightings keep their order.
        records.sort_by_key(|(time, record)| if let Record::Event(_) = record { *time } else { 0 });
        for (time, record) in records {
            match record {
                Record::Mapping(seen) => sightings.push((time, seen)),
                Record::Event(Event::Cgroup { id, path }) => self.cgroups.add(id, path),
                Record::Event(event) => {
                    match &event {
                        Event::Fact(Fact::Thread(change)) => {
                            self.take_thread(change, &mut ended, &mut listed)
                        }
                        // The threads that live are about to be listed again.
                        Event::Gap(Stream::Tracker, true) => self.live.0.clear(),
                        _ => {}
                    }
                    self.merge.push(time, event);
                }
            }
        }
        side_band.sort_by_key(|(time, _)| *time);
        side_band.into_iter().for_each(|(time, event)| self.take_side_band(time, event));
        sightings.into_iter().for_each(|(time, seen)| self.take_sighting(time, &seen));
        // Only now, because what a thread mapped just before its exit still needs its state.
        for tid in ended {
            if self
                .live
                .0
                .get(&tid)
                .is_some_and(|thread| matches!(thread.state.cause, Cause::Exit | Cause::Left))
            {
                self.live.0.remove(&tid);
            }
        }
    }

    fn take_thread(
        &mut self,
        change: &ThreadChange,
        ended: &mut Vec<Pid>,
        listed: &mut FxHashSet<Pid>,
    ) {
        let ids = change.ids;
        let cgroups = |state: &ThreadChange| (state.nsinfo.cgroup, state.nsinfo.legacy_cgroup);
        let before = match change.cause {
            Cause::Exec => change.other_tid.and_then(|tid| self.live.0.remove(&tid)),
            Cause::Fork => None,
            _ => self.live.0.remove(&ids.tid),
        };
        let origin = before.as_ref().or_else(|| self.live.0.get(&change.other_tid?));
        let was_moved = origin.map_or(change.cause != Cause::Existing, |origin| {
            origin.was_moved || cgroups(&origin.state) != cgroups(change)
        });
        let is_same_program =
            |before: &LiveThread| containers::may_run_itself_again(&before.state.comm);
        let starts_new_program =
            change.cause == Cause::Exec && !before.as_ref().is_some_and(is_same_program);
        match (change.cause, &before, &mut self.sampling) {
            (Cause::Exit | Cause::Left, ..) => ended.push(ids.tid),
            (Cause::Exec, Some(before), _) => {
                self.cgroups.saw_exec(&before.state.comm, &change.nsinfo, was_moved)
            }
            // Its mappings were made out of our sight.
            (Cause::Existing | Cause::CgroupMove, None, Some(sampling)) => {
                let is_known =
                    self.model.process(ids.pid).is_some_and(|process| process.is_fully_known);
                if let Some(identity) =
                    change.identity.filter(|_| !is_known && listed.insert(ids.pid))
                {
                    let (proof, cgroup) = (identity.into(), change.nsinfo.cgroup);
                    sampling.listings.ask_for_mappings(Subject { ids, proof, cgroup });
                }
            }
            _ => {}
        }
        self.live.0.insert(
            ids.tid,
            LiveThread { state: change.clone(), was_moved: was_moved && !starts_new_program },
        );
    }

    /// Whether a record of perf's is about no thread, or about one that is tracked.
    fn is_selected(&self, event: &Event) -> bool {
        let is_tracked = |ids: Ids| self.live.of(ids).is_some();
        match *event {
            Event::Fork { parent, child } => is_tracked(parent) || is_tracked(child),
            Event::Exit(ids) => is_tracked(ids) || self.model.thread(ids.tid).is_some(),
            _ => event.ids().is_none_or(is_tracked),
        }
    }

    fn take_side_band(&mut self, time: Time, event: Event) {
        if self.filters_side_band && !self.is_selected(&event) {
            return;
        }
        let Some(sampling) = &mut self.sampling else { return };
        match &event {
            Event::Cgroup { id, path } => return self.cgroups.add(*id, path.clone()),
            Event::Comm { ids, exec: true, .. } => {
                sampling.jits.saw_exec(&mut sampling.fetcher, ids.pid)
            }
            Event::Fork { child, .. } if child.is_leader() => {
                sampling.jits.unfollow(&mut sampling.fetcher, child.pid)
            }
            Event::Gap(Stream::SideBand, false) => {
                sampling.jits.unfollow_all(&mut sampling.fetcher);
                self.tracker.iter_mut().for_each(|tracker| tracker.rescan_all());
            }
            Event::Map { ids, mapping } if ids.is_thread() => {
                let (state, modelled) = (self.live.of(*ids), self.model.thread(ids.tid));
                let identity = state.and_then(|state| state.identity);
                let nsinfo = state.map(|state| &*state.nsinfo).or_else(|| modelled?.nsinfo());
                let witness =
                    sampling.witness(state.map_or(*ids, |state| state.ids), identity, nsinfo, time);
                if let Some(jit) = sampling.capture_early(mapping, witness) {
                    self.merge.push(time, Event::Fact(Fact::Jit { pid: ids.pid, jit: Some(jit) }));
                }
            }
            _ => {}
        }
        self.merge.push(time, event);
    }

    fn take_sighting(&mut self, time: Time, seen: &SeenMapping) {
        let Some(sampling) = &mut self.sampling else { return };
        let mut mapping = Mapping {
            start: seen.start,
            end: seen.end,
            offset: seen.offset,
            time,
            ..Mapping::default()
        };
        let state = self.live.of(seen.ids);
        let witness = sampling.witness(
            seen.ids,
            state.and_then(|state| state.identity),
            state.map(|state| &*state.nsinfo),
            time,
        );
        // The tracker does not know the path that the container used, where debug files are.
        let hint = || {
            let is_it = |known: &&Arc<Mapping>| {
                known.contains(seen.start) && known.load_bias() == mapping.load_bias()
            };
            let mut recent = self.merge.waiting().rev().filter_map(|(_, event)| match event {
                Event::Map { ids, mapping } if ids.pid == seen.ids.pid => {
                    Some(mapping).filter(is_it)
                }
                Event::Listing { ids, mappings, .. } if ids.pid == seen.ids.pid => {
                    mappings.iter().find(is_it)
                }
                _ => None,
            });
            let known = recent
                .next()
                .or_else(|| self.model.process(seen.ids.pid)?.space.find(seen.start).filter(is_it));
            (
                Mapping {
                    path: known.map(|known| known.path.clone()).unwrap_or_default(),
                    ..mapping.clone()
                },
                witness,
            )
        };
        let file = sampling.files.for_sighting(&mut sampling.fetcher, seen, hint);
        let name = sampling.files.name_of(file).unwrap_or_default();
        mapping.claim = sampling.files.build_id_of(file).map_or(Claim::None, Claim::BuildId);
        mapping.path =
            [Mapping::LOST_FOLDER.as_bytes(), name.as_bytes()].concat().as_slice().into();
        (mapping.file, mapping.sighted_inode) = (Some(file), Some(seen.version.inode));
        self.merge.push(time, Event::Sighting { ids: seen.ids, mapping: Arc::new(mapping) });
    }

    pub(super) fn take_replies(&mut self) -> Result<()> {
        let Some(sampling) = &mut self.sampling else { return Ok(()) };
        while let Some(reply) = sampling.next_reply()? {
            match reply {
                Reply::Compared(ids, suspect, equal) => self
                    .merge
                    .push(suspect.time, sampling.comparisons.answered(ids, &suspect, &equal)),
                Reply::Listing { ids, since, mappings: Some(mappings) } => {
                    let mappings = mappings.into_iter().map(Arc::new).collect();
                    self.merge.push(clock::now(), Event::Listing { ids, since, mappings });
                }
                Reply::Described { ids, since, thread: Some((comm, mut nsinfo, cgroup)) } => {
                    if let Some((path, (id, _))) = cgroup.and_then(|path| {
                        Some((path.clone(), containers::open_cgroup(path.as_path()).ok()?))
                    }) {
                        nsinfo.cgroup = id;
                        self.cgroups.add(id, path);
                    }
                    let change = ThreadChange {
                        cause: Cause::Existing,
                        ids,
                        other_tid: None,
                        identity: None,
                        comm,
                        nsinfo: Arc::new(nsinfo),
                    };
                    self.merge.push(since, Event::Fact(Fact::Thread(change)));
                }
                _ => {}
            }
        }
        Ok(())
    }
}
