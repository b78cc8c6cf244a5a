//! The sink for whatever wants names: it names each sample, filters, and passes it on.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use anyhow::{Result, ensure};

use super::focus::FocusMatches;
use super::memory_sink::{self, MemorySink};
use super::stack::StackId;
use super::waits::Wakers;
use super::{
    Awaited, Filter, Frame, Functions, Item, MappedSample, Metadata, NamedSample, Namer,
    SampleInfo, Sink, Stack, Summary, WokenBy, running_event,
};
use crate::format::file::Header;
use crate::format::records::KERNEL_NAME;
use crate::model::{
    Address, CgroupId, CgroupInfo, Event, EventDescription, Fact, FileStatus, Life, Measure, Usage,
    WaitReason, WaitsFor, Waking,
};
use crate::sys::Text;
use crate::sys::clock::Time;

/// What is done with each named sample.
pub trait Visitor {
    fn visit(&mut self, sample: &mut NamedSample<'_>, functions: &Functions) -> Result<()>;
}

impl<F: FnMut(&mut NamedSample<'_>, &Functions) -> Result<()>> Visitor for F {
    fn visit(&mut self, sample: &mut NamedSample<'_>, functions: &Functions) -> Result<()> {
        self(sample, functions)
    }
}

/// As much of a sample as lies in the wanted time.
struct Part {
    time: Time,
    period: u64,
    /// For a wait that is a stretch of time.
    began_at: Option<Time>,
}

pub struct NamingSink<V> {
    pub visitor: V,
    pub namer: Namer,
    pub summary: Summary,
    pub filter: Filter,
    /// Each of the recording's events, and where it is in the summary if it is shown.
    events: Vec<(EventDescription, Option<usize>)>,
    running_event: Option<usize>,
    wall_offset: Option<i64>,
    kernel_text: Option<Address>,
    /// Of the recording's first item that has a time.
    first_time: Option<Time>,
    /// The samples of a live run whose names are still to come.
    waiting: VecDeque<(SampleInfo, Stack, StackId)>,
    wakers: Wakers,
    memory: MemorySink,
    focus_matches: FocusMatches,
}

impl<V: Visitor> NamingSink<V> {
    pub fn new(namer: Namer, filter: Filter, visitor: V) -> Self {
        let (summary, events, waiting, wakers, memory) = Default::default();
        Self {
            visitor,
            namer,
            summary,
            filter,
            events,
            running_event: None,
            wall_offset: None,
            kernel_text: None,
            first_time: None,
            waiting,
            wakers,
            memory,
            focus_matches: FocusMatches::default(),
        }
    }

    /// Comes after the last recording, and passes on what only its end can tell.
    pub fn conclude(&mut self) -> Result<()> {
        let mut loads = self.summary.loads.take();
        let visit = |sample: &mut NamedSample<'_>| {
            loads.as_mut().map_or(Ok(()), |loads| loads.add_sample(sample))?;
            self.visitor.visit(sample, self.namer.functions())
        };
        std::mem::take(&mut self.memory).conclude(&self.filter, &mut self.summary, visit)?;
        self.summary.loads = loads;
        Ok(())
    }

    /// Takes the sum of some samples that have passed the filters on time, cgroups and reasons.
    pub(super) fn add_sum(&mut self, sum: &mut NamedSample<'_>) -> Result<()> {
        let functions = self.namer.functions();
        self.summary.periods[sum.event_index] += u128::from(sum.period);
        if !self.filter.accepts(sum, functions, &mut self.focus_matches) {
            return Ok(());
        }
        self.summary.samples = self.summary.samples.saturating_add(sum.samples);
        self.visitor.visit(sum, functions)
    }

    fn begin(&mut self, header: &Header) -> Result<()> {
        ensure!(
            header.wall_offset.is_some() || (self.filter.since, self.filter.until) == (None, None),
            "this recording has no time of day: leave out --since and --until, or record with `perf record -k mono`"
        );
        self.namer.begin(header);
        self.running_event = running_event(&header.events);
        self.events = header
            .events
            .iter()
            .map(|event| {
                let is_shown = event.counter.is_shown();
                (event.clone(), is_shown.then(|| self.summary.event_index(event)))
            })
            .collect();
        self.wakers = Wakers::default();
        (self.wall_offset, self.kernel_text, self.first_time) = (header.wall_offset, None, None);
        Ok(())
    }

    fn event(&mut self, time: Time, event: &Event) {
        match event {
            Event::LostSamples(count) if self.is_in_range(time) => {
                self.summary.lost_samples = self.summary.lost_samples.saturating_add(*count)
            }
            Event::Exit(ids) => self.wakers.forget(ids.tid),
            Event::Throttled if self.is_in_range(time) => self.summary.throttles += 1,
            Event::Map { mapping, .. }
                if mapping.path.as_bytes().starts_with(KERNEL_NAME.as_bytes()) =>
            {
                self.kernel_text = Some(Address(mapping.offset.0))
            }
            _ => {}
        }
    }

