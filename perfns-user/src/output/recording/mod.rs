//! The sink that writes the stream as one recording that stands alone.

mod announcer;
mod file_symbols;
mod jit_symbols;
mod runtime_symbols;
mod sources;

use std::fs::File;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use self::announcer::Announcer;
use self::file_symbols::FileSymbols;
use self::jit_symbols::JitSymbols;
use self::runtime_symbols::RuntimeSymbols;
use crate::format::file::FileWriter;
use crate::format::notes::Note;
use crate::format::records::{KERNEL_NAME, SampleFields, kernel_map};
use crate::model::{
    Address, BuildId, CgroupId, CgroupInfo, Event, Fact, FileId, FileOffset, JitId, Losses,
    MemoryFact, RunInfo, Usage,
};
use crate::profile::memory::Kill;
use crate::profile::{
    Awaited, FileSearch, Frame, Item, MappedSample, Metadata, Sink, Stack, StackCache, Ticket,
};
use crate::symbols::{kernel_build_id, kernel_text_start};
use crate::sys::Text;
use crate::sys::clock::Time;

const FLUSH_AT_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verbosity {
    /// Every fork, exec, exit and mapping, as perf writes them.
    EveryTask,
    /// Nothing about a task that was not sampled.
    SampledTasks,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    pub samples: u64,
    pub named: u64,
    pub lost_samples: u64,
    /// How often the kernel paused sampling, because it came too fast.
    pub throttles: u64,
    pub kills: u64,
}

pub struct RecordingWriter {
    announcer: Announcer,
    verbosity: Verbosity,
    stacks: StackCache<WrittenStack>,
    file_symbols: FileSymbols,
    jit_symbols: JitSymbols,
    runtime_symbols: RuntimeSymbols,
    /// The times that are kept for delayed samples.
    reserved: FxHashMap<Ticket, Time>,
    /// The last reading that was written, by cgroup and level.
    usage: FxHashMap<(CgroupId, u32), Usage>,
    has_kernel_frames: bool,
    /// Where source lines come from, if it is to carry them.
    pub source_search: Option<FileSearch>,
    /// When the recording began, and how far it has got. It grows until `has_ended`.
    recorded: Range<Time>,
    has_ended: bool,
    /// Samples from before this time are left out.
    skips_until: Time,
    losses: Losses,
    earlier_losses: Option<Losses>,
    tally: Tally,
    pub last_kill: Option<Kill>,
}

/// A stack whose callers' symbols have been asked for. Its leaf is counted with each sample.
#[derive(Clone, Copy, Default)]
struct WrittenStack {
    /// The epoch of a reader's address space that has its mappings.
    known_in: Option<u64>,
    file_leaf: Option<(FileId, FileOffset)>,
    generated_leaf: Option<(JitId, Address)>,
    has_runtime_leaf: bool,
    runtime_frames: u32,
}

impl RecordingWriter {
    pub fn new(
        file: File,
        run: RunInfo,
        compression_level: Option<i32>,
        verbosity: Verbosity,
    ) -> io::Result<Self> {
        let samples_kernel = run.counters.iter().any(|counter| counter.counts_kernel);
        let mut writer = FileWriter::new(file, run.clone(), compression_level)?;
        let recorded = run.time..run.time;
        writer.note(&Note::Start(run));
        if let Some(text) = samples_kernel.then(kernel_text_start).flatten() {
            writer.event(0, &kernel_map(text, kernel_build_id()));
        }
        writer.flush()?;
        let (stacks, file_symbols, jit_symbols, runtime_symbols, reserved, losses, tally) =
            Default::default();
        Ok(Self {
            announcer: Announcer::new(writer),
            verbosity,
            stacks,
            file_symbols,
            jit_symbols,
            runtime_symbols,
            reserved,
            usage: FxHashMap::default(),
            has_kernel_frames: false,
            source_search: None,
            recorded,
            has_ended: false,
            skips_until: 0,
            losses,
            earlier_losses: Some(Losses::default()),
            tally,
            last_kill: None,
        })
    }

