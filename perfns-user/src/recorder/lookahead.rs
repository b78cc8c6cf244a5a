//! The first look at each record, ahead of the merge, while its thread may still be there.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::stream::Stream;
use super::{Batch, LiveMetadata};
use crate::capture::{Capture, FileAccess, ThreadRef};
use crate::containers::{is_client, may_run_itself_again};
use crate::model::{
    Cause, Channel, Event, Fact, Ids, Mapping, Model, NsInfo, SeenMapping, SentCode, ThreadChange,
};
use crate::sys::clock::Time;
use crate::sys::{Pid, Text};
use crate::tracker::TrackerRecord;

/// The tracked threads as of the latest records, which the model has yet to reach.
#[derive(Default)]
pub struct Lookahead {
    threads: FxHashMap<Pid, LatestThread>,
    /// The perf events see the whole machine, of which only the tracked threads are wanted.
    pub filters_side_band: bool,
    /// The last such program that was run.
    pub engine_client: Option<Text>,
}

struct LatestThread {
    state: ThreadChange,
    /// It was moved to its cgroup since the last exec, or forked from a thread that was.
    was_moved: bool,
}

impl Lookahead {
    pub fn nsinfos(&self) -> impl Iterator<Item = &Arc<NsInfo>> {
        self.threads.values().map(|thread| &thread.state.nsinfo)
    }

    /// Has what may be about to vanish captured, and moves the batch into the stream's merge.
    pub fn take(&mut self, batch: &mut Batch, stream: &mut Stream) {
        let (mut sightings, mut ended, mut listed) = (Vec::new(), Vec::new(), FxHashSet::default());
        // There are two rings. A file's first sighting has its path, so sightings keep their order.
        batch.tracked.sort_by_key(
            |(time, record)| if let TrackerRecord::Event(_) = record { *time } else { 0 },
        );
        for (time, record) in batch.tracked.drain(..) {
            match record {
                TrackerRecord::Mapping(seen) => sightings.push((time, seen)),
                TrackerRecord::Event(Event::Cgroup { id, path }) => {
                    stream.metadata.cgroups.add(id, path)
                }
                TrackerRecord::Event(event) => {
                    match &event {
                        Event::Fact(Fact::Thread(change)) => {
                            ended.extend(has_ended(change).then_some(change.ids.tid));
                            self.take_thread(
                                change,
                                &mut listed,
                                &stream.model,
                                &mut stream.metadata,
                            );
                        }
                        // The threads that live are about to be listed again.
                        Event::Gap(Channel::Tracker, true) => self.threads.clear(),
                        _ => {}
                    }
                    stream.merge.push(time, event);
                }
            }
        }
        batch.side_band.sort_by_key(|(time, _)| *time);
        for (time, event) in batch.side_band.drain(..) {
            self.take_side_band(time, event, stream);
        }
        for (time, seen) in sightings {
            self.take_sighting(time, &seen, stream);
        }
        // Only now, because what a thread mapped just before its exit still needs its state.
        for tid in ended {
            if self.threads.get(&tid).is_some_and(|thread| has_ended(&thread.state)) {
                self.threads.remove(&tid);
            }
        }
        // Another CPU's sample may refer to it with an earlier time.
        batch.samples.retain(|(time, event)| {
            let Event::RuntimeCode(sent) = event else { return true };
            self.take_code(*time, sent, stream);
            false
        });
        stream.metadata.capture.iter_mut().for_each(|capture| capture.saw_samples(&batch.samples));
        stream.merge.append(&mut batch.samples);
    }

    /// The thread, or else its leader, which has the same mappings.
    fn of(&self, ids: Ids) -> Option<&ThreadChange> {
        let state = |tid| {
            self.threads
                .get(&tid)
                .map(|thread| &thread.state)
                .filter(|state| state.ids.pid == ids.pid)
        };
        state(ids.tid).or_else(|| state(ids.pid))
    }

