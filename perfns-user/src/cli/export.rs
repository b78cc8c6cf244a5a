//! `export`: writes a recording for another tool.

use std::io::{self, BufWriter, IsTerminal, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use flate2::Compression;
use flate2::write::GzEncoder;

use super::input_flags::{InputFlags, ReadingFlags};
use super::report::parse_percent;
use crate::model;
use crate::output::events::Shown;
use crate::output::folded::{self, Measure, Stacks, WaitFrames};
use crate::output::page::Page;
use crate::output::{events, firefox, flamegraph, perf_export, pprof, progress, speedscope};
use crate::profile::Profile;
use crate::replay::Replay;
use crate::sys::OutputFile;
use crate::sys::clock::Time;
use crate::sys::time_text::rounded_duration;

/// Write a recording as a page to explore or a flame graph, or for pprof, speedscope, the Firefox Profiler or stock perf
#[derive(Args)]
pub struct Export {
    /// The format [default: by the extension of -o]
    #[arg(short, long)]
    format: Option<Format>,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The event to show in flamegraph, folded, speedscope and firefox, or wall for running and waiting together [default: the first, and in a flame graph that can show it, wall without idle threads]
    #[arg(short, long)]
    event: Option<String>,
    /// What flamegraph and folded count [default: samples, and period for waits and memory]
    #[arg(long)]
    weight: Option<Measure>,
    /// Leave frames below this percentage out of a flame graph
    #[arg(long, value_name = "PERCENT", default_value_t = flamegraph::DEFAULT_LEAST_PERCENT, value_parser = parse_percent)]
    percent_limit: f64,
    #[command(flatten)]
    input: InputFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    /// A page with a timeline, a flame graph and a table, which works offline (.html)
    Html,
    /// An interactive SVG (.svg)
    Flamegraph,
    /// One stack a line, for FlameGraph (.folded, .collapsed, .txt)
    Folded,
    /// For `go tool pprof` (.pprof, .pb.gz)
    Pprof,
    /// For speedscope (.speedscope.json)
    Speedscope,
    /// For profiler.firefox.com (.json, .json.gz)
    Firefox,
    /// For stock perf, with a folder FILE.files (.data)
    Perf,
}

impl Format {
    fn of_file(path: &Path) -> Option<Self> {
        let name = path.to_string_lossy().to_lowercase();
        let (stem, extension) = name.trim_end_matches(".gz").rsplit_once('.')?;
        match extension {
            "html" | "htm" => Some(Self::Html),
            "json" if stem.ends_with("speedscope") => Some(Self::Speedscope),
            "speedscope" => Some(Self::Speedscope),
            "svg" => Some(Self::Flamegraph),
            "folded" | "collapsed" | "txt" => Some(Self::Folded),
            "pprof" | "pb" => Some(Self::Pprof),
            "json" => Some(Self::Firefox),
            "data" => Some(Self::Perf),
            _ => None,
        }
    }
}

impl Export {
    /// For a recording that is yet to be made, so it fails now if the file cannot be written.
    pub fn flamegraph(recording: &Path, output: &Path) -> Result<Self> {
        ensure_distinct(recording, output)?;
        if output != "-" {
            OutputFile::create(output).context("--flamegraph")?;
        }
        let input = InputFlags { input: recording.into(), reading: ReadingFlags::default() };
        Ok(Self {
            format: Some(Format::Flamegraph),
            output: output.into(),
            event: None,
            weight: None,
            percent_limit: flamegraph::DEFAULT_LEAST_PERCENT,
            input,
        })
    }

    pub fn run(self) -> Result<()> {
        let Self { output, input, .. } = &self;
        let format = self.format.or_else(|| Format::of_file(output));
        let format = format.with_context(|| format!("the name {} does not tell the format: give --format html, flamegraph, folded, pprof, speedscope, firefox or perf", output.display()))?;
        ensure_distinct(&input.input, output)?;
        let mut reading = input.reading()?;
        if matches!(format, Format::Pprof | Format::Html) {
            reading.options = reading.options.with_lines_where_known();
        }
        let mut replay = reading.open()?;
        match format {
            Format::Html => self.write_text(|out| Page::plan(replay, None).write(out)),
            Format::Speedscope => {
                let (profile, namer) = progress::collect(replay, &speedscope::KEYS)?;
                ensure!(!profile.is_empty(), "speedscope cannot open a profile with no samples");
                let shown = events::choose_or_wall_clock(
                    &profile.summary.events,
                    self.event.as_deref(),
                    profile.first_event(),
                )?;
                self.write_text(|out| speedscope::write(&profile, namer.functions(), shown, out))
            }
            Format::Perf => {
                ensure!(output != "-", "an export for perf has a folder beside it: give -o a file");
                perf_export::write(replay, output)
            }
            Format::Pprof => {
                ensure!(
                    output != "-" || !io::stdout().is_terminal(),
                    "pprof's format is binary: give -o a file, or redirect the output"
                );
                write_to(output, |out| {
                    let keys = pprof::keys_if_long(&mut replay).unwrap_or(&pprof::KEYS_OF_A_FILE);
                    let (profile, namer) = progress::collect(replay, keys)?;
                    pprof::write(
                        &profile,
                        profile.sites.iter(),
                        namer.functions(),
                        pprof::Reader::Person,
                        out,
                    )
                })
            }
            Format::Firefox => {
                let all = &replay.header().events;
                let waits = all.iter().position(|event| event.counter.is_off_cpu());
                let default = waits.filter(|_| input.reading.wants_only_waits()).unwrap_or(0);
                let shown = events::choose_or_wall_clock(all, self.event.as_deref(), default)?;
                self.write_text(|out| firefox::write(replay, shown, out))
            }
            Format::Flamegraph | Format::Folded => self.write_stacks(replay, format),
        }
    }

    fn write_stacks(&self, replay: Replay, format: Format) -> Result<()> {
        let (profile, namer) = progress::collect(replay, &folded::KEYS)?;
        let all = &profile.summary.events;
        let prefers_wall_clock = format == Format::Flamegraph && events::has_wall_clock(all);
        let wanted = self.event.as_deref().or(prefers_wall_clock.then_some(events::WALL_CLOCK));
        let shown = events::choose_or_wall_clock(all, wanted, profile.first_event())?;
        let (mut title, of_event) = match shown {
            Shown::Event(event) => (events::name(all, event), profile.summary.measure(event)),
            Shown::WallClock => ("wall-clock time".into(), model::Measure::WaitingTime),
        };
        let usual = if of_event.is_amount() { Measure::Period } else { Measure::Samples };
        let measure = self.weight.unwrap_or(usual);
        let unit = match measure {
            Measure::Samples => "samples",
            Measure::Period if of_event.is_waiting() => "ns",
            Measure::Period if of_event.is_bytes() => "bytes",
            Measure::Period => "events",
        };
        let mut waits =
            if format == Format::Folded { WaitFrames::Reason } else { WaitFrames::Kind };
        let is_default = self.event.is_none() && !self.input.reading.wants_only_waits();
        if let Some(idle) = idle_time(&profile).filter(|_| prefers_wall_clock && is_default) {
            title += &format!(", without {} of idle threads", rounded_duration(idle));
            waits = WaitFrames::KindUnlessIdle;
        }
        let stacks = Stacks::by_process(&profile, namer.functions(), shown, measure, waits);
        self.write_text(|out| match format {
            Format::Folded => Ok(stacks.write(out)?),
            _ => flamegraph::write(&stacks, &title, unit, self.percent_limit, out),
        })
    }

    /// Compressed, if the file's name says so.
    fn write_text(&self, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        if self.output.extension().is_none_or(|extension| extension != "gz") {
            return write_to(&self.output, write);
        }
        write_to(&self.output, |out| {
            let mut out = BufWriter::new(GzEncoder::new(out, Compression::default()));
            write(&mut out)?;
            out.flush()?;
            Ok(out.get_mut().try_finish()?)
        })
    }
}

/// That of idle threads, if there is enough other time to draw without it.
fn idle_time(profile: &Profile) -> Option<Time> {
    const LEAST_SHARE_OF_A_THREAD: u128 = 20;
    let mut times = [0; 2];
    for entry in profile.entries() {
        let is_idle = profile.labels[entry.labels].is_idle_wait;
        times[usize::from(is_idle)] += profile.nanoseconds(&entry).unwrap_or(0);
    }
    let [busy, idle] = times;
    let is_enough = busy * LEAST_SHARE_OF_A_THREAD > profile.summary.cover.elapsed().into();
    (is_enough && idle > 0).then(|| idle.try_into().unwrap_or(Time::MAX))
}

pub fn ensure_distinct(recording: &Path, output: &Path) -> Result<()> {
    let real = |path: &Path| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    ensure!(
        output == "-" || real(recording) != real(output),
        "{} is the recording itself: choose another name",
        output.display()
    );
    Ok(())
}

/// Writes the file, which appears only if all went well, or standard output for `-`.
pub fn write_to(path: &Path, write: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let buffered = |out: &mut dyn Write| {
        let mut out = BufWriter::with_capacity(1 << 16, out);
        write(&mut out)?;
        anyhow::Ok(out.flush()?)
    };
    if path == "-" {
        return buffered(&mut io::stdout().lock());
    }
    let (mut output, mut file) = OutputFile::create(path)?;
    buffered(&mut file).with_context(|| format!("cannot write {}", path.display()))?;
    output.publish(false)
}