    /// Adds an item to what the next flush writes.
    pub fn add(&mut self, item: &Item<'_>, metadata: &dyn Metadata) {
        match *item {
            Item::Sample(MappedSample { info, .. }) | Item::Delayed(_, info, _)
                if info.time < self.skips_until => {}
            Item::Sample(ref sample) => self.sample(sample, metadata),
            Item::Delayed(ticket, info, stack) => {
                self.announcer.task(info, stack, metadata);
                // Its frames are not known yet.
                if let Ok(code) = &stack.code {
                    self.announcer.all_mappings(info, &code.space);
                }
                self.reserved.insert(ticket, self.announcer.writer.reserve(info.time));
            }
            Item::Event(time, event @ Event::Fact(Fact::Memory(fact))) => {
                fact.cgroups().iter().for_each(|&id| self.announcer.cgroup(time, id, metadata));
                self.announcer.emit(time, event);
                if let MemoryFact::Killed(kill) = &**fact {
                    self.tally.kills += 1;
                    self.last_kill = Some(Kill::new(time, kill, metadata));
                }
            }
            Item::Event(time, event @ &Event::Fact(Fact::Life { cgroup, .. })) => {
                self.announcer.cgroup(time, cgroup, metadata);
                self.announcer.emit(time, event);
            }
            Item::Event(time, event) => self.event(time, event),
            Item::Begin | Item::Change(..) | Item::Gap(_) => {}
        }
    }

    pub fn has_reserved(&self, ticket: Ticket) -> bool {
        self.reserved.contains_key(&ticket)
    }

    /// Adds the symbols that have become available, and says what is still to come.
    pub fn gather_symbols(&mut self, metadata: &mut dyn Metadata) -> Awaited {
        let mut write = |note: &Note| self.announcer.writer.note(note);
        let has_generated_code = self.jit_symbols.write(metadata, &mut write);
        let has_files = self.file_symbols.write(metadata, &mut write) && self.reserved.is_empty();
        match (has_files, has_generated_code) {
            (false, _) => Awaited::Files,
            (_, false) => Awaited::GeneratedCode,
            _ => Awaited::Nothing,
        }
    }

    /// Whether a perf map may yet say something about a last sample at `time`.
    pub fn awaits_generated_code(&self, time: Time, metadata: &dyn Metadata) -> bool {
        self.jit_symbols.jits().any(|jit| {
            metadata.generated_code_progress(jit).read_until <= time
                && metadata.generated_code(jit).is_some_and(|code| code.has_source)
        })
    }

    /// Adds readings of cgroups' CPU usage, where they say something new.
    pub fn add_usage(&mut self, readings: Vec<(CgroupId, Time, Usage)>) {
        for (id, time, usage) in readings {
            if usage != Usage::default()
                && self.usage.insert((id, usage.level), usage) != Some(usage)
            {
                self.announcer.writer.note(&Note::Usage(id, time, usage));
            }
        }
    }

    /// Writes out what has gathered.
    pub fn write_out(&mut self, metadata: &mut dyn Metadata) -> io::Result<Awaited> {
        let awaited = self.gather_symbols(metadata);
        self.announcer.thread_names(metadata.thread_names());
        let Announcer { writer, cgroups, .. } = &mut self.announcer;
        for (&id, noted) in cgroups {
            if let Some(newer) = metadata.cgroup(id).filter(|info| !Arc::ptr_eq(info, noted)) {
                *noted = newer.clone();
                writer.note(&Note::Cgroup(id, CgroupInfo::clone(noted)));
            }
        }
        let losses =
            self.earlier_losses.map_or(self.losses, |earlier| metadata.losses().since(earlier));
        if std::mem::replace(&mut self.losses, losses) != losses {
            writer.note(&Note::Losses(losses));
        }
        if !self.has_ended {
            self.recorded.end = self.recorded.end.max(metadata.reached());
        }
        // An idle agent writes nothing, and so its segment claims no more time either.
        if writer.unflushed_bytes() > 0 {
            writer.note(&Note::Recorded(self.recorded.clone()));
        }
        writer.flush()?;
        Ok(awaited)
    }

