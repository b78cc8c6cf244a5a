//! Plays one recording through the model, and passes on the samples that the filter wants.

use std::sync::Arc;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;

use super::resolver::{Context, Naming, Resolver};
use super::{Filter, Frame, Resolved, Summary, Visitor};
use crate::containers::CgroupInfo;
use crate::event::{Event, Sample};
use crate::ids::{Address, CgroupId, Time};
use crate::model::Model;
use crate::recording::{Ending, KERNEL_NAME, Reader};
use crate::sampler::CallGraph;
use crate::symbols::Reason;
use crate::text::Text;

pub struct Playback<'a> {
    reader: &'a Reader,
    filter: &'a Filter,
    naming: &'a mut Naming,
    summary: &'a mut Summary,
    /// Where each of the recording's events is in the summary.
    event_indices: Vec<usize>,
    model: Model,
    resolver: Resolver<'a>,
    cgroups: FxHashMap<CgroupId, Arc<CgroupInfo>>,
    kernel_text: Option<Address>,
    frames: Vec<Frame>,
    /// Its call chains are as the kernel followed them.
    by_frame_pointer: bool,
}

impl<'a> Playback<'a> {
    pub fn new(
        reader: &'a Reader,
        filter: &'a Filter,
        naming: &'a mut Naming,
        summary: &'a mut Summary,
    ) -> Result<Self> {
        ensure!(
            reader.header.wall_offset.is_some() || (filter.since, filter.until) == (None, None),
            "this recording has no time of day: leave out --since and --until, or record with `perf record -k mono`"
        );
        reader
            .catalog
            .start
            .iter()
            .for_each(|start| naming.finder.add_store(start.store.as_path()));
        Ok(Self {
            event_indices: reader
                .header
                .events
                .iter()
                .map(|event| summary.event_index(event))
                .collect(),
            reader,
            filter,
            naming,
            summary,
            model: Model::default(),
            resolver: Resolver::new(reader)?,
            cgroups: reader.catalog.cgroups.clone(),
            kernel_text: None,
            frames: Vec::new(),
            by_frame_pointer: reader
                .catalog
                .start
                .as_ref()
                .is_none_or(|start| start.call_graph == CallGraph::FramePointers),
        })
    }

    pub fn run(mut self, visit: &mut Visitor<'_>) -> Result<Ending> {
        let ending = self.reader.events(&mut |time, event| self.play(time, event, visit))?;
        self.summary.losses.add(self.reader.catalog.losses);
        self.add_usage();
        Ok(ending)
    }

    fn play(&mut self, time: Time, event: &mut Event, visit: &mut Visitor<'_>) -> Result<()> {
        self.model.apply(time, event);
        match event {
            Event::Sample(sample) if self.is_in_range(time) => self.sample(time, sample, visit)?,
            Event::LostSamples(count) if self.is_in_range(time) => {
                self.summary.lost_samples = self.summary.lost_samples.saturating_add(*count);
            }
            Event::Throttled if self.is_in_range(time) => self.summary.throttles += 1,
            Event::Cgroup { id, path } => {
                self.cgroups
                    .entry(*id)
                    .or_insert_with(|| Arc::new(CgroupInfo::from_path(path.clone())));
            }
            Event::Map { mapping, .. }
                if mapping.path.as_bytes().starts_with(KERNEL_NAME.as_bytes()) =>
            {
                self.kernel_text = Some(Address(mapping.offset.0));
            }
            _ => {}
        }
        Ok(())
    }

