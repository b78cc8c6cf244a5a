//! Writes the pipeline's items as one recording that stands alone.
//!
//! The scribe keeps the model that a reader of the file will have. Before each sample it writes
//! whatever that model lacks to name it, so a recording can begin at any moment.

use std::fs::File;
use std::io;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::FileWriter;
use super::embedder::Embedder;
use super::features::KERNEL_NAME;
use super::notes::{Losses, Note, Start};
use crate::capture::{Files, Jits};
use crate::containers::{CgroupInfo, Cgroups, Usage};
use crate::event::{Cause, Event, Fact, ThreadChange};
use crate::ids::{Address, BuildId, CgroupId, FileId, FileOffset, Ids, Time};
use crate::model::{Claim, Mapping, Model};
use crate::pipeline::{Item, Located, Sources};
use crate::symbols::{kernel_build_id, kernel_text_start};
use crate::text::Text;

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
}

pub struct Scribe {
    writer: FileWriter,
    verbosity: Verbosity,
    readers_model: Model,
    embedder: Embedder,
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
            Item::Event(event @ Event::Exit(ids))
                if self.readers_model.thread(ids.tid).is_some() =>
            {
                self.emit(time, &event)
            }
            Item::Event(event) if self.verbosity == Verbosity::EveryTask => self.emit(time, &event),
            Item::Event(_) | Item::Change(_) | Item::Gap => {}
        }
    }

    /// Adds the symbols that have become available. Returns whether every file's are in.
    pub fn gather_symbols(&mut self, sources: &mut Sources<'_>) -> bool {
        let mut write = |note: &Note| self.writer.note(note);
        self.embedder.write_generated(sources.jits, &mut write);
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

    pub fn finish(&mut self) -> io::Result<()> {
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
        by_path.insert(KERNEL_NAME.into(), self.embedder.build_id(Files::KERNEL));
        let mut build_ids: Vec<_> =
            by_path.into_iter().filter_map(|(path, id)| Some((path, id?))).collect();
        build_ids.sort_by(|a, b| a.0.cmp(&b.0));
        self.writer.finish(&build_ids)
    }

    pub fn samples(&self) -> u64 {
        self.tally.samples
    }

    pub fn tally(&self) -> Tally {
        Tally { named: self.embedder.named_samples(), ..self.tally }
    }

    /// Whether the perf maps that the samples need have been read to their end.
    pub fn has_all_generated_code(&self, jits: &Jits) -> bool {
        self.embedder.jits().all(|jit| jits.has_ended(jit))
    }

    /// Leaves out the losses from before this recording.
    pub fn count_losses_from(&mut self, losses: Losses) {
        self.earlier_losses = Some(losses);
    }

    pub fn stop_counting_losses(&mut self) {
        self.earlier_losses = None;
    }

    pub fn writer(&self) -> &FileWriter {
        &self.writer
    }

    fn emit(&mut self, time: Time, event: &Event) {
        let time = self.writer.event(time, event);
        self.readers_model.apply(time, event);
    }

    fn sample(&mut self, time: Time, mut located: Located, cgroups: &Cgroups) {
        self.tally.samples += 1;
        let sample = &located.sample;
        for index in 0..sample.kernel_frames {
            self.embedder.need(
                Files::KERNEL,
                FileOffset(sample.lookup_address(index).0),
                index == 0,
            );
        }
        if sample.ids.is_thread() {
            self.announce_thread(time, &located, cgroups);
            self.announce_frames(time, &located);
        } else if let Some(outside) = located
            .is_outside
            .filter(|&now| self.readers_model.pid_zero_is_outside(sample.cpu) != Some(now))
        {
            self.emit(time, &Event::Fact(Fact::PidZero { cpu: sample.cpu, outside }));
        }
        located.sample.cgroup = located.nsinfo.map_or(CgroupId(0), |nsinfo| nsinfo.cgroup);
        let time = self.writer.sample(time, &located.sample);
        self.readers_model.apply(time, &Event::Sample(located.sample));
    }

    fn announce_thread(&mut self, time: Time, located: &Located, cgroups: &Cgroups) {
        let ids = located.sample.ids;
        let (known, _) = self.readers_model.entry(ids);
        let (known_comm, known_identity, known_nsinfo) =
            (known.comm.clone(), known.identity, known.nsinfo.clone());
        if let Some(name) = located.comm.as_ref().filter(|_| known_comm != located.comm) {
            self.emit(time, &Event::Comm { ids, name: name.clone(), exec: false });
        }
        if known_nsinfo == located.nsinfo
            && (known_identity == located.identity || located.nsinfo.is_none())
        {
            return;
        }
        let Some(nsinfo) = located.nsinfo.clone() else {
            return self.emit(time, &Event::Fact(Fact::ThreadUnknown(ids)));
        };
        for id in [nsinfo.cgroup, nsinfo.legacy_cgroup] {
            if let Some(info) = cgroups.get(id).filter(|_| !self.cgroups.contains_key(&id)) {
                self.cgroups.insert(id, (info.clone(), None));
                self.writer.note(&Note::Cgroup(id, CgroupInfo::clone(info)));
                self.emit(time, &Event::Cgroup { id, path: info.path.clone() });
            }
        }
        if nsinfo.namespaces.mnt != 0
            && known_nsinfo.is_none_or(|known| known.namespaces != nsinfo.namespaces)
        {
            self.emit(time, &Event::Namespaces { ids, namespaces: nsinfo.namespaces });
        }
        let comm = located.comm.clone().unwrap_or_else(|| format!(":{}", ids.tid).into());
        let change = ThreadChange {
            cause: Cause::Existing,
            ids,
            other_tid: None,
            identity: located.identity,
            comm,
            nsinfo,
        };
        self.emit(time, &Event::Fact(Fact::Thread(change)));
    }

    fn announce_frames(&mut self, time: Time, located: &Located) {
        let (sample, ids) = (&located.sample, located.sample.ids);
        if self.readers_model.entry(ids).1.jit != located.jit {
            self.emit(time, &Event::Fact(Fact::Jit { pid: ids.pid, jit: located.jit }));
        }
        let mut announced: Option<(&Arc<Mapping>, Arc<Mapping>)> = None;
        for index in sample.user_frames() {
            let address = sample.lookup_address(index);
            let mapping = match &announced {
                Some((live, readers)) if live.contains(address) && readers.contains(address) => {
                    Some(*live)
                }
                _ => {
                    let live = located.space.find(address);
                    announced = live.zip(self.announce_mapping(time, ids, address, live));
                    live
                }
            };
            let Some(mapping) = mapping else { continue };
            let jit = located.jit.filter(|_| mapping.build_id().is_none());
            if let Some(file) = mapping.file {
                self.embedder.need(file, mapping.offset_of(address), index == 0);
            }
            if let Some(jit) = jit {
                self.embedder.need_generated(
                    jit,
                    address,
                    index == 0 && (mapping.file.is_none() || mapping.may_hold_generated_code()),
                );
            }
        }
    }

    /// Makes the reader see `live` at `address`, and returns what it then has there.
    fn announce_mapping(
        &mut self,
        time: Time,
        ids: Ids,
        address: Address,
        live: Option<&Arc<Mapping>>,
    ) -> Option<Arc<Mapping>> {
        let readers =
            |scribe: &Self| scribe.readers_model.process(ids.pid)?.space.find(address).cloned();
        let known = readers(self);
        let Some(live) = live else {
            let stale =
                known.filter(|known| known.path.as_bytes() != Mapping::UNKNOWN_PATH.as_bytes())?;
            let mapping = Mapping {
                start: stale.start,
                end: stale.end,
                path: Mapping::UNKNOWN_PATH.into(),
                ..Mapping::default()
            };
            self.emit(time, &Event::Map { ids, mapping: Arc::new(mapping) });
            return None;
        };
        let known = known.filter(|known| {
            (known.load_bias(), known.claim, &known.path)
                == (live.load_bias(), live.claim, &live.path)
                && (known.file.is_none() || live.file.is_some())
        });
        match &known {
            Some(known) if known.file == live.file => return Some(known.clone()),
            Some(_) => {}
            None => {
                let mapping = Mapping { file: None, sighted_inode: None, ..Mapping::clone(live) };
                self.emit(time, &Event::Map { ids, mapping: Arc::new(mapping) });
            }
        }
        if let Some(file) = live.file {
            self.paths.insert((file, live.path.clone()));
            self.emit(time, &Event::Fact(Fact::Bind { pid: ids.pid, address, file }));
        }
        readers(self)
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
