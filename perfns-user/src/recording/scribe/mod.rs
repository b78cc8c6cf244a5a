//! Writes the pipeline's items as one recording that stands alone.
//!
//! The scribe keeps the model that a reader of the file will have. Before each sample it writes
//! whatever that model lacks to name it, so a recording can begin at any moment.

mod announce;

use std::fs::File;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use rustc_hash::{FxHashMap, FxHashSet};

use super::FileWriter;
use super::embedder::Embedder;
use super::features::KERNEL_NAME;
use super::jit_embedder::{JitEmbedder, READ_WITHIN};
use super::notes::{Losses, Note, Start};
use crate::capture::Jits;
use crate::containers::{CgroupInfo, Cgroups, Usage};
use crate::event::Event;
use crate::ids::{Address, BuildId, CgroupId, FileId, FileOffset, Ids, Time};
use crate::model::{Claim, Mapping, Model};
use crate::pipeline::{Item, Sources};
use crate::symbols::{kernel_build_id, kernel_text_start};
use crate::text::Text;

/// How long a flush waits for symbols, so that a crash leaves no samples without their names.
pub const SYMBOL_WAIT: Duration = Duration::from_millis(600);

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
}

pub struct Scribe {
    writer: FileWriter,
    verbosity: Verbosity,
    readers_model: Model,
    embedder: Embedder,
    jit_embedder: JitEmbedder,
    has_kernel_frames: bool,
    cgroups: FxHashMap<CgroupId, (Arc<CgroupInfo>, Option<Usage>)>,
    /// The paths under which each file was sampled.
    paths: FxHashSet<(FileId, Text)>,
    losses: Losses,
    earlier_losses: Option<Losses>,
    tally: Tally,
}

impl Scribe {
    pub fn new(
        file: File,
        start: Start,
        compression_level: Option<i32>,
        verbosity: Verbosity,
    ) -> io::Result<Self> {
        let samples_kernel = start.counters.iter().any(|counter| counter.counts_kernel);
        let mut writer = FileWriter::new(file, start.clone(), compression_level)?;
        writer.note(&Note::Start(start));
        if let Some(text) = samples_kernel.then(kernel_text_start).flatten() {
            writer.event(0, &kernel_map(text, kernel_build_id()));
        }
        writer.flush()?;
        let (readers_model, embedder, cgroups, paths, losses, tally) = Default::default();
        Ok(Self {
            writer,
            verbosity,
            readers_model,
            embedder,
            jit_embedder: JitEmbedder::default(),
            has_kernel_frames: false,
            cgroups,
            paths,
            losses,
            earlier_losses: Some(Losses::default()),
            tally,
        })
    }

    pub fn write(&mut self, time: Time, item: Item, cgroups: &Cgroups) {
        match item {
            Item::Sample(located) => self.sample(time, located, cgroups),
            Item::Event(event @ Event::LostSamples(count)) => {
                self.tally.lost_samples += count;
                self.emit(time, &event);
            }
            Item::Event(Event::Throttled) => {
                self.tally.throttles += 1;
                self.emit(time, &Event::Throttled);
            }
            Item::Event(event @ Event::Exit(ids))
                if self.readers_model.thread(ids.tid).is_some() =>
            {
                self.emit(time, &event)
            }
            Item::Event(event) if self.verbosity == Verbosity::EveryTask => self.emit(time, &event),
            Item::Event(_) | Item::Change(_) | Item::Gap => {}
        }
    }

    /// Whether a flush that is `late_by` overdue should wait no longer for its samples' names.
    pub fn may_flush(&mut self, sources: &mut Sources<'_>, late_by: Duration) -> bool {
        late_by >= SYMBOL_WAIT || self.gather_symbols(sources)
    }

    /// Adds the symbols that have become available. Returns whether every file's are in.
    fn gather_symbols(&mut self, sources: &mut Sources<'_>) -> bool {
        let mut write = |note: &Note| self.writer.note(note);
        self.jit_embedder.write(sources.jits, &mut write);
        self.embedder.write_files(sources.files, &mut write)
    }

