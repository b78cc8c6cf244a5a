//! `record`: runs the recorder into one file.

use std::ffi::OsString;
use std::io::IsTerminal;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use perfns_common::runtime::WalkerId;

use super::child::HeldChild;
use super::export::Export;
use super::sampling_flags::{SamplingFlags, parse_size};
use super::selection_flags::{SelectionFlags, TrackerFlags};
use super::stop::Stop;
use crate::containers::{Client, Selector};
use crate::format::store::{Store, StoreConfig};
use crate::model::CallGraph;
use crate::output::recording::{CannotWrite, RecordingWriter, Tally, Verbosity};
use crate::profile::{FileSearch, Loss, SymbolOptions};
use crate::recorder::{Mode, Pace, Recorder, SamplingPlan, Selection, TaskReading};
use crate::runtimes::RuntimeId;
use crate::sampler::Sampler;
use crate::sys::time_text::parse_duration;
use crate::sys::{OutputFile, clock};

/// A command may be short, and nobody else depends on its speed.
const FREQUENCY_FOR_A_COMMAND: u64 = 4000;
/// What is already running may be serving users, and each sample pauses it.
const FREQUENCY_FOR_A_SERVICE: u64 = 499;
/// Longer than a file that has stalled is waited for.
const LONG_WAIT: Duration = Duration::from_secs(4);
const PACE: Pace = Pace {
    read_every: Duration::from_millis(50),
    read_while_busy: Duration::from_millis(50),
    flush_every: Duration::from_millis(200),
    measure_every: Duration::ZERO,
};

/// Sample a command, processes, a container or the machine into a perf.data file
#[derive(Args)]
pub struct Record {
    /// The file to write. An earlier one becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = "perf.data")]
    output: PathBuf,
    /// Draw the recording as a flame graph too
    #[arg(long, value_name = "FILE.svg")]
    flamegraph: Option<PathBuf>,
    /// Compress with zstd, at this level with --compression-level=N
    #[arg(short = 'z', long, value_name = "N", num_args = 0..=1, require_equals = true, default_missing_value = "3", value_parser = clap::value_parser!(i32).range(1..=22))]
    compression_level: Option<i32>,
    /// Stop after this long, such as 10s
    #[arg(long, value_parser = parse_duration)]
    duration: Option<Duration>,
    /// Leave out the first MS milliseconds, such as a program's start
    #[arg(short = 'D', long, value_name = "MS", value_parser = parse_delay, allow_hyphen_values = true)]
    delay: Option<Duration>,
    /// The processes that this user has now, and all that they start
    #[arg(short, long, value_name = "USER", value_parser = parse_user, conflicts_with = "SelectionFlags")]
    uid: Option<u32>,
    /// Put the samples' source lines and inlined functions in the file, for reading without the store
    #[arg(long)]
    lines: bool,
    /// Record who allocates and who holds the heap, besides what --memory does. Its uprobes slow every malloc and free down
    #[arg(long)]
    allocations: bool,
    /// Give each thread a ring of its own, and leave out the tasks that start later
    #[arg(long, visible_alias = "no-inherit")]
    per_thread: bool,
    /// Read the rings at this SCHED_FIFO priority, so that a crowded machine loses no records
    #[arg(short, long, value_name = "PRIORITY", value_parser = clap::value_parser!(u8).range(1..=99))]
    realtime: Option<u8>,
    /// The folder for copies of sampled files [default: ~/.cache/perfns/store-UID]
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// The most that the store may hold
    #[arg(long, value_name = "SIZE", default_value = "4G", value_parser = parse_size)]
    store_size: u64,
    /// Print no progress and no closing line
    #[arg(short, long)]
    quiet: bool,
    /// The command to record. With a selection, it only sets how long to record
    #[arg(trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    selection: SelectionFlags,
    #[command(flatten)]
    sampling: SamplingFlags,
    #[command(flatten)]
    tracker: TrackerFlags,
}

fn parse_delay(text: &str) -> Result<Duration, &'static str> {
    let delay = text.parse().ok().map(Duration::from_millis).or_else(|| parse_duration(text).ok());
    delay.ok_or(
        "give milliseconds. For several ranges, record all and read each with --since and --until",
    )
}

fn parse_user(text: &str) -> Result<u32, &'static str> {
    let by_name = || Some(nix::unistd::User::from_name(text).ok()??.uid.as_raw());
    text.parse()
        .ok()
        .or_else(by_name)
        .ok_or("there is no such user: give a name that `id` knows, or a number")
}