    /// `listed` are the processes whose mappings have been asked for in this batch.
    fn take_thread(
        &mut self,
        change: &ThreadChange,
        listed: &mut FxHashSet<Pid>,
        model: &Model,
        metadata: &mut LiveMetadata,
    ) {
        let ids = change.ids;
        if change.cause == Cause::Exec && is_client(change.comm.as_bytes()) {
            self.engine_client = Some(change.comm.clone());
        }
        if let (Some(capture), Some(identity)) = (&mut metadata.capture, change.identity)
            && ids.is_leader()
            && matches!(
                change.cause,
                Cause::Existing | Cause::Fork | Cause::Exec | Cause::CgroupMove
            )
        {
            capture.probe(ThreadRef { ids, proof: identity.into(), cgroup: change.nsinfo.cgroup });
        }
        let cgroups = |state: &ThreadChange| (state.nsinfo.cgroup, state.nsinfo.legacy_cgroup);
        let before = match change.cause {
            Cause::Exec => change.other_tid.and_then(|tid| self.threads.remove(&tid)),
            Cause::Fork => None,
            _ => self.threads.remove(&ids.tid),
        };
        let origin = before.as_ref().or_else(|| self.threads.get(&change.other_tid?));
        let was_moved = origin.map_or(change.cause != Cause::Existing, |origin| {
            origin.was_moved || cgroups(&origin.state) != cgroups(change)
        });
        let is_same_program = |before: &LatestThread| may_run_itself_again(&before.state.comm);
        let starts_new_program =
            change.cause == Cause::Exec && !before.as_ref().is_some_and(is_same_program);
        match (change.cause, &before, &mut metadata.capture) {
            (Cause::Exec, Some(before), _) => {
                metadata.cgroups.saw_exec(&before.state.comm, &change.nsinfo, was_moved)
            }
            // Its mappings were made out of our sight.
            (Cause::Existing | Cause::CgroupMove, None, Some(capture)) => {
                let is_known = model.process(ids.pid).is_some_and(|process| process.is_fully_known);
                if let Some(identity) =
                    change.identity.filter(|_| !is_known && listed.insert(ids.pid))
                {
                    capture.listings.ask_for_mappings(ThreadRef {
                        ids,
                        proof: identity.into(),
                        cgroup: change.nsinfo.cgroup,
                    });
                }
            }
            _ => {}
        }
        self.threads.insert(
            ids.tid,
            LatestThread { state: change.clone(), was_moved: was_moved && !starts_new_program },
        );
    }

    /// Whether a record of perf's is about no thread, or about one that is tracked.
    fn is_selected(&self, event: &Event, model: &Model) -> bool {
        let is_tracked = |ids: Ids| self.of(ids).is_some();
        match *event {
            Event::Fork { parent, child } => is_tracked(parent) || is_tracked(child),
            Event::Exit(ids) => is_tracked(ids) || model.thread(ids.tid).is_some(),
            _ => event.ids().is_none_or(is_tracked),
        }
    }

    fn take_side_band(&self, time: Time, event: Event, stream: &mut Stream) {
        let Stream { merge, model, metadata, .. } = stream;
        let Some(capture) = &mut metadata.capture else { return };
        if self.filters_side_band && !self.is_selected(&event, model) {
            return;
        }
        match &event {
            Event::Cgroup { id, path } => return metadata.cgroups.add(*id, path.clone()),
            Event::Map { ids, mapping } if ids.is_thread() => {
                let state = self.of(*ids);
                let identity = state.and_then(|state| state.identity);
                let nsinfo =
                    state.map(|state| &*state.nsinfo).or_else(|| model.thread(ids.tid)?.nsinfo());
                let access = capture.access_rules.access(
                    state.map_or(*ids, |state| state.ids),
                    identity,
                    nsinfo,
                    time,
                );
                if let Some(jit) = capture.saw_mapping(mapping, access) {
                    merge.push(time, Event::Fact(Fact::Jit { pid: ids.pid, jit: Some(jit) }));
                }
            }
            event => capture.saw_task(event),
        }
        merge.push(time, event);
    }

    fn take_code(&self, time: Time, sent: &SentCode, stream: &mut Stream) {
        if let Some(capture) = &mut stream.metadata.capture {
            let access = self.access(sent.ids, time, capture);
            stream.samples.stacks.runtime_code.take(sent, capture, access);
        }
    }

    fn access(&self, ids: Ids, time: Time, capture: &Capture) -> FileAccess {
        let state = self.of(ids);
        capture.access_rules.access(
            ids,
            state.and_then(|state| state.identity),
            state.map(|state| &*state.nsinfo),
            time,
        )
    }

    fn take_sighting(&self, time: Time, seen: &SeenMapping, stream: &mut Stream) {
        let Stream { merge, model, metadata, .. } = stream;
        let Some(capture) = &mut metadata.capture else { return };
        let (ids, access) = (seen.ids, self.access(seen.ids, time, capture));
        let namespace = self.of(ids).map_or(0, |state| state.nsinfo.mount_ns_id);
        let path = |sighted: &Mapping| {
            let is_it = |known: &&Arc<Mapping>| {
                known.contains(sighted.start) && known.load_bias() == sighted.load_bias()
            };
            let recent = merge.waiting().rev().find_map(|(_, event)| match event {
                Event::Map { ids: of, mapping } if of.pid == ids.pid => Some(mapping).filter(is_it),
                Event::Listing { ids: of, mappings, .. } if of.pid == ids.pid => {
                    mappings.iter().find(is_it)
                }
                _ => None,
            });
            let known =
                recent.or_else(|| model.process(ids.pid)?.space.find(sighted.start).filter(is_it));
            known.map(|known| known.path.clone())
        };
        let mapping = Arc::new(capture.sighted(time, seen, access, namespace, path));
        merge.push(time, Event::Sighting { ids, mapping });
    }
}

fn has_ended(state: &ThreadChange) -> bool {
    matches!(state.cause, Cause::Exit | Cause::Left)
}
