//! The part of the naming sink that takes the facts of memory, and works out what is still resident.

use std::sync::Arc;

use anyhow::Result;

use super::memory::{Kill, Resident, Totals};
use super::{
    Filter, Functions, Metadata, NamedFrame, NamedSample, SampleInfo, StackCache, StackId, Summary,
    waiter,
};
use crate::model::{CgroupInfo, Measure, MemoryFact, ProgramLabels};
use crate::sys::Text;
use crate::sys::clock::{SECOND, Time};

/// After a longer time that was not recorded, frees may be missing.
const LONGEST_GAP: Time = 45 * SECOND;

#[derive(Default)]
pub struct MemorySink {
    /// In the order of `Measure::TAKEN_AND_KEPT`.
    kept: [Resident<Held>; 2],
    frames: StackCache<Arc<[NamedFrame]>>,
    /// The end of the recordings so far, and what turns it into a time of day.
    reached: Time,
    wall_offset: Option<i64>,
}

/// A sample with its names, which outlast its recording.
struct Held {
    info: SampleInfo,
    names: [Text; 2],
    labels: Option<Arc<ProgramLabels>>,
    cgroup: Option<Arc<CgroupInfo>>,
    frames: Arc<[NamedFrame]>,
    stack_id: StackId,
    is_complete: Option<bool>,
}

impl MemorySink {
    pub fn begin(&mut self, metadata: &dyn Metadata) {
        let start = metadata.header().recorded.as_ref().map_or(0, |recorded| recorded.start);
        if start.abs_diff(self.reached) > LONGEST_GAP {
            self.kept = Default::default();
        }
        self.wall_offset = metadata.header().wall_offset;
    }

    pub fn finish(&mut self, metadata: &dyn Metadata) {
        self.reached = metadata.header().recorded.as_ref().map_or(metadata.reached(), |it| it.end);
    }

    /// It is in the wanted time.
    pub fn fact(
        &mut self,
        time: Time,
        fact: &MemoryFact,
        filter: &Filter,
        summary: &mut Summary,
        metadata: &dyn Metadata,
    ) {
        if filter.goes_by_cgroup() && !metadata.is_live() {
            fact.cgroups()
                .iter()
                .filter_map(|&id| metadata.cgroup(id))
                .for_each(|it| summary.see(Some(it)));
        }
        let is_wanted = |cgroup: Option<&Arc<CgroupInfo>>| {
            filter.accepts_cgroup(cgroup) && filter.accepts_place(cgroup.into_iter())
        };
        match *fact {
            MemoryFact::Freed { id, is_at_exit } => {
                for kept in self.kept.iter_mut().filter(|kept| kept.has(id)) {
                    if is_at_exit {
                        kept.note_ending(time);
                    }
                    kept.free(id, time);
                }
            }
            MemoryFact::Began => self.kept = Default::default(),
            // A live sink may run for ever, and shows neither of the following.
            _ if metadata.is_live() => {}
            MemoryFact::Killed(ref victim) => {
                self.kept.iter_mut().for_each(|kept| kept.note_ending(time));
                summary.kills.extend(
                    Some(Kill::new(time, victim, metadata))
                        .filter(|it| is_wanted(it.cgroup.as_ref())),
                );
            }
            MemoryFact::Usage(id, usage) => {
                let Some(cgroup) = metadata.cgroup(id).filter(|it| is_wanted(Some(it))) else {
                    return;
                };
                let time = self.wall_offset.unwrap_or(0).wrapping_add_unsigned(time);
                let known = summary.memory.entry((metadata.header().boot_id.clone(), id));
                let totals = known.and_modify(|totals| totals.add(time, usage));
                totals.or_insert_with(|| Totals::new(cgroup.clone(), time, usage)).cgroup =
                    cgroup.clone();
            }
        }
    }

    /// Takes a sample that has passed the filter.
    pub fn hold(&mut self, info: &SampleInfo, sample: &NamedSample<'_>) {
        let is_its = |measures: &[Measure; 2]| measures.contains(&sample.event.counter.measure);
        let (Some(index), 1..) = (Measure::TAKEN_AND_KEPT.iter().position(is_its), info.memory_id)
        else {
            return;
        };
        let stack_id = sample.stack_id;
        let known = self.frames.get(stack_id).cloned();
        let held = Held {
            info: info.clone(),
            names: [sample.comm.clone(), sample.process_name.clone()],
            cgroup: sample.cgroup.cloned(),
            labels: sample.labels.cloned(),
            frames: known
                .unwrap_or_else(|| self.frames.insert(stack_id, sample.frames.into()).clone()),
            stack_id,
            is_complete: sample.is_complete,
        };
        self.kept[index].add(info.memory_id, info.time, info.period, held);
    }

    /// Passes on what has not been freed, as samples at the end of the wanted time.
    pub fn conclude(
        self,
        filter: &Filter,
        summary: &mut Summary,
        mut visit: impl FnMut(&mut NamedSample<'_>) -> Result<()>,
    ) -> Result<()> {
        let offset = self.wall_offset.unwrap_or(0);
        let until = filter.until.map(|until| until.saturating_sub(offset).max(1) as Time);
        let time = until.map_or(self.reached, |until| until.min(self.reached)).saturating_sub(1);
        let may_look_back = until.is_none_or(|until| until >= self.reached);
        let events = Measure::TAKEN_AND_KEPT.map(|[_, kept]| summary.event_of(kept));
        let kept = self.kept.into_iter().zip(events).filter_map(|(kept, event)| {
            Some(std::iter::repeat(event?).zip(kept.take(time, may_look_back)))
        });
        for (event_index, held) in kept.flatten() {
            let Held { info, names: [comm, process_name], .. } = &held;
            summary.periods[event_index] += u128::from(info.period);
            visit(&mut NamedSample {
                time,
                wall_time: self.wall_offset.map(|offset| offset.wrapping_add_unsigned(time)),
                event: &summary.events[event_index],
                event_index,
                running_time: None,
                cpu: None,
                period: info.period,
                wait: None,
                wait_began_at: None,
                waits_for: None,
                is_idle_wait: false,
                task_reason: None,
                woken_by: None,
                released_by: None,
                samples: 1,
                first_time: time,
                ids: info.ids,
                is_outside: info.is_outside,
                comm,
                thread_name: None,
                process_name,
                nsinfo: info.nsinfo.as_deref(),
                cgroup: held.cgroup.as_ref(),
                frames: &held.frames,
                stack_id: held.stack_id,
                is_complete: held.is_complete,
                ending: None,
                labels: held.labels.as_ref(),
                kernel_text: None,
                thread: None,
            })?;
        }
        Ok(())
    }
}

/// Gives the last kill the stack of this sample, which follows it at once.
pub fn join_request(time: Time, frames: &[NamedFrame], functions: &Functions, kills: &mut [Kill]) {
    const SOON: Time = SECOND / 10;
    let is_its = |kill: &&mut Kill| kill.request.is_empty() && time.wrapping_sub(kill.time) < SOON;
    if let Some(kill) = kills.last_mut().filter(is_its) {
        kill.request =
            frames[waiter(frames, functions)..].iter().map(|frame| frame.function).collect();
    }
}