/// For a command, which is this engine's `client` if it is one: a line on the containers that were
/// recorded with it, and warnings.
fn explain_containers(
    recorder: &Recorder,
    client: Option<String>,
) -> (Option<String>, Vec<String>) {
    let warning = match (&recorder.source.client, client, recorder.engine_client()) {
        (Some(scope), ..) => return scope.containers.explain(),
        (None, Some(program), _) => format!(
            "only the client was recorded: following {program} into its containers needs eBPF. Use sudo, or select them with --container"
        ),
        (None, None, Some(program)) => format!(
            "the command ran {program}, whose containers were not recorded: select them with --container, or record {program} itself"
        ),
        (None, None, None) => return Default::default(),
    };
    (None, vec![warning])
}

impl Record {
    pub fn run(mut self) -> Result<ExitCode> {
        ensure!(self.output.as_os_str() != "-", "a recording cannot go to a pipe: give -o a file");
        let flamegraph = self
            .flamegraph
            .as_ref()
            .map(|svg| Export::flamegraph(&self.output, svg))
            .transpose()?;
        let selected = match self.uid {
            Some(uid) => Some(Selection::of_user(uid, !self.per_thread)?),
            None => self.selection.selection(!self.per_thread)?,
        };
        if selected.is_none() && self.command.is_empty() && self.sampling.cpus.is_none() {
            bail!(
                "nothing to record: give a command, or select with -a, -p, -t, -u, --cgroup, --container or --pod"
            );
        }
        let is_of_all = selected
            .as_ref()
            .map_or(self.sampling.cpus.is_some(), |it| matches!(it, Selection::Machine));
        if self.allocations && is_of_all {
            bail!(
                "--allocations would slow every process down: give a command, or select with -p, --cgroup, --container or --pod"
            );
        }
        let store = self
            .store
            .clone()
            .or_else(Store::default_path)
            .context("there is no folder for the store: set HOME, or pass --store")?;
        let store = StoreConfig {
            path: std::path::absolute(store)?.as_path().into(),
            max_bytes: self.store_size,
        };
        let client = Client::of_command(&self.command);
        let is_running_already = selected.is_some()
            || self.sampling.cpus.is_some()
            || client.as_ref().is_some_and(Client::enters_a_container);
        let frequency =
            if is_running_already { FREQUENCY_FOR_A_SERVICE } else { FREQUENCY_FOR_A_COMMAND };
        self.sampling.allocations = self.allocations;
        let plan = SamplingPlan {
            sampler: self.sampling.config(frequency, CallGraph::None)?,
            store,
            capture_early: true,
            pace: PACE,
            task_reading: TaskReading::Sampled { cpu_share: 40 },
            first_walkers: walkers_for(&self.command),
        };
        // Forked first, so that it inherits none of our limits, signal handlers or descriptors.
        let child = HeldChild::fork(&self.command)?;
        let selection = selected.unwrap_or_else(|| match (&child, client) {
            (Some(child), _) if self.per_thread => {
                Selection::Command { pid: child.pid, inherit: false }
            }
            (Some(child), client) if self.sampling.cpus.is_none() => match client {
                Some(client) => Selection::Client { pid: child.pid, client },
                None => Selection::Command { pid: child.pid, inherit: true },
            },
            _ => Selection::Machine,
        });
        super::runtime::raise_descriptor_limit();
        self.realtime.map_or(Ok(()), crate::sys::realtime::enter)?;
        let exit_code = super::runtime::block_on(self.record(selection, plan, child))?;
        match flamegraph.map_or(Ok(()), Export::run) {
            // A command that failed may have left nothing to draw, and its status says more.
            Err(error) if exit_code != ExitCode::SUCCESS => tracing::error!("{error:#}"),
            drawn => drawn?,
        }
        Ok(exit_code)
    }