    fn life(&mut self, time: Time, id: CgroupId, has_started: bool, metadata: &dyn Metadata) {
        // A live sink may run for ever, and shows none.
        let cgroup = metadata.cgroup(id).filter(|_| self.is_in_range(time) && !metadata.is_live());
        let container = cgroup.and_then(|cgroup| cgroup.container.clone());
        let Some((container, wall_time)) = container.zip(self.wall_time(time)) else { return };
        self.summary.see(cgroup);
        if self.filter.accepts_cgroup(cgroup) && self.filter.accepts_place(cgroup.into_iter()) {
            self.summary.lives.push(Life { wall_time, container, has_started });
        }
    }

    /// Applies the filters that need no names.
    fn is_wanted(&mut self, info: &SampleInfo, metadata: &dyn Metadata) -> bool {
        let counter = &self.events[info.event].0.counter;
        self.summary.has_tasks |= counter.measure == Measure::TaskWaitingTime;
        let took = if counter.measure == Measure::TaskWaitingTime {
            0
        } else {
            counter.time_of_sample(info.period)
        };
        self.first_time.get_or_insert(info.time.saturating_sub(took));
        if self.wanted_part(info, metadata).is_none() {
            return false;
        }
        self.summary.taken_samples += 1;
        if !self.filter.accepts_wait(info.wait) {
            return false;
        }
        if info.is_idle()
            && !self.filter.keeps_idle
            && self.events[info.event].0.counter.measures_cpu_use()
        {
            self.summary.idle_samples += 1;
            return false;
        }
        !self.filter.goes_by_cgroup() || {
            let ids = info.nsinfo.as_ref().map(|nsinfo| [nsinfo.cgroup, nsinfo.legacy_cgroup]);
            let both = ids.map(|ids| ids.map(|id| metadata.cgroup(id))).unwrap_or_default();
            let cgroup = CgroupInfo::better(both[0], both[1]);
            // A live sink may run for ever.
            if !metadata.is_live() {
                self.summary.see(cgroup);
            }
            self.filter.accepts_cgroup(cgroup)
                && self.filter.accepts_place(both.into_iter().flatten())
        }
    }

    /// A wait belongs to all the time that it lasted, so the filter may want only some of it. A live
    /// profile cannot await the later parts of long waits, and takes each whole when it comes.
    fn wanted_part(&self, info: &SampleInfo, metadata: &dyn Metadata) -> Option<Part> {
        let SampleInfo { time, period, wait_began_at, .. } = *info;
        let whole = Part { time, period, began_at: (wait_began_at != 0).then_some(wait_began_at) };
        let Some((began_at, offset)) =
            whole.began_at.zip(self.wall_offset).filter(|_| !metadata.is_live())
        else {
            return self.is_in_range(time).then_some(whole);
        };
        let on_our_clock = |wall_time: i64| wall_time.saturating_sub(offset).max(0) as Time;
        let until = self.filter.until.map_or(Time::MAX, on_our_clock);
        let start = began_at.max(self.filter.since.map_or(0, on_our_clock));
        let end = began_at.saturating_add(period).min(until);
        (start < end).then(|| Part {
            time: time.min(until - 1),
            period: end - start,
            began_at: Some(start),
        })
    }

    /// It comes before the filters, since the thread that ends a wait need not be a wanted one.
    fn join_waker(
        &mut self,
        sample: &MappedSample<'_>,
        metadata: &mut dyn Metadata,
    ) -> Option<WokenBy> {
        // A live run's samples can come out of order.
        let (info, waking) = (sample.info, sample.info.waking.filter(|_| !metadata.is_live())?);
        let (stack, functions) = self.namer.name(sample, metadata);
        let Waking::Wakes(woken) = waking else {
            return self.wakers.take(info, stack.wait.as_ref()?.waits_for);
        };
        let name = info.thread_name(metadata.thread_names());
        self.wakers.add(woken, info, name, (stack.id, &stack.frames), functions);
        None
    }

    fn sample(&mut self, sample: MappedSample<'_>, metadata: &mut dyn Metadata) -> Result<()> {
        if self.events[sample.info.event].0.counter.measure == Measure::KillRequests {
            let (stack, functions) = self.namer.name(&sample, metadata);
            memory_sink::join_request(
                sample.info.time,
                &stack.frames,
                functions,
                &mut self.summary.kills,
            );
        }
        if self.filter.drops_samples {
            return Ok(());
        }
        let woken_by = self.join_waker(&sample, metadata);
        if self.events[sample.info.event].1.is_none() || !self.is_wanted(sample.info, metadata) {
            return Ok(());
        }
        if !metadata.is_live()
            || awaited_by(sample.stack, sample.info.time, metadata) == Awaited::Nothing
        {
            return self.pass_on(sample, woken_by.as_ref(), metadata);
        }
        self.waiting.push_back((sample.info.clone(), sample.stack.clone(), sample.stack_id));
        Ok(())
    }

