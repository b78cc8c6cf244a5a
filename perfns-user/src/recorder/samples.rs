//! Turns the kernel's samples into the stream's. One whose stack must wait keeps its place, and holds
//! up no other.

use std::collections::BTreeSet;

use anyhow::Result;
use perfns_common::unwind::Cursor;
use rustc_hash::FxHashMap;

use super::LiveMetadata;
use super::runtime_frames::Origin;
use super::stack_maker::{Blocker, Draft, Lack, StackMaker};
use super::waits::WaitId;
use crate::capture::{Capture, Files};
use crate::model::{Address, CallGraph, Channel, Event, Ids, Merge, Model, RawSample, UserStack};
use crate::profile::{Item, MappedSample, SampleInfo, Sink, Stack, StackTable, Ticket};
use crate::sys::clock::Time;
use crate::sys::{KernelFaults, Pid};
use crate::unwind::SharedCopy;

/// Past this, samples stop waiting for files, and their stacks end where a file is missing.
const MAX_DELAYED_BYTES: usize = 64 << 20;

/// Which samples are passed on.
#[derive(Clone, Copy, Default)]
pub struct SampleRules {
    pub keeps_idle: bool,
    /// A thread may have inherited events and been given its own as well.
    pub may_come_twice: bool,
    /// The sample program reads runtimes' frames, so a sample that lacks them gets a reason.
    pub has_runtime_frames: bool,
}

#[derive(Default)]
pub struct Samples {
    rules: SampleRules,
    table: StackTable,
    pub stacks: StackMaker,
    /// How many samples have come with a copy of their stack.
    pub copies: u64,
    /// How many were taken while records were being lost, and so lack names or a container.
    pub in_gaps: u64,
    /// The finished stacks of the waits that go on.
    pub kept_stacks: Vec<(WaitId, Stack)>,
    delayed: FxHashMap<Blocker, Vec<Delayed>>,
    delayed_bytes: usize,
    /// Each thread's last delayed copy, which its next one is compared with.
    last_copies: FxHashMap<Pid, SharedCopy>,
    last_ticket: Ticket,
}

struct Delayed {
    ticket: Ticket,
    info: SampleInfo,
    draft: Draft,
    /// What is still to be unwound.
    rest: Option<(Cursor, SharedCopy)>,
    kept_for: Option<WaitId>,
}

impl Delayed {
    fn bytes(&self) -> usize {
        let copied = self.rest.as_ref().map_or(0, |(_, copy)| copy.own_bytes);
        size_of::<Self>()
            + self.draft.lack.code.as_ref().map_or(0, |code| code.bytes.len())
            + copied
            + self.draft.walks.bytes()
    }
}

/// Attached to a thread: for each event and CPU, the perf event whose samples count.
#[derive(Default)]
struct OwnPerfEvents(Vec<(usize, u32, u64)>);

impl OwnPerfEvents {
    fn accepts(&mut self, sample: &RawSample) -> bool {
        match self.0.iter().find(|(event, cpu, _)| (*event, *cpu) == (sample.event, sample.cpu)) {
            Some((.., perf_event)) => *perf_event == sample.perf_event,
            None => {
                self.0.push((sample.event, sample.cpu, sample.perf_event));
                true
            }
        }
    }
}

impl Samples {
    pub fn new(rules: SampleRules) -> Self {
        let mut samples = Self { rules, ..Self::default() };
        samples.stacks.reads_runtimes = rules.has_runtime_frames;
        samples
    }