    /// Ends the file, which has just been written out.
    pub fn close(&mut self, metadata: &dyn Metadata) -> io::Result<()> {
        let Announcer { writer, paths, .. } = &mut self.announcer;
        self.jit_symbols.finish(metadata, &mut |note| writer.note(note));
        self.file_symbols.give_up(&mut |note| writer.note(note));
        if let Some(search) = &mut self.source_search {
            sources::write(&self.file_symbols, search, &mut |note| writer.note(note));
        }
        writer.note(&Note::Recorded(self.recorded.clone()));
        writer.note(&Note::End);

        // perf goes by the path, so one that two files share is better left without an id.
        let mut by_path: FxHashMap<Text, Option<BuildId>> = FxHashMap::default();
        for (file, path) in paths.iter() {
            let id = self.file_symbols.build_id(*file);
            by_path
                .entry(path.clone())
                .and_modify(|known| *known = id.filter(|_| *known == id))
                .or_insert(id);
        }
        by_path.insert(KERNEL_NAME.into(), self.has_kernel_frames.then(kernel_build_id).flatten());
        let mut build_ids: Vec<_> =
            by_path.into_iter().filter_map(|(path, id)| Some((path, id?))).collect();
        build_ids.sort_by(|a, b| a.0.cmp(&b.0));
        writer.finish(&build_ids)
    }

    pub fn samples(&self) -> u64 {
        self.tally.samples
    }

    pub fn tally(&self) -> Tally {
        Tally {
            named: self.tally.named
                + self.file_symbols.named_samples()
                + self.jit_symbols.named_samples(),
            ..self.tally
        }
    }

    /// Leaves out all that is before this time.
    pub fn begin_at(&mut self, time: Time) {
        (self.skips_until, self.recorded) = (time, time..time);
    }

    /// Sampling has stopped, though its last samples may still be on their way.
    pub fn end_at(&mut self, time: Time) {
        if !std::mem::replace(&mut self.has_ended, true) {
            self.recorded.end = self.recorded.end.max(time);
        }
    }

    /// Leaves out the losses from before this recording.
    pub fn count_losses_from(&mut self, losses: Losses) {
        self.earlier_losses = Some(losses);
    }

    pub fn stop_counting_losses(&mut self) {
        self.earlier_losses = None;
    }

    pub fn move_to(&mut self, file: File) -> io::Result<()> {
        self.announcer.writer.move_to(file)
    }

    pub fn writer(&self) -> &FileWriter {
        &self.announcer.writer
    }

    fn event(&mut self, time: Time, event: &Event) {
        match *event {
            Event::LostSamples(count) => self.tally.lost_samples += count,
            Event::Throttled => self.tally.throttles += 1,
            Event::Exit(ids) if self.announcer.model.thread(ids.tid).is_some() => {}
            _ if self.verbosity == Verbosity::EveryTask => {}
            _ => return,
        }
        self.announcer.emit(time, event);
    }

