//! `diff`: compares two recordings, or two time ranges.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::export::{ensure_distinct, write_to};
use super::input_flags::ReadingFlags;
use super::report::parse_percent;
use crate::model::Measure;
use crate::output::diff::{Basis, Changes, Comparison, Options, Side, write_page};
use crate::output::screen::{Screen, print_json};
use crate::output::{events, flamegraph, progress};
use crate::profile::{Key, NamePattern, Namer, Profile};
use crate::sys::time_text::parse_time;

/// Say what has changed between two recordings, two time ranges, or two containers
#[derive(Args)]
pub struct Diff {
    /// The baseline: a recording or an agent's folder [default: perf.data.old]
    a: Option<PathBuf>,
    /// What to compare with it [default: perf.data, or A if a flag chooses A's or B's samples]
    b: Option<PathBuf>,
    /// A's samples from this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    a_since: Option<i64>,
    /// A's samples up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    a_until: Option<i64>,
    /// B's samples from this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    b_since: Option<i64>,
    /// B's samples up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    b_until: Option<i64>,
    /// A's samples from these containers. Rates are then those of one container
    #[arg(long, value_name = "NAME|ID", value_delimiter = ',')]
    a_container: Vec<NamePattern>,
    /// B's samples from these containers. Rates are then those of one container
    #[arg(long, value_name = "NAME|ID", value_delimiter = ',')]
    b_container: Vec<NamePattern>,
    /// A's samples from these images. Rates are then those of one container
    #[arg(long, value_name = "IMAGES", value_delimiter = ',')]
    a_image: Vec<NamePattern>,
    /// B's samples from these images. Rates are then those of one container
    #[arg(long, value_name = "IMAGES", value_delimiter = ',')]
    b_image: Vec<NamePattern>,
    /// The event to compare [default: A's first]
    #[arg(short, long)]
    event: Option<String>,
    /// Add what a function's callees cost to its own
    #[arg(long)]
    children: bool,
    /// What to compare and rank by [default: time for two recordings of a command, and otherwise cores]
    #[arg(long, value_name = "BASIS")]
    by: Option<Basis>,
    /// The same as --by cores
    #[arg(long, conflicts_with = "by")]
    by_cores: bool,
    /// Exit with 1 if the total, or that of --focus, has grown by more than this and more than the noise. An error then has the status 2
    #[arg(long, value_name = "PERCENT", value_parser = parse_growth)]
    fail_above: Option<f64>,
    /// Leave out functions that changed by less than this part of the total
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = parse_percent)]
    percent_limit: f64,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Write a page (.html) or a differential flame graph (any other name) instead of the table
    #[arg(short, long, visible_alias = "flamegraph", value_name = "FILE", conflicts_with = "json")]
    output: Option<PathBuf>,
    /// Print text and use no pager
    #[arg(long, visible_alias = "no-pager")]
    stdio: bool,
    #[command(flatten)]
    reading: ReadingFlags,
}

/// What differs between A and B.
struct Choice<'a> {
    input: &'a Path,
    since: Option<i64>,
    until: Option<i64>,
    containers: &'a [NamePattern],
    images: &'a [NamePattern],
}

struct Read {
    namer: Namer,
    profile: Profile,
    is_of_command: bool,
}

fn parse_growth(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim().trim_end_matches('%').trim().parse().ok();
    percent
        .filter(|percent: &f64| percent.is_finite() && *percent >= 0.0)
        .ok_or("give a percentage such as 10%")
}

impl Diff {
    /// That of errors. With --fail-above, 1 must mean that something has grown.
    pub fn failure(&self) -> ExitCode {
        ExitCode::from(if self.fail_above.is_some() { 2 } else { 1 })
    }

