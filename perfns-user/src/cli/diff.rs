//! `diff`: compares two recordings, or two time ranges.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;

use super::export::{ensure_distinct, write_to};
use super::input_flags::ReadingFlags;
use super::report::parse_percent;
use crate::output::diff::{Comparison, Options, Side};
use crate::output::screen::{Screen, print_json};
use crate::output::{events, flamegraph, progress};
use crate::profile::{Namer, Profile};
use crate::sys::time_text::parse_time;

/// Compare each container's and function's share and cores in two recordings, or in two time ranges
#[derive(Args)]
pub struct Diff {
    /// The baseline: a recording or an agent's folder [default: perf.data.old]
    a: Option<PathBuf>,
    /// What to compare with it [default: perf.data, or A if a time range is given]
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
    /// The event to compare [default: A's first]
    #[arg(short, long)]
    event: Option<String>,
    /// Add what a function's callees cost to its own
    #[arg(long)]
    children: bool,
    /// Rank functions by their change in cores, which shows more of the same work too
    #[arg(long)]
    by_cores: bool,
    /// Leave out functions that changed by less than this
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = parse_percent)]
    percent_limit: f64,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Write a differential flame graph instead of the table
    #[arg(short = 'o', long, value_name = "FILE", conflicts_with = "json")]
    flamegraph: Option<PathBuf>,
    /// Print text and use no pager
    #[arg(long, visible_alias = "no-pager")]
    stdio: bool,
    #[command(flatten)]
    reading: ReadingFlags,
}

impl Diff {
    pub fn run(self) -> Result<()> {
        let [path_a, path_b] = self.inputs();
        if let Some(output) = &self.flamegraph {
            [path_a, path_b].into_iter().try_for_each(|input| ensure_distinct(input, output))?;
        }
        let (namer_a, a) = self.read(path_a, self.a_since, self.a_until).context("A")?;
        let (namer_b, b) = self.read(path_b, self.b_since, self.b_until).context("B")?;
        let event_a = events::choose(&a.summary.events, self.event.as_deref(), a.first_event())
            .context("A")?;
        let event = self.event.clone().unwrap_or_else(|| events::name(&a.summary.events, event_a));
        let event_b = events::choose(&b.summary.events, Some(&event), 0).context("B")?;
        let sides = [
            Side { profile: &a, functions: namer_a.functions(), event: event_a },
            Side { profile: &b, functions: namer_b.functions(), event: event_b },
        ];
        ensure!(
            sides.iter().all(|side| side.total().samples > 0),
            "A or B has no samples of {event}: choose another with --event"
        );
        let comparison = Comparison::new(sides);
        if let Some(output) = &self.flamegraph {
            return write_to(output, |out| {
                flamegraph::write_difference(&comparison.stacks(), &event, out)
            });
        }
        let options = Options {
            children: self.children,
            least_change: self.percent_limit,
            by_cores: self.by_cores,
        };
        let changes = comparison.changes(event, &options);
        Ok(if self.json {
            print_json(&changes)
        } else {
            changes.write(&mut Screen::open(!self.stdio))
        }?)
    }

    fn inputs(&self) -> [&Path; 2] {
        let (earlier, latest) = (Path::new("perf.data.old"), Path::new("perf.data"));
        let has_ranges =
            [self.a_since, self.a_until, self.b_since, self.b_until].iter().any(Option::is_some);
        let a = self.a.as_deref().unwrap_or(if has_ranges { latest } else { earlier });
        [a, self.b.as_deref().unwrap_or(if has_ranges { a } else { latest })]
    }

    fn read(
        &self,
        input: &Path,
        since: Option<i64>,
        until: Option<i64>,
    ) -> Result<(Namer, Profile)> {
        let mut flags = self.reading.clone();
        (flags.since, flags.until) = (since.or(flags.since), until.or(flags.until));
        let (profile, namer) =
            progress::collect(flags.open(input.into(), false)?, &flags.for_ranking(&[]))?;
        ensure!(
            profile.summary.samples > 0,
            "{} has no samples to compare: widen the time range or the filters",
            input.display()
        );
        Ok((namer, profile))
    }
}
