//! Turns the kernel's samples into the stream's: unwinds each stack, and interns it.

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::LiveMetadata;
use crate::model::{Event, FileId, FileStatus, Merge, Model, RawSample, UserStack};
use crate::profile::{Item, MappedSample, Metadata, SampleInfo, Sink, Stack, StackTable, Ticket};
use crate::sys::clock::Time;
use crate::unwind::{Lookup, Unwinder};

/// Past this, samples stop waiting for files, and their stacks end where a file is missing.
const MAX_DELAYED_BYTES: usize = 24 << 20;

/// Which samples are passed on.
#[derive(Clone, Copy, Default)]
pub struct SampleRules {
    pub keeps_idle: bool,
    /// A thread may have inherited events and been given its own as well.
    pub may_come_twice: bool,
}

#[derive(Default)]
pub struct Samples {
    rules: SampleRules,
    stacks: StackTable,
    unwinder: Unwinder,
    /// By the file that each waits for.
    delayed: FxHashMap<FileId, Vec<Delayed>>,
    delayed_bytes: usize,
    last_ticket: Ticket,
}

struct Delayed {
    ticket: Ticket,
    info: SampleInfo,
    stack: Stack,
    copy: Box<UserStack>,
}

/// Attached to a thread: for each event and CPU, the perf event whose samples count.
#[derive(Default)]
struct OwnCounters(Vec<(usize, u32, u64)>);

impl OwnCounters {
    fn accepts(&mut self, sample: &RawSample) -> bool {
        match self.0.iter().find(|(event, cpu, _)| (*event, *cpu) == (sample.event, sample.cpu)) {
            Some((.., counter)) => *counter == sample.counter,
            None => {
                self.0.push((sample.event, sample.cpu, sample.counter));
                true
            }
        }
    }
}

impl Samples {
    pub fn new(rules: SampleRules) -> Self {
        Self { rules, ..Self::default() }
    }

    /// `model` is as of `time`, and `upcoming` has the events after it.
    pub fn add(
        &mut self,
        time: Time,
        mut sample: RawSample,
        (model, upcoming): (&mut Model, &Merge<Event>),
        metadata: &mut LiveMetadata,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        if let (true, Some(capture)) = (sample.ids.is_thread(), &mut metadata.capture) {
            let (thread, process) = model.entry(sample.ids);
            if self.rules.may_come_twice
                && !thread.attachments().get_or_insert_with(OwnCounters::default).accepts(&sample)
            {
                return Ok(());
            }
            if process.in_exec {
                sample.frames.truncate(sample.kernel_frames);
                sample.user_stack = None;
            }
            capture.sampled(model, upcoming, time, &sample);
        }
        let sees_every_task = metadata.header.run.as_ref().is_none_or(|run| run.sees_every_task);
        let info = SampleInfo::new(time, &sample, model, sees_every_task);
        if info.is_idle() && !self.rules.keeps_idle {
            return Ok(());
        }
        if let Some(nsinfo) = &info.nsinfo {
            metadata.cgroups.sampled(nsinfo);
        }
        let mut stack = Stack::take_from(&mut sample, &info, model);
        if let Some(copy) = sample.user_stack.filter(|_| info.ids.is_thread())
            && let Err(file) =
                self.unwind(&mut stack, &copy, metadata, self.delayed_bytes < MAX_DELAYED_BYTES)
        {
            self.last_ticket.0 += 1;
            sink.accept(Item::Delayed(self.last_ticket, &info, &stack), metadata)?;
            self.delayed_bytes += copy.bytes.len();
            self.delayed.entry(file).or_default().push(Delayed {
                ticket: self.last_ticket,
                info,
                stack,
                copy,
            });
            return Ok(());
        }
        let ((stack_id, stack), thread) = (self.stacks.intern(stack), model.thread_mut(info.ids));
        sink.accept(
            Item::Sample(MappedSample { info: &info, stack, stack_id, thread, ticket: None }),
            metadata,
        )
    }

    /// Passes on the delayed samples whose files have come, or without `may_wait` all of them.
    pub fn retry(
        &mut self,
        may_wait: bool,
        metadata: &mut LiveMetadata,
        sink: &mut dyn Sink,
    ) -> Result<()> {
        let is_due = |&file: &FileId, _: &mut _| {
            !may_wait || !matches!(metadata.file(file), FileStatus::Pending)
        };
        let due: Vec<_> =
            self.delayed.extract_if(is_due).flat_map(|(_, samples)| samples).collect();
        for mut sample in due {
            if let Err(next_file) = self.unwind(&mut sample.stack, &sample.copy, metadata, may_wait)
            {
                self.delayed.entry(next_file).or_default().push(sample);
                continue;
            }
            self.delayed_bytes -= sample.copy.bytes.len();
            let (stack_id, stack) = self.stacks.intern(sample.stack);
            sink.accept(
                Item::Sample(MappedSample {
                    info: &sample.info,
                    stack,
                    stack_id,
                    thread: None,
                    ticket: Some(sample.ticket),
                }),
                metadata,
            )?;
        }
        Ok(())
    }

    pub fn has_delayed(&self) -> bool {
        !self.delayed.is_empty()
    }

    /// Lets go of the files and the mappings of earlier stacks.
    pub fn tidy(&mut self) {
        (self.stacks, self.unwinder) = Default::default();
    }

    /// Fails with the file that it must wait for.
    fn unwind(
        &mut self,
        stack: &mut Stack,
        copy: &UserStack,
        metadata: &mut LiveMetadata,
        may_wait: bool,
    ) -> Result<(), FileId> {
        let space = stack.code.as_ref().map(|code| code.space.clone()).unwrap_or_default();
        let mut awaited = FileId::default();
        let unwound = self.unwinder.unwind(copy, &space, &mut |mapping| {
            let (Some(file), Some(capture)) = (mapping.file, &mut metadata.capture) else {
                return Lookup::Unavailable;
            };
            match capture.files.status(file) {
                FileStatus::Ready(_, object) => Lookup::Ready(object.unwind.clone()),
                FileStatus::Pending if may_wait => {
                    awaited = file;
                    Lookup::Pending
                }
                _ => Lookup::Unavailable,
            }
        });
        stack.set_unwound(unwound.ok_or(awaited)?);
        Ok(())
    }
}