    pub fn run(self) -> Result<ExitCode> {
        let choices = self.choices();
        if let Some(output) = &self.output {
            choices.iter().try_for_each(|choice| ensure_distinct(choice.input, output))?;
        }
        ensure!(
            self.fail_above.is_none() || self.by != Some(Basis::Share),
            "shares always add up to the same: give --fail-above with --by time or --by cores"
        );
        let (a, b) = (self.read(&choices[0]).context("A")?, self.read(&choices[1]).context("B")?);
        let [of_a, of_b] = [&a, &b].map(|side| &side.profile.summary.events);
        let event_a =
            events::choose(of_a, self.event.as_deref(), a.profile.first_event()).context("A")?;
        let event = self.event.clone().unwrap_or_else(|| events::name(of_a, event_a));
        let event_b = events::choose(of_b, Some(&event), 0).context("B")?;
        let is_per_container = choices.iter().any(Choice::has_containers);
        let sides = [(&a, event_a), (&b, event_b)].map(|(Read { namer, profile, .. }, event)| {
            Side { profile, functions: namer.functions(), event, is_per_container }
        });
        // A focus that B has lost, or gained, is a result.
        let has_samples = sides.each_ref().map(|side| side.total().samples > 0);
        ensure!(
            has_samples == [true; 2] || (self.reading.focus.is_some() && has_samples != [false; 2]),
            "A or B has no samples of {event}: choose another with --event, or widen the filters"
        );
        let is_level =
            matches!(a.profile.summary.measure(event_a), Measure::Heap | Measure::ResidentMemory);
        let are_jobs = a.is_of_command && b.is_of_command && !choices.iter().any(Choice::is_part);
        let suited =
            if (are_jobs || is_level) && !self.by_cores { Basis::Time } else { Basis::Cores };
        let options = Options {
            children: self.children,
            least_change: self.percent_limit,
            basis: self.by.unwrap_or(suited),
        };
        let comparison = Comparison::new(sides);
        let changes = Changes::new(&comparison, event, &options);
        let written = self.write(&comparison, &changes);
        let Some(limit) = self.fail_above.filter(|&limit| changes.has_grown_by(limit)) else {
            return written.map(|()| ExitCode::SUCCESS);
        };
        // The verdict holds even if whoever was reading has seen enough.
        written.err().inspect(|error| tracing::warn!("{error:#}"));
        tracing::error!("B is more than {limit}% above A. {}", changes.verdict().join(". "));
        Ok(ExitCode::FAILURE)
    }

    fn write(&self, comparison: &Comparison<'_>, changes: &Changes) -> Result<()> {
        let is_page = |path: &Path| {
            path.extension()
                .is_some_and(|it| ["html", "htm"].iter().any(|html| it.eq_ignore_ascii_case(html)))
        };
        match &self.output {
            Some(output) if is_page(output) => {
                write_to(output, |out| write_page(comparison, changes, out))
            }
            Some(output) => write_to(output, |out| {
                flamegraph::write_difference(&comparison.folded(), &changes.event, out)
            }),
            None if self.json => Ok(print_json(changes)?),
            None => Ok(changes.write(&mut Screen::open(!self.stdio))?),
        }
    }

    fn choices(&self) -> [Choice<'_>; 2] {
        let (earlier, latest) = (Path::new("perf.data.old"), Path::new("perf.data"));
        let mut a = Choice {
            input: earlier,
            since: self.a_since,
            until: self.a_until,
            containers: &self.a_container,
            images: &self.a_image,
        };
        let mut b = Choice {
            input: latest,
            since: self.b_since,
            until: self.b_until,
            containers: &self.b_container,
            images: &self.b_image,
        };
        let are_parts = a.is_part() || b.is_part();
        a.input = self.a.as_deref().unwrap_or(if are_parts { latest } else { earlier });
        b.input = self.b.as_deref().unwrap_or(if are_parts { a.input } else { latest });
        [a, b]
    }

    fn read(&self, choice: &Choice<'_>) -> Result<Read> {
        let mut flags = self.reading.clone();
        (flags.since, flags.until) = (choice.since.or(flags.since), choice.until.or(flags.until));
        for (own, shared) in
            [(choice.containers, &mut flags.containers), (choice.images, &mut flags.images)]
        {
            if !own.is_empty() {
                *shared = own.into();
            }
        }
        let replay = flags.open(choice.input.into(), false)?;
        let is_whole = (flags.since, flags.until) == (None, None);
        let is_of_command = replay.header().is_of_command() && is_whole;
        // Threads tell how much of a total is chance. A folder has so many samples that it hardly matters.
        let keys: &[Key] = if replay.known_span().is_some() { &[] } else { &[Key::Tid] };
        let (profile, namer) = progress::collect(replay, &flags.for_ranking(keys))?;
        ensure!(
            profile.summary.samples > 0
                || (flags.focus.is_some() && profile.summary.periods.iter().any(|&it| it > 0)),
            "{} has no samples to compare: widen the time range or the filters",
            choice.input.display()
        );
        Ok(Read { namer, profile, is_of_command })
    }
}

impl Choice<'_> {
    fn has_containers(&self) -> bool {
        !(self.containers.is_empty() && self.images.is_empty())
    }

    /// Whether it is only a part of its input.
    fn is_part(&self) -> bool {
        self.since.or(self.until).is_some() || self.has_containers()
    }
}