    /// `model` is as of `time`, and `upcoming` has the events after it.
    pub fn add(
        &mut self,
        time: Time,
        mut sample: RawSample,
        model: &mut Model,
        upcoming: &Merge<Event>,
        metadata: &mut LiveMetadata,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if let (true, Some(capture)) = (sample.ids.is_thread(), &mut metadata.capture) {
            let (thread, process) = model.entry(sample.ids);
            if self.rules.may_come_twice
                && sample.wait.is_none()
                && !thread.attachments().get_or_insert_with(OwnPerfEvents::default).accepts(&sample)
            {
                return Ok(());
            }
            if process.in_exec {
                sample.frames.truncate(sample.kernel_frames);
                sample.frames.resize(sample.frames.len().max(1), Address(0));
                (sample.user_stack, sample.walks, sample.unwound_fully) = (None, None, false);
            }
            capture.sampled(model, upcoming, time, &sample);
        }
        let run = metadata.header.run.as_ref();
        let by_frame_pointer = run.is_none_or(|run| run.call_graph == CallGraph::FramePointers);
        let info = SampleInfo::new(time, &sample, model, run.is_none_or(|run| run.sees_every_task));
        if info.is_idle() && !self.rules.keeps_idle {
            return Ok(());
        }
        self.in_gaps +=
            u64::from(model.is_in_gap(Channel::SideBand) || model.is_in_gap(Channel::Tracker));
        if let Some(nsinfo) = &info.nsinfo {
            metadata.cgroups.sampled(nsinfo);
        }
        let stack = Stack { by_frame_pointer, ..Stack::take_from(&mut sample, &info, model) };
        let mut draft = self.stacks.begin(stack, sample.walks.take(), &info, metadata);
        draft.may_wait = self.delayed_bytes < MAX_DELAYED_BYTES;

        if let (Some(capture), Ok(code)) = (&mut metadata.capture, &draft.stack.code)
            && (sample.object_type.is_some() || capture.descriptions.may_look_up_code(&code.space))
        {
            let since = model.process(info.ids.pid).map_or(0, |process| process.space_since);
            // One lookup serves many samples, so it goes through the thread that is likely to last longest.
            let through = |ids| capture.access_rules.for_thread_in(model, ids, time).thread;
            let thread =
                through(Ids { tid: info.ids.pid, ..info.ids }).or_else(|| through(info.ids));
            draft.origin =
                Some(Origin::new((info.ids.pid, since), time, thread, sample.object_type));
        }
        let kept_for = sample.keeps_stack_for.map(|since| (info.ids.tid, since));
        let (mut awaited, mut rest) = (None, None);
        if let Some(UserStack { cursor, memory, lacking, code }) = sample.user_stack.as_deref_mut()
        {
            self.copies += 1;
            draft.lack = Lack { rule: *lacking, code: code.take() };
            awaited = self.stacks.unwind(&mut draft, cursor, memory, metadata);
            if awaited.is_some() {
                let last = self.last_copies.entry(info.ids.tid).or_default();
                *last = SharedCopy::new(memory, cursor.sp(), last);
                rest = Some((*cursor, last.clone()));
            }
        }
        if let Some(blocker) = awaited.or_else(|| self.stacks.finish(&mut draft, metadata)) {
            self.last_ticket.0 += 1;
            sink.accept(Item::Delayed(self.last_ticket, &info, &draft.stack), metadata)?;
            self.delay(blocker, Delayed { ticket: self.last_ticket, info, draft, rest, kept_for });
            return Ok(());
        }
        self.kept_stacks.extend(kept_for.map(|wait| (wait, draft.stack.clone())));
        let ((stack_id, stack), thread) =
            (self.table.intern(draft.stack), model.thread_mut(info.ids));
        let sample = MappedSample { info: &info, stack, stack_id, thread, ticket: None };
        sink.accept(Item::Sample(sample), metadata)
    }

    /// Passes on the delayed samples whose files have come, or without `may_wait` all of them.
    pub fn retry(
        &mut self,
        may_wait: bool,
        metadata: &mut LiveMetadata,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let is_due = |blocker: &Blocker, _: &mut _| !may_wait || blocker.is_over(metadata);
        let due: Vec<_> =
            self.delayed.extract_if(is_due).flat_map(|(_, samples)| samples).collect();
        for mut sample in due {
            self.delayed_bytes -= sample.bytes();
            let Delayed { draft, rest, .. } = &mut sample;
            draft.may_wait = may_wait;
            let awaited = rest
                .as_mut()
                .and_then(|(cursor, copy)| self.stacks.unwind(draft, cursor, copy, metadata));
            rest.take_if(|_| awaited.is_none());
            if let Some(blocker) = awaited.or_else(|| self.stacks.finish(draft, metadata)) {
                self.delay(blocker, sample);
                continue;
            }
            let Delayed { ticket, info, draft, kept_for, .. } = sample;
            self.kept_stacks.extend(kept_for.map(|wait| (wait, draft.stack.clone())));
            let ((stack_id, stack), ticket) = (self.table.intern(draft.stack), Some(ticket));
            let sample = MappedSample { info: &info, stack, stack_id, thread: None, ticket };
            sink.accept(Item::Sample(sample), metadata)?;
        }
        metadata.capture.iter_mut().for_each(Capture::send_lookups);
        if self.delayed.is_empty() {
            self.last_copies.clear();
        }
        Ok(())
    }

    fn delay(&mut self, blocker: Blocker, sample: Delayed) {
        self.delayed_bytes += sample.bytes();
        self.delayed.entry(blocker).or_default().push(sample);
    }

    pub fn missing_runtime_frames(&self, files: &Files) -> Vec<String> {
        if self.rules.has_runtime_frames {
            return self.stacks.tally.describe_missing();
        }
        let titles: BTreeSet<_> = files.interpreters().map(|found| &found.title).collect();
        let cause = match KernelFaults::of_this_kernel().reading_user_memory {
            Some(_) => "reading them is not safe on this kernel",
            None => {
                "reading them takes eBPF, -g instead of --call-graph fp or dwarf, and an event without :p"
            }
        };
        titles.into_iter().map(|title| format!("no frames of {title}, because {cause}")).collect()
    }

    pub fn has_delayed(&self) -> bool {
        !self.delayed.is_empty()
    }

    /// Lets go of the files and the mappings of earlier stacks.
    pub fn tidy(&mut self) {
        (self.table, self.last_copies) = Default::default();
        self.stacks.tidy();
    }
}