    fn sample(&mut self, sample: &MappedSample<'_>, metadata: &dyn Metadata) {
        let MappedSample { info, stack, stack_id, .. } = *sample;
        let mut written =
            self.stacks.get(stack_id).copied().unwrap_or_else(|| self.ask_for_symbols(stack));
        let reserved = sample.ticket.and_then(|ticket| self.reserved.remove(&ticket));
        if reserved.is_none() {
            let epoch = self.announcer.task(info, stack, metadata);
            if written.known_in != Some(epoch) {
                written.known_in = Some(self.announcer.mappings(info, stack, epoch));
            }
        }
        if stack_id.may_recur() {
            self.stacks.insert(stack_id, written);
        }

        let count = u64::from(info.is_shown(&metadata.header().events));
        self.tally.samples += count;
        self.tally.named += count * u64::from(written.has_runtime_leaf);
        if let Some((file, offset)) = written.file_leaf {
            self.file_symbols.need(file, offset, count);
        }
        if let Some((jit, address)) = written.generated_leaf.filter(|_| count > 0) {
            self.jit_symbols.count(jit, address, info.time);
        }
        let too_early = match info.wait_began_at {
            0 => 0,
            began_at => {
                self.skips_until.saturating_sub(began_at).min(info.period.saturating_sub(1))
            }
        };
        let fields = SampleFields {
            ids: info.ids,
            cpu: info.cpu,
            event: info.event,
            period: info.period - too_early,
            wait: info.wait,
            wait_began_at: info.wait_began_at + too_early,
            waking: info.waking,
            memory_id: info.memory_id,
            cgroup: info.nsinfo.as_ref().map_or(CgroupId(0), |nsinfo| nsinfo.cgroup),
            in_kernel: info.in_kernel,
            unwound_fully: stack.unwound_fully,
            frames: &stack.addresses,
            kernel_frames: stack.kernel_frames,
            runtime_frames: written.runtime_frames,
        };
        match reserved {
            Some(time) => self.announcer.writer.reserved_sample(time, &fields),
            None => self.announcer.writer.sample(info.time, &fields),
        }
    }

    fn ask_for_symbols(&mut self, stack: &Stack) -> WrittenStack {
        let mut written =
            WrittenStack { has_runtime_leaf: stack.is_interpreting, ..WrittenStack::default() };
        self.has_kernel_frames |= stack.kernel_frames > 0;
        if let Some(frames) = &stack.runtime_frames {
            written.runtime_frames =
                self.runtime_symbols.number(frames, &mut self.announcer.writer);
        }
        for (index, frame) in stack.frames().enumerate() {
            let (mut in_file, mut generated) = (None, None);
            match frame {
                Frame::Kernel(place) => {
                    in_file = Some((stack.kernel, FileOffset(place.lookup_address().0)))
                }
                Frame::Native(place, Some(mapping)) => {
                    let address = place.lookup_address();
                    in_file = mapping.file.map(|file| (file, mapping.offset_of(address)));
                    if let Some(jit) = stack.jit().filter(|_| mapping.build_id().is_none()) {
                        self.jit_symbols.need(jit, address);
                        generated = (mapping.file.is_none() || mapping.may_hold_generated_code())
                            .then_some((jit, address));
                    }
                }
                Frame::Native(_, None) | Frame::Gap => {}
                Frame::Runtime(frame) => {
                    written.has_runtime_leaf |= index == 0 && frame.function.missing.is_none()
                }
            }
            if index == 0 && !stack.is_interpreting {
                (written.file_leaf, written.generated_leaf) = (in_file, generated);
            } else if let Some((file, offset)) = in_file {
                self.file_symbols.need(file, offset, 0);
            }
        }
        written
    }
}

impl Sink for RecordingWriter {
    fn accept(&mut self, item: Item<'_>, metadata: &mut dyn Metadata) -> Result<()> {
        self.add(&item, metadata);
        if self.writer().unflushed_bytes() > FLUSH_AT_BYTES {
            self.flush(metadata)?;
        }
        Ok(())
    }

    fn awaited(&mut self, metadata: &mut dyn Metadata) -> Result<Awaited> {
        Ok(self.gather_symbols(metadata))
    }

    fn flush(&mut self, metadata: &mut dyn Metadata) -> Result<()> {
        self.add_usage(metadata.take_usage());
        self.write_out(metadata).map(drop).map_err(|error| CannotWrite(error).into())
    }

    fn finish(&mut self, metadata: &mut dyn Metadata) -> Result<()> {
        // The last readings say how long an idle container was there.
        self.usage.clear();
        self.flush(metadata)?;
        Ok(self.close(metadata).map_err(CannotWrite)?)
    }
}

/// Tells a failure of the recording's file from one of the recorder.
#[derive(Debug)]
pub struct CannotWrite(io::Error);

impl std::error::Error for CannotWrite {}

impl std::fmt::Display for CannotWrite {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}
