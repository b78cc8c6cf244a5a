//! Reads recordings back through the model, as one stream of named samples.

mod debuginfod;
mod file_view;
mod filter;
mod finder;
mod foreign;
mod functions;
mod inputs;
mod resolver;
mod sample;
mod summary;

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use memmap2::Mmap;

pub use self::filter::Filter;
use self::finder::Finder;
pub use self::functions::{CodeKind, Frame, Function, FunctionId, Functions, Module, Runtime};
use self::inputs::Inputs;
use self::resolver::{Naming, Resolver};
pub use self::sample::Resolved;
pub use self::summary::{CpuLimit, Summary};
use crate::capture::Store;
use crate::containers::CgroupInfo;
use crate::event::{Event, Sample};
use crate::ids::{Address, ContentHash, Time};
use crate::model::Model;
use crate::recording::{Header, KERNEL_NAME, Reader, Start};
use crate::symbols::Reason;
use crate::text::Text;

#[derive(Clone, Debug, Default)]
pub struct SymbolOptions {
    pub symbol_dirs: Vec<PathBuf>,
    /// Another store to look in, besides the recording's own and the default one.
    pub store: Option<PathBuf>,
    pub inline: bool,
    pub source_lines: bool,
}

/// What is called with each sample.
pub type Visitor<'a> = dyn FnMut(&mut Resolved<'_>, &Functions) -> Result<()> + 'a;

/// A file, standard input (`-`), or an agent's folder.
pub struct Replay {
    inputs: Inputs,
    /// The first recording, which is open already. A folder may have none in the wanted time.
    first: Option<(String, Reader)>,
    header: Header,
    start: Option<Start>,
    filter: Filter,
    naming: Naming,
}

impl Replay {
    pub fn open(input: PathBuf, filter: Filter, options: SymbolOptions) -> Result<Self> {
        if let Some(missing) = options.symbol_dirs.iter().find(|folder| !folder.exists()) {
            anyhow::bail!(
                "there is no {}: give --symbol-dir a folder of debug files",
                missing.display()
            );
        }
        let mut finder = Finder::new(options.symbol_dirs.clone());
        let stores = [
            options.store.clone(),
            Some(input.join(crate::segments::STORE)),
            Store::default_path(),
        ];
        stores.iter().flatten().for_each(|store| finder.add_store(store));
        let mut inputs = Inputs::new(input, &filter)?;
        let first = inputs.next_reader()?;
        let (header, start) = first
            .as_ref()
            .map(|(_, reader)| (reader.header.clone(), reader.catalog.start.clone()))
            .unwrap_or_default();
        Ok(Self {
            inputs,
            first,
            header,
            start,
            filter,
            naming: Naming { functions: Functions::default(), finder, options },
        })
    }

    /// Of the first recording.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Of the first recording, if perfns wrote it.
    pub fn start(&self) -> Option<&Start> {
        self.start.as_ref()
    }

    /// Every function that a sample has referred to so far.
    pub fn functions(&self) -> &Functions {
        &self.naming.functions
    }

    pub fn stored_file(&self, hash: ContentHash) -> Option<Mmap> {
        self.naming.finder.stored(hash)
    }

    /// Passes on each sample in time order, once. Damage and losses are reported on stderr.
    pub fn run(&mut self, visit: &mut Visitor<'_>) -> Result<Summary> {
        let mut summary = Summary::default();
        while let Some((name, reader)) =
            self.first.take().map_or_else(|| self.inputs.next_reader(), |first| Ok(Some(first)))?
        {
            let cut_off = self.run_one(&reader, &mut summary, visit)?;
            if let Some(damage) = reader
                .damage
                .as_ref()
                .or(cut_off.as_ref())
                .filter(|_| !self.inputs.is_at_open_segment())
            {
                summary.is_partial = true;
                tracing::warn!("{name} is incomplete, so this is a partial result: {damage}");
            }
        }
        summary.is_partial |= self.inputs.has_skipped();
        if let Some(losses) = summary.losses.describe(summary.lost_samples) {
            tracing::warn!("the recording lost {losses}");
        }
        Ok(summary)
    }

