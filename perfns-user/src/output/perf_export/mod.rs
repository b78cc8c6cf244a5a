//! `export --format perf`: a perf.data file, and files beside it, that stock perf names as we do.
//!
//! perf knows a file by its path alone, and a thread's mappings only from records. So each file
//! gets a path of its own, and each address is mapped to it just before the sample that needs it.

mod code_files;
mod elf;
mod folder;
mod kernel;
mod tasks;

use std::path::Path;

use anyhow::{Context, Result, ensure};

use self::code_files::CodeFiles;
use self::folder::ExportFolder;
pub use self::kernel::Kernel;
use self::tasks::Tasks;
use super::progress;
use crate::format::file::{FileWriter, Header};
use crate::format::records::SampleFields;
use crate::model::{Address, CallGraph, CgroupId, Event, FileOffset, RunInfo};
use crate::profile::{CodeKind, Functions, NamedFrame, NamedSample, Set};
use crate::replay::{Replay, Replayed};
use crate::sys::{OutputFile, Text};

const FLUSH_AT_BYTES: usize = 1 << 20;

/// Writes `path` and the folder `path.files`.
pub fn write(mut replay: Replay, path: &Path) -> Result<()> {
    replay.filter_mut().keeps_idle = true;
    replay.keep_plumbing();
    let start = start_of(replay.header());
    let events = start.counters.len();
    ensure!(events > 0, "there is no recording in that time: widen --since and --until");
    let cannot_write =
        || format!("cannot write {} (give -o a regular file on a disk with room)", path.display());
    let (mut output, file) = OutputFile::create(path)?;
    let writer = FileWriter::new(file, start, None).with_context(cannot_write)?;
    let folder = ExportFolder::beside(path)?;
    let mut exporter = Exporter {
        writer,
        files: CodeFiles::new(&folder),
        kernel: Kernel::default(),
        tasks: Tasks::default(),
        cgroups: Set::default(),
    };
    let Replayed { namer, .. } = progress::run(replay, |sample, functions| {
        ensure!(
            sample.event_index < events,
            "these recordings are of different events: export each with --since and --until"
        );
        exporter.add(sample, functions);
        if exporter.writer.unflushed_bytes() > FLUSH_AT_BYTES {
            exporter.writer.flush().with_context(cannot_write)?;
        }
        Ok(())
    })?;
    exporter.writer.finish(exporter.kernel.build_id().as_slice()).with_context(cannot_write)?;
    exporter.files.write(&namer)?;
    folder.write(Path::new("kallsyms"), &[exporter.kernel.kallsyms().as_bytes()])?;
    output.publish(false)
}

fn start_of(header: &Header) -> RunInfo {
    let has_call_chains = header.events.iter().any(|event| event.has_call_chains);
    let text = |text: &Option<Text>| text.clone().unwrap_or_default();
    // A replay takes events of one name for one event.
    let mut names = Set::default();
    let counters = header
        .events
        .iter()
        .map(|event| &event.counter)
        .filter(|counter| counter.is_shown() && names.insert(&counter.name));
    RunInfo {
        counters: counters.cloned().collect(),
        call_graph: if has_call_chains { CallGraph::FramePointers } else { CallGraph::None },
        time: header.run.as_ref().map_or(0, |start| start.time),
        wall_offset: header.wall_offset.unwrap_or(0),
        boot_id: text(&header.boot_id).to_string(),
        hostname: text(&header.hostname),
        kernel_release: text(&header.kernel_release),
        arch: header.arch.as_ref().map_or_else(|| std::env::consts::ARCH.into(), Text::to_string),
        perfns_version: env!("CARGO_PKG_VERSION").into(),
        has_tracker: false,
        sees_every_task: false,
        is_of_command: false,
        store: Text::default(),
    }
}

struct Exporter<'a> {
    writer: FileWriter,
    files: CodeFiles<'a>,
    kernel: Kernel,
    tasks: Tasks,
    cgroups: Set<Text>,
}

impl Exporter<'_> {
    fn add(&mut self, sample: &NamedSample<'_>, functions: &Functions) {
        let mut emit = |event: Event| {
            // The writer makes times strictly increase, so this puts it just before the sample.
            self.writer.event(0, &event);
        };
        let ids = self.tasks.introduce(sample, &mut emit);
        let (mut frames, mut kernel_frames, mut mappings) = (Vec::new(), 0, Vec::new());
        for frame in sample.frames.iter().filter(|frame| {
            !frame.is_inlined || functions[frame.function].module.language.is_some()
        }) {
            let function = &functions[frame.function];
            let frame = &match function.module.language {
                Some(_) => with_made_up_address(frame),
                None => inside_its_function(frame),
            };
            if function.module.kind == CodeKind::Kernel {
                kernel_frames += 1;
                frames.push(self.kernel.place(frame, function, sample.kernel_text, &mut emit));
            } else {
                frames.push(frame.address);
                mappings.push(self.files.place(frame, function));
            }
        }
        self.tasks.map(ids, mappings, &mut emit);
        let cgroup = sample.cgroup.as_ref().map_or(CgroupId(0), |cgroup| {
            let (index, is_new) = self.cgroups.insert_full(cgroup.path.clone());
            let id = CgroupId(index as u64 + 1);
            if is_new {
                emit(Event::Cgroup { id, path: cgroup.path.to_string().into() });
            }
            id
        });
        let (cpu, event, period) =
            (sample.cpu.unwrap_or(u32::MAX), sample.event_index, sample.period);
        let in_kernel = kernel_frames > 0;
        self.writer.sample(
            sample.time,
            &SampleFields {
                ids,
                cpu,
                event,
                period,
                wait: sample.wait,
                wait_began_at: sample.wait_began_at.unwrap_or(0),
                cgroup,
                in_kernel,
                frames: &frames,
                kernel_frames,
                ..SampleFields::default()
            },
        );
    }
}

/// A call that ends a function returns to the next one, which is the one that perf would name.
fn inside_its_function(frame: &NamedFrame) -> NamedFrame {
    let end = frame.symbol_end.0.max(frame.symbol_start.0.saturating_add(1));
    let back = u64::from(frame.symbol_end.0 != 0 && frame.offset.0 == end);
    NamedFrame {
        address: Address(frame.address.0.saturating_sub(back)),
        offset: FileOffset(frame.offset.0 - back),
        ..frame.clone()
    }
}

/// perf knows only addresses, and a runtime's frames have none.
fn with_made_up_address(frame: &NamedFrame) -> NamedFrame {
    /// No process has memory here.
    const FIRST: u64 = 1 << 60;
    const SIZE: u64 = 16;
    let start = FIRST + SIZE * u64::from(frame.function.0);
    let (symbol_start, symbol_end) = (FileOffset(start), FileOffset(start + SIZE));
    NamedFrame {
        address: Address(start),
        offset: symbol_start,
        symbol_start,
        symbol_end,
        ..frame.clone()
    }
}
