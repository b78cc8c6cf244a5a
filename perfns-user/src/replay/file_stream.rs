//! Makes the stream of one recording, by putting its events through the model.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::foreign::Foreign;
use crate::containers::describe_cgroup;
use crate::format::file::{Header, Reader};
use crate::model::{
    Backing, CallGraph, CgroupId, CgroupInfo, Event, FileId, FileStatus, JitCode, JitId, Losses,
    Mapping, Model, RawSample, ThreadNames, Usage,
};
use crate::profile::{
    FileSearch, ForeignCode, ForeignFile, Item, MappedSample, Metadata, SampleInfo, Sink, Stack,
    StackTable, SymbolOptions,
};
use crate::sys::clock::Time;
use crate::unwind::{Files, Lookup, Remainder, Unwinder};

pub struct FileStream {
    model: Model,
    stacks: StackTable,
    unwinder: Unwinder,
    metadata: FileMetadata,
}

struct FileMetadata {
    reader: Arc<Reader>,
    /// For a recording of stock perf's.
    foreign: Option<(Box<Foreign>, FileSearch)>,
    wants_lines: bool,
    /// Those that only perf's own records tell of.
    other_cgroups: FxHashMap<CgroupId, Arc<CgroupInfo>>,
    has_given_usage: bool,
    reached: Time,
}

impl FileStream {
    pub fn begin(
        reader: Arc<Reader>,
        foreign: Option<Box<Foreign>>,
        options: &SymbolOptions,
        sink: &mut dyn Sink,
    ) -> Result<Self> {
        let mut metadata = FileMetadata {
            reader,
            foreign: foreign.map(|foreign| (foreign, FileSearch::new(options))),
            wants_lines: options.inline || options.source_lines,
            other_cgroups: FxHashMap::default(),
            has_given_usage: false,
            reached: 0,
        };
        sink.accept(Item::Begin, &mut metadata)?;
        let (model, stacks, unwinder) = Default::default();
        Ok(Self { model, stacks, unwinder, metadata })
    }

    pub fn advance(&mut self, time: Time, event: &mut Event, sink: &mut dyn Sink) -> Result<()> {
        self.model.apply(time, event);
        self.metadata.reached = time;
        match event {
            Event::Sample(sample) => self.sample(time, sample, sink)?,
            Event::Cgroup { id, path } if self.metadata.cgroup(*id).is_none() => {
                self.metadata.other_cgroups.insert(*id, Arc::new(describe_cgroup(path.clone())));
            }
            event if event.is_for_sinks() => {
                sink.accept(Item::Event(time, event), &mut self.metadata)?
            }
            _ => {}
        }
        Ok(())
    }

    pub fn finish(mut self, sink: &mut dyn Sink) -> Result<()> {
        sink.finish(&mut self.metadata)
    }

    fn sample(&mut self, time: Time, sample: &mut RawSample, sink: &mut dyn Sink) -> Result<()> {
        let run = self.metadata.header().run.as_ref();
        let info =
            SampleInfo::new(time, sample, &self.model, run.is_none_or(|run| run.sees_every_task));
        let mut stack = Stack::take_from(sample, &info, &self.model);
        stack.by_frame_pointer &= run.is_none_or(|run| run.call_graph == CallGraph::FramePointers);
        // Only stock perf writes copies of stacks.
        if let Some(copy) = &mut sample.user_stack {
            let rest = Remainder::new(&mut copy.cursor, &mut copy.memory);
            stack.unwind(rest, &mut self.unwinder, &mut self.metadata);
            stack.settle_marks();
        } else if self.metadata.foreign.is_some() {
            stack.mark_skipped_callers(&mut self.unwinder, &mut self.metadata);
        }
        let (stack_id, stack) = self.stacks.intern(stack);
        let thread = self.model.thread_mut(info.ids);
        sink.accept(
            Item::Sample(MappedSample { info: &info, stack, stack_id, thread, ticket: None }),
            &mut self.metadata,
        )
    }
}

impl Files for FileMetadata {
    fn open(&mut self, mapping: &Arc<Mapping>) -> Lookup {
        let is_file = mapping.backing() != Backing::Anonymous;
        let file = is_file.then(|| self.foreign_file(ForeignCode::Mapped(mapping))).flatten();
        file.and_then(|file| file.object.clone().ok())
            .map_or(Lookup::Missing, |object| Lookup::Ready(object))
    }
}

impl Metadata for FileMetadata {
    fn header(&self) -> &Header {
        &self.reader.header
    }

    fn is_live(&self) -> bool {
        false
    }

    fn reached(&self) -> Time {
        self.reached
    }

    fn file(&mut self, file: FileId) -> FileStatus {
        self.reader.catalog.file(file)
    }

    fn foreign_file(&mut self, code: ForeignCode<'_>) -> Option<Arc<ForeignFile>> {
        let (foreign, search) = self.foreign.as_mut()?;
        Some(foreign.file(code, search, self.wants_lines))
    }

    fn generated_code(&self, jit: JitId) -> Option<&JitCode> {
        self.reader.catalog.jits.get(&jit)
    }

    fn cgroup(&self, id: CgroupId) -> Option<&Arc<CgroupInfo>> {
        self.reader.catalog.cgroups.get(&id).or_else(|| self.other_cgroups.get(&id))
    }

    fn thread_names(&self) -> &ThreadNames {
        &self.reader.catalog.thread_names
    }

    fn take_usage(&mut self) -> Vec<(CgroupId, Time, Usage)> {
        match std::mem::replace(&mut self.has_given_usage, true) {
            true => Vec::new(),
            false => self.reader.catalog.usage.clone(),
        }
    }

    fn losses(&self) -> Losses {
        self.reader.catalog.losses
    }
}