    fn pass_on(
        &mut self,
        sample: MappedSample<'_>,
        woken_by: Option<&WokenBy>,
        metadata: &mut dyn Metadata,
    ) -> Result<()> {
        let info = sample.info;
        let Some(Part { time, period, began_at }) = self.wanted_part(info, metadata) else {
            return Ok(());
        };
        let wall_time = self.wall_time(time);
        let (stack, functions) = self.namer.name(&sample, metadata);
        let (event, Some(event_index)) = &self.events[info.event] else { return Ok(()) };
        let is_task = event.counter.measure == Measure::TaskWaitingTime;
        let is_asleep = is_task || matches!(info.wait, Some(WaitReason::Sleep | WaitReason::Io));
        let wait_stack = stack.wait.as_ref().filter(|_| is_asleep);
        let is_for_lock =
            wait_stack.is_some_and(|it| matches!(it.waits_for, WaitsFor::Lock | WaitsFor::Gil));
        let made_up;
        let comm = match &info.comm {
            Some(comm) => comm,
            None => {
                made_up = name_without_comm(info);
                &made_up
            }
        };
        let mut named = NamedSample {
            time,
            wall_time,
            event,
            event_index: *event_index,
            running_time: (self.running_event == Some(info.event))
                .then(|| event.counter.time_of_sample(info.period)),
            cpu: (info.cpu != u32::MAX).then_some(info.cpu),
            period,
            wait: info.wait,
            wait_began_at: began_at,
            waits_for: wait_stack.map(|stack| stack.waits_for),
            is_idle_wait: wait_stack.is_some_and(|stack| stack.is_idle(info.wait)),
            task_reason: wait_stack.and_then(|stack| stack.task_reason.as_ref()),
            woken_by,
            released_by: woken_by.filter(|_| is_for_lock).map(|it| it.released_by),
            samples: 1,
            first_time: time,
            ids: info.ids,
            is_outside: info.is_outside,
            comm,
            thread_name: info.thread_name(metadata.thread_names()).filter(|_| !is_task),
            process_name: info.leader_comm.as_ref().unwrap_or(comm),
            nsinfo: info.nsinfo.as_deref(),
            cgroup: info.nsinfo.as_ref().and_then(|nsinfo| metadata.cgroup_of(nsinfo)),
            is_complete: (event.has_call_chains && sample.stack.has_user_frames())
                .then_some(stack.is_complete),
            ending: stack.ending,
            labels: stack.labels.as_ref(),
            frames: &stack.frames,
            stack_id: stack.id,
            kernel_text: self.kernel_text,
            thread: sample.thread,
        };
        // It counts only if nothing has replaced it by the end.
        if event.counter.measure == Measure::Heap {
            if self.filter.accepts(&named, functions, &mut self.focus_matches) {
                self.memory.hold(info, &named);
            }
            return Ok(());
        }
        self.summary.periods[*event_index] += u128::from(period);
        if !self.filter.accepts(&named, functions, &mut self.focus_matches) {
            return Ok(());
        }
        self.summary.samples += 1;
        self.summary.loads.as_mut().map_or(Ok(()), |loads| loads.add_sample(&named))?;
        self.memory.hold(info, &named);
        self.visitor.visit(&mut named, functions)
    }

    /// Passes on the waiting samples that have all their names, or with `is_last` all of them.
    fn pass_on_waiting(&mut self, metadata: &mut dyn Metadata, is_last: bool) -> Result<Awaited> {
        let mut most = Awaited::Nothing;
        for (info, stack, stack_id) in std::mem::take(&mut self.waiting) {
            let awaited =
                if is_last { Awaited::Nothing } else { awaited_by(&stack, info.time, metadata) };
            most = most.max(awaited);
            if awaited == Awaited::Nothing {
                self.pass_on(
                    MappedSample {
                        info: &info,
                        stack: &stack,
                        stack_id,
                        thread: None,
                        ticket: None,
                    },
                    None,
                    metadata,
                )?;
            } else {
                self.waiting.push_back((info, stack, stack_id));
            }
        }
        Ok(most)
    }