    /// Writes out what has gathered. Returns whether every file's symbols are in.
    pub fn flush(&mut self, mut sources: Sources<'_>, losses: Losses) -> io::Result<bool> {
        let is_complete = self.gather_symbols(&mut sources);
        let mut write = |note: &Note| self.writer.note(note);
        for (&id, (noted, _)) in &mut self.cgroups {
            if let Some(newer) = sources.cgroups.get(id).filter(|info| !Arc::ptr_eq(info, noted)) {
                *noted = newer.clone();
                write(&Note::Cgroup(id, CgroupInfo::clone(noted)));
            }
        }
        let losses = self.earlier_losses.map_or(self.losses, |earlier| losses.since(earlier));
        if std::mem::replace(&mut self.losses, losses) != losses {
            write(&Note::Losses(losses));
        }
        self.writer.flush()?;
        Ok(is_complete)
    }

    /// Adds readings of cgroups' CPU usage, where they say something new.
    pub fn usage(&mut self, readings: &[(CgroupId, Time, Usage)]) {
        for &(id, time, usage) in readings.iter().filter(|(.., usage)| *usage != Usage::default()) {
            if self.cgroups.get_mut(&id).is_none_or(|(_, last)| last.replace(usage) != Some(usage))
            {
                self.writer.note(&Note::Usage(id, time, usage));
            }
        }
    }

    pub fn finish(&mut self, jits: &Jits) -> io::Result<()> {
        self.jit_embedder.finish(jits, &mut |note| self.writer.note(note));
        self.embedder.give_up(&mut |note| self.writer.note(note));
        self.writer.note(&Note::End);
        // perf goes by the path, so one that two files share is better left without an id.
        let mut by_path: FxHashMap<Text, Option<BuildId>> = FxHashMap::default();
        for (file, path) in &self.paths {
            let id = self.embedder.build_id(*file);
            by_path
                .entry(path.clone())
                .and_modify(|known| *known = id.filter(|_| *known == id))
                .or_insert(id);
        }
        by_path.insert(KERNEL_NAME.into(), self.has_kernel_frames.then(kernel_build_id).flatten());
        let mut build_ids: Vec<_> =
            by_path.into_iter().filter_map(|(path, id)| Some((path, id?))).collect();
        build_ids.sort_by(|a, b| a.0.cmp(&b.0));
        self.writer.finish(&build_ids)
    }

    pub fn samples(&self) -> u64 {
        self.tally.samples
    }

    pub fn tally(&self) -> Tally {
        Tally {
            named: self.embedder.named_samples() + self.jit_embedder.named_samples(),
            ..self.tally
        }
    }

    /// Whether the perf maps that the samples need have been read to their end.
    pub fn has_all_generated_code(&self, jits: &Jits) -> bool {
        self.jit_embedder.jits().all(|jit| jits.has_ended(jit))
    }

    /// Whether a perf map may yet say something about a last sample that is this old.
    pub fn awaits_generated_code(&self, jits: &Jits, age: Duration) -> bool {
        let may_grow =
            |jit| !jits.has_ended(jit) && jits.code(jit).is_some_and(|code| code.has_source);
        age < Duration::from_nanos(READ_WITHIN) && self.jit_embedder.jits().any(may_grow)
    }

    /// Leaves out the losses from before this recording.
    pub fn count_losses_from(&mut self, losses: Losses) {
        self.earlier_losses = Some(losses);
    }

    pub fn stop_counting_losses(&mut self) {
        self.earlier_losses = None;
    }

    pub fn move_to(&mut self, file: File) -> io::Result<()> {
        self.writer.move_to(file)
    }

    pub fn writer(&self) -> &FileWriter {
        &self.writer
    }

    fn emit(&mut self, time: Time, event: &Event) {
        let time = self.writer.event(time, event);
        self.readers_model.apply(time, event);
    }
}

/// The record by which perf finds the kernel's text, and how far it was moved at boot.
pub fn kernel_map(text: Address, build_id: Option<BuildId>) -> Event {
    let mapping = Mapping {
        start: text,
        end: Address(u64::MAX),
        offset: FileOffset(text.0),
        path: format!("{KERNEL_NAME}_text").into(),
        claim: build_id.map_or(Claim::None, Claim::BuildId),
        ..Mapping::default()
    };
    Event::Map { ids: Ids::new(-1, 0), mapping: Arc::new(mapping) }
}
