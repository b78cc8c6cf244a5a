//! `report`: prints where the time went.

use anyhow::Result;
use clap::{Args, ValueEnum};

use super::input_flags::InputFlags;
use crate::output::progress;
use crate::output::report::{self, CallGraphOptions, Explanation, HeaderInfo};
use crate::output::screen::{Screen, print_json};
use crate::profile::{Key, Set};

/// Print where the time went, by container and by function
#[derive(Args)]
pub struct Report {
    /// What to group by [default: comm,dso,symbol, after container if there is one]
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',')]
    sort: Vec<Key>,
    /// Add what a function's callees cost to its own. This is the default
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Show only each function's own cost
    #[arg(long)]
    no_children: bool,
    /// The call graph under each row: none, caller or callee, and the least percentage to show
    #[arg(short = 'g', long, value_name = "ORDER[,PERCENT]", num_args = 0..=1, default_value = "graph", default_missing_value = "graph")]
    call_graph: CallGraphOptions,
    /// Leave out rows below this percentage
    #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = parse_percent)]
    percent_limit: f64,
    /// What percentages are of, under --comm, --pid, --tid and --dso
    #[arg(long, value_name = "BASE", default_value = "absolute")]
    percentage: Percentage,
    /// Show each row's number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Say why samples have no name or a broken stack, and what to do about it
    #[arg(long)]
    explain: bool,
    /// Print only what the recording says about itself
    #[arg(long, conflicts_with = "explain")]
    header_only: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Print text and use no pager
    #[arg(long, visible_alias = "no-pager")]
    stdio: bool,
    #[command(flatten)]
    input: InputFlags,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Percentage {
    /// All samples
    Absolute,
    /// The samples that are shown
    Relative,
}

pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("give a number from 0 to 100")
}

impl Report {
    pub fn run(self) -> Result<()> {
        let replay = self.input.open(self.sort.contains(&Key::Srcline))?;
        let screen = || Screen::open(!self.stdio);
        if self.header_only {
            let header = HeaderInfo::new(&replay);
            return Ok(if self.json { print_json(&header) } else { header.write(&mut screen()) }?);
        }
        let keys = Vec::from_iter(Set::from_iter(self.sort.iter().copied()));
        let (profile, namer) =
            progress::collect(replay, if keys.is_empty() { &report::DEFAULT_KEYS } else { &keys })?;
        if self.explain {
            let explanation = Explanation::new(&profile, namer.functions());
            return Ok(if self.json {
                print_json(&explanation)
            } else {
                explanation.write(&mut screen())
            }?);
        }
        report::warn_of_broken_stacks(&profile);
        let options = report::Options {
            keys,
            children: !self.no_children,
            call_graph: self.call_graph,
            percent_limit: self.percent_limit,
            is_relative: self.percentage == Percentage::Relative,
            shows_samples: self.show_nr_samples,
        };
        let report = report::Report::new(&profile, namer.functions(), options);
        Ok(if self.json { print_json(&report) } else { report.write(&mut screen()) }?)
    }
}
