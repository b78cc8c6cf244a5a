//! `watch`: runs the pipeline without a sampler, and prints each change.

use std::ffi::OsString;
use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::Args;

use super::child::HeldChild;
use super::sampling_flags::parse_duration;
use super::selection_flags::{SelectionFlags, TrackerFlags};
use super::stop::Stop;
use crate::output::changes::{write_change, write_loss};
use crate::output_file::OutputFile;
use crate::pipeline::{Item, Mode, Pipeline, Selection};

/// A little more than the merge stays behind.
const POLL_WHILE_BUSY: Duration = Duration::from_millis(12);
/// How often to look for threads that a task outside the selection has moved. It takes two looks.
const REFRESH_EVERY: Duration = Duration::from_millis(250);

/// Stream every fork, exec, exit and change of namespace, root, name or cgroup
#[derive(Args)]
pub struct Watch {
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// Write to this file instead of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Stop after this long, such as 10s
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// The command to watch. With a selection, it only sets how long to watch
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    tracker: TrackerFlags,
}

struct Printer {
    out: BufWriter<Box<dyn Write>>,
    as_json: bool,
    events: u64,
    lost: u64,
}

impl Watch {
    pub fn run(self) -> Result<ExitCode> {
        let selected = self.selection.selection(true)?;
        let child = HeldChild::fork(&self.command)?;
        let of_command =
            child.as_ref().map(|child| Selection::Command { pid: child.pid, inherit: true });
        super::block_on(self.watch(selected.or(of_command).unwrap_or(Selection::Machine), child))
    }

    async fn watch(&self, selection: Selection, child: Option<HeldChild>) -> Result<ExitCode> {
        let mut stop = Stop::new(&selection)?;
        let ends_with_its_threads = matches!(selection, Selection::Threads(_));
        let (mut output, file) = self
            .output
            .as_deref()
            .filter(|path| path.as_os_str() != "-")
            .map(OutputFile::create)
            .transpose()?
            .unzip();
        let out: Box<dyn Write> =
            file.map_or_else(|| Box::new(io::stdout()) as _, |file| Box::new(file) as _);
        let mut printer = Printer {
            out: BufWriter::with_capacity(1 << 16, out),
            as_json: self.json,
            events: 0,
            lost: 0,
        };
        let mut pipeline =
            Pipeline::start(selection, self.tracker.for_watching(), Mode::Watch).await?;
        let entries_at_start = pipeline.thread_map_entries();
        stop.begin(child, self.duration)?;
        let watched = async {
            output.iter_mut().try_for_each(|output| output.publish(true))?;
            let mut refreshed_at = Instant::now();
            loop {
                tokio::select! {
                    () = stop.reached() => break,
                    () = pipeline.wait(if pipeline.has_records() { POLL_WHILE_BUSY } else { REFRESH_EVERY }) => pipeline.poll()?,
                }
                printer.print(&mut pipeline)?;
                if ends_with_its_threads && pipeline.model().threads().all(|thread| thread.exited_at.is_some()) && !pipeline.has_records() {
                    break;
                }
                if refreshed_at.elapsed() >= REFRESH_EVERY {
                    pipeline.refresh()?;
                    refreshed_at = Instant::now();
                }
                pipeline.tidy_now_and_then();
            }
            pipeline.stop()?;
            printer.print(&mut pipeline)
        }
        .await;
        let (Printer { events, lost, .. }, entries) = (printer, pipeline.thread_map_entries());
        let exit_code = stop.exit_code().await;
        watched?;
        tracing::info!(
            "{events} events, {lost} lost; the thread map went from {entries_at_start} to {entries} entries"
        );
        exit_code
    }
}

impl Printer {
    fn print(&mut self, pipeline: &mut Pipeline) -> Result<()> {
        while let Some((time, item)) = pipeline.next() {
            match item {
                Item::Change(change) => {
                    self.events += 1;
                    write_change(&mut self.out, self.as_json, time, &change, &pipeline.cgroups)?;
                }
                Item::Gap => {
                    let losses = pipeline.losses();
                    let before =
                        std::mem::replace(&mut self.lost, losses.tracker_ring + losses.tracker_map);
                    // An earlier line may have counted this gap's losses too.
                    if self.lost > before {
                        write_loss(&mut self.out, self.as_json, time, self.lost - before)?;
                    }
                }
                Item::Sample(_) | Item::Event(_) => {}
            }
        }
        Ok(self.out.flush()?)
    }
}