    fn sample(&mut self, time: Time, sample: &mut Sample, visit: &mut Visitor<'_>) -> Result<()> {
        let (ids, is_outside, wall_time) =
            (sample.ids, self.is_outside(sample), self.wall_time(time));
        let is_idle = ids.pid.0 == 0 && !is_outside;
        if is_idle
            && !self.filter.keeps_idle
            && self.reader.header.events[sample.event].counter.measures_cpu_use()
        {
            self.summary.idle_samples += 1;
            return Ok(());
        }
        let thread = self.model.thread(ids.tid).filter(|_| ids.is_thread());
        let nsinfo = thread.and_then(|thread| thread.nsinfo.clone());
        let cgroup_ids = nsinfo.as_ref().map(|nsinfo| [nsinfo.cgroup, nsinfo.legacy_cgroup]);
        let both = cgroup_ids.map(|ids| ids.map(|id| self.cgroups.get(&id))).unwrap_or_default();
        let cgroup = CgroupInfo::better(both[0], both[1]);
        if !self.filter.accepts_cgroup(cgroup)
            || !self.filter.accepts_place(both.into_iter().flatten())
        {
            return Ok(());
        }
        let comm = thread.and_then(|thread| thread.comm.clone());
        let comm = comm.unwrap_or_else(|| name_without_comm(sample, is_outside));
        let leader = self.model.thread(ids.pid).and_then(|leader| leader.comm.as_ref());
        let process_name = leader.unwrap_or(&comm).clone();

        let process = self.model.process(ids.pid).filter(|_| ids.is_thread());
        let by_frame_pointer = self.by_frame_pointer && sample.user_stack.is_none();
        process.into_iter().for_each(|process| self.resolver.unwind(self.naming, sample, process));
        let ns_pid = nsinfo.as_ref().map(|nsinfo| nsinfo.ns_pid.0).filter(|&pid| pid != 0);
        let owner = process.map(|process| (process, ns_pid.unwrap_or(ids.pid.0 as u32)));
        let owner = owner.ok_or(if is_outside { Reason::Outsider } else { Reason::NoMapping });
        let context = Context { time, owner, kernel: self.model.kernel, by_frame_pointer };
        let lacks_a_frame = self.resolver.resolve(self.naming, sample, context, &mut self.frames);

        let (event, functions) = (&self.reader.header.events[sample.event], &self.naming.functions);
        let has_user_stack = event.has_call_chains && !sample.user_frames().is_empty();
        let has_first = || self.frames.iter().any(|frame| functions[frame.function].is_first);
        let mut resolved = Resolved {
            time,
            wall_time,
            event,
            event_index: self.event_indices[sample.event],
            cpu: (sample.cpu != u32::MAX).then_some(sample.cpu),
            period: sample.period,
            ids,
            is_outside,
            comm,
            process_name,
            nsinfo,
            cgroup: cgroup.cloned(),
            is_complete: has_user_stack
                .then(|| !lacks_a_frame && (sample.unwound_fully || has_first())),
            frames: &self.frames,
            kernel_text: self.kernel_text,
            thread: ids.is_thread().then(|| self.model.entry(ids).0),
        };
        self.summary.periods[resolved.event_index] += u128::from(resolved.period);
        if !self.filter.accepts(&resolved, functions) {
            return Ok(());
        }
        self.summary.samples += 1;
        visit(&mut resolved, functions)
    }

    /// Keeps the first and the last reading of each wanted cgroup.
    fn add_usage(&mut self) {
        let is_wanted = |cgroup: &&Arc<CgroupInfo>| {
            self.filter.accepts_cgroup(Some(cgroup))
                && self.filter.accepts_place([*cgroup].into_iter())
        };
        for &(id, time, usage) in &self.reader.catalog.usage {
            if let Some(cgroup) = self.cgroups.get(&id).filter(is_wanted)
                && self.is_in_range(time)
            {
                let readings = self.summary.usage.entry((self.reader.header.boot_id.clone(), id));
                readings.or_insert_with(|| (cgroup.clone(), [(time, usage); 2])).1[1] =
                    (time, usage);
            }
        }
    }

    fn wall_time(&self, time: Time) -> Option<i64> {
        self.reader.header.wall_offset.map(|offset| offset.wrapping_add_unsigned(time))
    }

    fn is_in_range(&self, time: Time) -> bool {
        self.wall_time(time).is_none_or(|time| self.filter.covers(time))
    }

    /// perf gives pid 0 to the idle task and to every task outside the recorder's pid namespace.
    fn is_outside(&self, sample: &Sample) -> bool {
        let has_user_code = !sample.user_frames().is_empty() || sample.user_stack.is_some();
        let start = self.reader.catalog.start.as_ref();
        let by_default = || has_user_code || start.is_some_and(|start| !start.sees_every_task);
        sample.ids.pid.0 == 0
            && self.model.pid_zero_is_outside(sample.cpu).unwrap_or_else(by_default)
    }
}

/// As perf shows a thread whose name it does not know.
fn name_without_comm(sample: &Sample, is_outside: bool) -> Text {
    match sample.ids.tid.0 {
        _ if is_outside => "[outside]".into(),
        0 => "swapper".into(),
        tid => format!(":{tid}").into(),
    }
}
