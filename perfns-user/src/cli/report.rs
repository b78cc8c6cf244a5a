//! `report`: prints where the time went.

use std::ffi::OsStr;
use std::io::{self, IsTerminal};

use anyhow::Result;
use clap::builder::{EnumValueParser, PossibleValue, TypedValueParser};
use clap::{Arg, Args, Command, ValueEnum};

use super::input_flags::InputFlags;
use crate::output::report::{self, CallGraphOptions, Explanation, HeaderInfo, Overview};
use crate::output::screen::{Screen, print_json};
use crate::output::{events, progress};
use crate::profile::{Key, Set};

/// Print where the time went, by container and by function
///
/// On a terminal it prints an overview. With --stdio, a pipe or any flag for the layout, it prints every row.
#[derive(Args)]
pub struct Report {
    /// What to group by, which can also be label:KEY [default: comm,dso,symbol, after container if there is one, and with wait, waits_for, thread and call for waits]
    #[arg(short, long, value_name = "KEYS", value_delimiter = ',', value_parser = KeyParser)]
    sort: Vec<Key>,
    /// Show only this event
    #[arg(short, long)]
    event: Option<String>,
    /// Add what a function's callees cost to its own. This is the default, except for waits
    #[arg(long, overrides_with = "no_children")]
    children: bool,
    /// Show only each function's own cost
    #[arg(long)]
    no_children: bool,
    /// The call graph under each row: none, caller or callee, folded, and the least percentage to show
    #[arg(short = 'g', long, value_name = "ORDER[,PERCENT]", num_args = 0..=1, default_missing_value = "graph")]
    call_graph: Option<CallGraphOptions>,
    /// Leave out rows below this percentage
    #[arg(long, value_name = "PERCENT", value_parser = parse_percent)]
    percent_limit: Option<f64>,
    /// What percentages are of, under --comm, --pid, --tid and --dso [default: absolute]
    #[arg(long, value_name = "BASE")]
    percentage: Option<Percentage>,
    /// Show each row's number of samples
    #[arg(short = 'n', long)]
    show_nr_samples: bool,
    /// Print the overview, even if this is no terminal
    #[arg(long, conflicts_with_all = ["explain", "json", "stdio", "header_only"])]
    overview: bool,
    /// Say why samples have no name or a broken stack, and what to do about it
    #[arg(long)]
    explain: bool,
    /// Print only what the recording says about itself
    #[arg(long, conflicts_with = "explain")]
    header_only: bool,
    /// Print that first
    #[arg(long, conflicts_with_all = ["explain", "json"])]
    header: bool,
    /// Print one JSON document
    #[arg(long)]
    json: bool,
    /// Print every row as text, and use no pager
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

/// Takes `label:KEY` besides the keys that have a name.
#[derive(Clone)]
struct KeyParser;

impl TypedValueParser for KeyParser {
    type Value = Key;

    fn parse_ref(
        &self,
        command: &Command,
        flag: Option<&Arg>,
        text: &OsStr,
    ) -> Result<Key, clap::Error> {
        match text.to_str().and_then(|text| text.strip_prefix("label:")) {
            Some(name) => Ok(Key::of_label(name)),
            None => EnumValueParser::new().parse_ref(command, flag, text),
        }
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Key::value_variants().iter().filter_map(Key::to_possible_value)))
    }
}

pub fn parse_percent(text: &str) -> Result<f64, &'static str> {
    let percent = text.trim_end_matches('%').parse().ok();
    percent.filter(|percent| (0.0..=100.0).contains(percent)).ok_or("give a number from 0 to 100")
}

impl Report {
    pub fn run(self) -> Result<()> {
        let mut replay = self.input.open(self.sort.contains(&Key::Srcline))?;
        let screen = || Screen::open(!self.stdio);
        if self.header_only {
            let header = HeaderInfo::new(&replay);
            return Ok(if self.json { print_json(&header) } else { header.write(&mut screen()) }?);
        }
        let (header, is_overview) =
            (self.header.then(|| HeaderInfo::new(&replay)), self.wants_overview());
        let keys = Vec::from_iter(Set::from_iter(self.sort.iter().copied()));
        let kept = if keys.is_empty() { &report::DEFAULT_KEYS } else { &keys[..] };
        let kept = if self.explain { kept.into() } else { self.input.reading.for_ranking(kept) };
        if self.explain {
            replay.find_endings();
        }
        let (profile, namer) = progress::collect(replay, &kept)?;
        if self.explain {
            let explanation = Explanation::new(&profile, namer.functions());
            return Ok(if self.json {
                print_json(&explanation)
            } else {
                explanation.write(&mut screen())
            }?);
        }
        report::warn_of_broken_stacks(&profile, namer.functions());
        let chosen = self
            .event
            .as_deref()
            .map(|name| events::choose(&profile.summary.events, Some(name), 0));
        let has_only_waits = self.input.reading.wants_only_waits();
        let options = report::Options {
            omits_sections: is_overview,
            keys,
            event: chosen.transpose()?,
            has_only_waits,
            ranks_idle_waits: !self.input.reading.waits_for.is_empty(),
            children: (self.children || self.no_children).then_some(self.children),
            call_graph: self.call_graph.clone().unwrap_or_default(),
            percent_limit: self.percent_limit.unwrap_or(0.0),
            is_relative: self.percentage == Some(Percentage::Relative),
            shows_samples: self.show_nr_samples,
        };
        let report = report::Report::new(&profile, namer.functions(), options);
        if self.json {
            return Ok(print_json(&report)?);
        }
        if is_overview {
            let InputFlags { input, reading } = &self.input;
            let (functions, times) = (namer.functions(), [reading.since, reading.until]);
            let overview = Overview { profile: &profile, functions, report: &report, input, times };
            return Ok(overview.write(&mut Screen::open(false))?);
        }
        let mut screen = screen();
        header.map_or(Ok(()), |header| header.write(&mut screen))?;
        Ok(report.write(&mut screen)?)
    }

    fn wants_overview(&self) -> bool {
        let layout_flags = [
            !self.sort.is_empty(),
            self.event.is_some(),
            self.children || self.no_children,
            self.call_graph.is_some(),
            self.percent_limit.is_some(),
            self.percentage.is_some(),
            self.show_nr_samples || self.header || self.json || self.stdio,
        ];
        self.overview || (io::stdout().is_terminal() && !layout_flags.contains(&true))
    }
}