    fn run_one(
        &mut self,
        reader: &Reader,
        summary: &mut Summary,
        visit: &mut Visitor<'_>,
    ) -> Result<Option<String>> {
        let (catalog, header, filter) = (&reader.catalog, &reader.header, &self.filter);
        let wall_time =
            |time: Time| header.wall_offset.map(|offset| offset.wrapping_add_unsigned(time));
        ensure!(
            header.wall_offset.is_some() || (filter.since, filter.until) == (None, None),
            "this recording has no time of day: leave out --since and --until, or record with `perf record -k mono`"
        );
        catalog.start.iter().for_each(|start| self.naming.finder.add_store(start.store.as_path()));
        let event_indices: Vec<_> =
            header.events.iter().map(|event| summary.event_index(event)).collect();
        let (mut model, mut resolver, mut frames, mut cgroups) =
            (Model::default(), Resolver::new(reader)?, Vec::new(), catalog.cgroups.clone());
        let mut kernel_text = None;
        let cut_off = reader.events(&mut |time, event| {
            model.apply(time, &event);
            let is_in_range = wall_time(time).is_none_or(|time| filter.covers(time));
            let mut sample = match event {
                Event::Sample(sample) if is_in_range => sample,
                Event::LostSamples(count) if is_in_range => {
                    summary.lost_samples = summary.lost_samples.saturating_add(count);
                    return Ok(());
                }
                Event::Cgroup { id, path } => {
                    cgroups.entry(id).or_insert_with(|| Arc::new(CgroupInfo::from_path(path)));
                    return Ok(());
                }
                Event::Map { mapping, .. }
                    if mapping.path.as_bytes().starts_with(KERNEL_NAME.as_bytes()) =>
                {
                    kernel_text = Some(Address(mapping.offset.0));
                    return Ok(());
                }
                _ => return Ok(()),
            };
            let (ids, is_outside) =
                (sample.ids, is_outside(&sample, &model, catalog.start.as_ref()));
            let thread = model.thread(ids.tid).filter(|_| ids.is_thread());
            let nsinfo = thread.and_then(|thread| thread.nsinfo.clone());
            let both = nsinfo
                .as_ref()
                .map(|nsinfo| [nsinfo.cgroup, nsinfo.legacy_cgroup].map(|id| cgroups.get(&id)))
                .unwrap_or_default();
            let cgroup = CgroupInfo::better(both[0], both[1]);
            if !filter.accepts_cgroup(cgroup)
                || !filter.accepts_place(both.into_iter().flatten().cloned())
            {
                return Ok(());
            }
            let comm = thread
                .and_then(|thread| thread.comm.clone())
                .unwrap_or_else(|| name_without_comm(&sample, is_outside));
            let process_name = model
                .thread(ids.pid)
                .and_then(|leader| leader.comm.clone())
                .unwrap_or_else(|| comm.clone());
            let process = model.process(ids.pid).filter(|_| ids.is_thread());
            process
                .into_iter()
                .for_each(|process| resolver.unwind(&mut self.naming, &mut sample, process));
            let ns_pid = nsinfo
                .as_ref()
                .map(|nsinfo| nsinfo.ns_pid.0)
                .filter(|&pid| pid != 0)
                .unwrap_or(ids.pid.0 as u32);
            let owner = process.map(|process| (process, ns_pid)).ok_or(if is_outside {
                Reason::Outsider
            } else {
                Reason::NoMapping
            });
            resolver.resolve(&mut self.naming, time, &sample, owner, &mut frames);

            let (event, functions) = (&header.events[sample.event], &self.naming.functions);
            let has_user_stack = event.has_call_chains && !sample.user_frames().is_empty();
            let mut resolved = Resolved {
                time,
                wall_time: wall_time(time),
                event,
                event_index: event_indices[sample.event],
                cpu: (sample.cpu != u32::MAX).then_some(sample.cpu),
                period: sample.period,
                ids,
                is_outside,
                comm,
                process_name,
                nsinfo,
                cgroup: cgroup.cloned(),
                is_complete: has_user_stack.then(|| {
                    sample.unwound_fully
                        || frames.iter().any(|frame| functions[frame.function].is_first)
                }),
                frames: &frames,
                kernel_text,
                thread: ids.is_thread().then(|| model.entry(ids).0),
            };
            summary.periods[resolved.event_index] += u128::from(resolved.period);
            if !filter.accepts(&resolved, functions) {
                return Ok(());
            }
            summary.samples += 1;
            visit(&mut resolved, functions)
        })?;

        summary.losses.add(catalog.losses);
        for &(id, time, usage) in catalog
            .usage
            .iter()
            .filter(|(_, time, _)| wall_time(*time).is_none_or(|time| filter.covers(time)))
        {
            let wanted = |cgroup: &&Arc<CgroupInfo>| {
                filter.accepts_cgroup(Some(cgroup))
                    && filter.accepts_place([Arc::clone(cgroup)].into_iter())
            };
            if let Some(cgroup) = cgroups.get(&id).filter(wanted) {
                let (_, readings) = summary
                    .usage
                    .entry((header.boot_id.clone(), id))
                    .or_insert_with(|| (cgroup.clone(), [(time, usage); 2]));
                readings[1] = (time, usage);
            }
        }
        Ok(cut_off)
    }
}

/// perf gives pid 0 to the idle task and to every task outside the recorder's pid namespace.
fn is_outside(sample: &Sample, model: &Model, start: Option<&Start>) -> bool {
    let has_user_code = !sample.user_frames().is_empty() || sample.user_stack.is_some();
    let by_default = || has_user_code || start.is_some_and(|start| !start.sees_every_task);
    sample.ids.pid.0 == 0 && model.pid_zero_is_outside(sample.cpu).unwrap_or_else(by_default)
}

/// As perf shows a thread whose name it does not know.
fn name_without_comm(sample: &Sample, is_outside: bool) -> Text {
    match sample.ids.tid.0 {
        _ if is_outside => "[outside]".into(),
        0 => "swapper".into(),
        tid => format!(":{tid}").into(),
    }
}