    async fn record(
        &self,
        selection: Selection,
        plan: SamplingPlan,
        child: Option<HeldChild>,
    ) -> Result<ExitCode> {
        let mut stop = Stop::new(&selection)?;
        let (mut output, file) = OutputFile::create(&self.output)?;
        let tracking = self.tracker.for_sampling(!self.sampling.no_ebpf);
        let command = match &selection {
            Selection::Command { .. } => Some(None),
            Selection::Client { client, .. } => Some(Some(client.program.clone())),
            _ => None,
        };
        let mut recorder = Recorder::start(selection, tracking, Mode::Sample(plan.into())).await?;
        let run =
            recorder.metadata().header().run.clone().context("the recorder is not sampling")?;
        let stores = vec![run.store.as_path().into()];
        let mut recording =
            RecordingWriter::new(file, run, self.compression_level, Verbosity::EveryTask)
                .with_context(|| self.cannot_write())?;
        let delay = self.delay.unwrap_or_default();
        recording.begin_at(clock::now().saturating_add(delay.as_nanos() as u64));
        recorder.begin()?;
        recording.source_search = self
            .lines
            .then(|| FileSearch::new(&SymbolOptions { stores, ..SymbolOptions::default() }));
        stop.begin(child, self.duration.map(|duration| duration.saturating_add(delay)))?;

        let recorded = async {
            output.publish(true)?;
            self.sample(&mut recorder, &mut recording, &mut stop).await
        }
        .await;
        let tally = recording.tally();
        let loss = Loss {
            taken_samples: tally.samples,
            lost_samples: tally.lost_samples,
            throttles: tally.throttles,
            samples_per_second: recorder
                .source
                .sampler
                .as_ref()
                .map_or(0, Sampler::samples_per_second),
            records: recorder.losses(),
        };
        let missed_cpus =
            recorder.source.sampler.as_ref().map(Sampler::missed_cpus).unwrap_or_default();
        let (included, mut warnings) =
            command.map(|client| explain_containers(&recorder, client)).unwrap_or_default();
        warnings.extend(recorder.source.selector.as_ref().and_then(Selector::explain_no_match));
        tracing::debug!(
            "{} of {} samples needed a copy of the stack",
            recorder.stack_copies(),
            tally.samples
        );
        let mut remarks = recorder.missing_runtime_frames();
        remarks.extend(recording.last_kill.as_ref().map(|kill| match tally.kills {
            1 => kill.describe(),
            count => format!("{} (the last of {count} kills)", kill.describe()),
        }));
        remarks.extend(recorder.describe_allocations());
        drop(recorder);
        let exit_code = stop.exit_code().await;
        recorded.map_err(|error| {
            if error.is::<CannotWrite>() { error.context(self.cannot_write()) } else { error }
        })?;
        if !self.quiet {
            included.inspect(|line| tracing::info!("{line}"));
            self.print_closing_line(tally, loss, &missed_cpus, &remarks);
        }
        warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        exit_code
    }

    fn print_closing_line(
        &self,
        tally: Tally,
        loss: Loss,
        missed_cpus: &[u32],
        remarks: &[String],
    ) {
        if loss.records.side_band > 0 || loss.records.tracker_ring > 0 {
            tracing::warn!(
                "the rings filled up before they were read: pass -r 1, or raise -m and --tracker-buffer"
            );
        }
        if tally.throttles > 0 {
            tracing::warn!(
                "samples came faster than kernel.perf_event_max_sample_rate allows: lower -F, or raise -c"
            );
        }
        let on_cpus = missed_cpus.iter().map(|cpu| format!("samples on CPU {cpu}"));
        let lost: Vec<_> = loss.describe().into_iter().chain(on_cpus).collect();
        let lost = if lost.is_empty() {
            "nothing lost".into()
        } else {
            format!("lost {}", lost.join(", "))
        };
        let named = 100.0 * tally.named.min(tally.samples) as f64 / tally.samples.max(1) as f64;
        let remarks: String = remarks.iter().flat_map(|phrase| ["; ", phrase]).collect();
        // Rounding up would claim names that are not there.
        tracing::info!(
            "wrote {}: {} samples, {:.1}% named, {lost}{remarks}",
            self.output.display(),
            tally.samples,
            (named * 10.0).floor() / 10.0
        );
    }

    async fn sample(
        &self,
        recorder: &mut Recorder,
        recording: &mut RecordingWriter,
        stop: &mut Stop,
    ) -> Result<()> {
        let progress = if self.quiet || !std::io::stderr().is_terminal() {
            ProgressBar::hidden()
        } else {
            ProgressBar::new_spinner()
        };
        progress.set_style(ProgressStyle::with_template("perfns: recording for {elapsed}: {msg}")?);
        while !recorder.source.sampler.as_ref().is_some_and(Sampler::threads_have_exited) {
            tokio::select! {
                () = stop.reached() => break,
                flushed = recorder.run_to_flush(recording) => flushed?,
            }
            progress.set_message(format!(
                "{} samples, {}",
                recording.samples(),
                HumanBytes(recording.writer().size())
            ));
        }
        recorder.stop()?;
        recording.end_at(clock::now());
        stop.end_command();

        let say_why_it_is_slow = async {
            tokio::time::sleep(LONG_WAIT).await;
            if !self.quiet {
                let notice = "still copying large files for their names: Ctrl-C ends without them";
                progress.suspend(|| tracing::info!("{notice}"));
            }
            std::future::pending().await
        };
        let give_up = async {
            tokio::select! {
                () = stop.interrupted() => {}
                () = say_why_it_is_slow => {}
            }
        };
        let finished = recorder.finish(recording, give_up).await;
        progress.finish_and_clear();
        finished
    }

    fn cannot_write(&self) -> String {
        format!(
            "cannot write {}, which keeps what was flushed before (free some space, or choose another place with -o)",
            self.output.display()
        )
    }
}

/// Those of the runtimes that the command names anywhere, as `sh -c 'exec node app.js'` does.
fn walkers_for(command: &[OsString]) -> Vec<WalkerId> {
    let words =
        command.iter().flat_map(|word| word.as_bytes().split(|byte| b"/;&|\"' \n".contains(byte)));
    words.filter_map(|word| RuntimeId::of_file(&word.into())?.walker()).collect()
}