    /// Keeps the first and the last reading of each wanted cgroup.
    fn add_usage(&mut self, readings: Vec<(CgroupId, Time, Usage)>, metadata: &dyn Metadata) {
        let is_wanted = |cgroup: &&Arc<CgroupInfo>| {
            self.filter.accepts_cgroup(Some(cgroup))
                && self.filter.accepts_place([*cgroup].into_iter())
        };
        for (id, time, usage) in readings {
            if let Some(cgroup) = metadata.cgroup(id).filter(is_wanted)
                && self.is_in_range(time)
            {
                let readings =
                    self.summary.usage.entry((metadata.header().boot_id.clone(), id, usage.level));
                readings.or_insert_with(|| (cgroup.clone(), [(time, usage); 2])).1[1] =
                    (time, usage);
            }
        }
    }

    /// A file that does not say, such as perf's, lasts from its first record to its last.
    fn recorded_time(
        &self,
        readings: &[(CgroupId, Time, Usage)],
        metadata: &dyn Metadata,
    ) -> Range<Time> {
        let Header { recorded, run, .. } = metadata.header();
        recorded.clone().unwrap_or_else(|| {
            // What was idle at the end has only readings there.
            let end = readings.iter().map(|(_, time, _)| *time).fold(metadata.reached(), Time::max);
            let start =
                run.as_ref().map(|run| run.time).filter(|&time| time > 0).or(self.first_time);
            start.unwrap_or(end)..end.saturating_add(1)
        })
    }

    fn wall_time(&self, time: Time) -> Option<i64> {
        self.wall_offset.map(|offset| offset.wrapping_add_unsigned(time))
    }

    fn is_in_range(&self, time: Time) -> bool {
        self.wall_time(time).is_none_or(|time| self.filter.covers(time))
    }
}

impl<V: Visitor> Sink for NamingSink<V> {
    fn accept(&mut self, item: Item<'_>, metadata: &mut dyn Metadata) -> Result<()> {
        match item {
            Item::Begin => {
                self.memory.begin(metadata);
                self.begin(metadata.header())?
            }
            Item::Event(time, Event::Fact(Fact::Memory(fact))) if self.is_in_range(time) => {
                self.memory.fact(time, fact, &self.filter, &mut self.summary, metadata)
            }
            Item::Event(time, &Event::Fact(Fact::Life { cgroup, has_started })) => {
                self.life(time, cgroup, has_started, metadata)
            }
            Item::Event(time, event) => {
                // perf gives what was there before the start the time 0.
                if time > 0 {
                    self.first_time.get_or_insert(time);
                }
                self.event(time, event)
            }
            Item::Sample(sample) => self.sample(sample, metadata)?,
            Item::Delayed(..) | Item::Change(..) | Item::Gap(_) => {}
        }
        Ok(())
    }

    fn awaited(&mut self, metadata: &mut dyn Metadata) -> Result<Awaited> {
        self.pass_on_waiting(metadata, false)
    }

    fn finish(&mut self, metadata: &mut dyn Metadata) -> Result<()> {
        self.pass_on_waiting(metadata, true)?;
        self.memory.finish(metadata);
        // A live run's totals and readings are not those of the samples that were wanted.
        if !metadata.is_live() {
            let readings = metadata.take_usage();
            let recorded = self.recorded_time(&readings, metadata);
            let [start, end] = [recorded.start, recorded.end]
                .map(|time| self.wall_time(time).unwrap_or(time as i64));
            // A segment after the wanted time is read only for the waits that reach back.
            if self.filter.until.is_none_or(|until| start < until) {
                self.summary.losses.add(metadata.losses());
            }
            self.summary.cover.add(start..end, &self.filter);
            self.add_usage(readings, metadata);
        }
        Ok(())
    }
}

/// Asks about every file, because asking is what starts its parsing.
fn awaited_by(stack: &Stack, time: Time, metadata: &mut dyn Metadata) -> Awaited {
    let code_may_grow =
        stack.jit().is_some_and(|jit| metadata.generated_code_progress(jit).read_until <= time);
    let awaited = |frame| {
        let (file, may_be_generated) = match frame {
            Frame::Kernel(_) => (Some(stack.kernel), false),
            Frame::Native(_, Some(mapping)) => (mapping.file, mapping.build_id().is_none()),
            Frame::Native(_, None) | Frame::Runtime(_) | Frame::Gap => (None, false),
        };
        match file.map(|file| metadata.file(file)) {
            Some(FileStatus::Pending) => Awaited::Files,
            _ if may_be_generated && code_may_grow => Awaited::GeneratedCode,
            _ => Awaited::Nothing,
        }
    };
    stack.frames().map(awaited).max().unwrap_or(Awaited::Nothing)
}

/// As perf shows a thread whose name it does not know.
fn name_without_comm(info: &SampleInfo) -> Text {
    match info.ids.tid.0 {
        _ if info.is_outside => "[outside]".into(),
        0 => "swapper".into(),
        tid => format!(":{tid}").into(),
    }
}
