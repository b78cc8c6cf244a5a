//! `timeline`: prints when the time went.

use std::io::{self, BufWriter};
use std::time::Duration;

use anyhow::Result;
use clap::Args;

use super::input_flags::InputFlags;
use crate::output::screen::Screen;
use crate::output::timeline::{self, Load};
use crate::sys::time_text::parse_duration;

/// Print how many cores each container took over time, and find spikes
#[derive(Args)]
pub struct Timeline {
    /// The length of a step, such as 10s [default: one that gives about 30]
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    step: Option<Duration>,
    /// Show each container's memory in place of its cores
    #[arg(long)]
    memory: bool,
    /// Print one JSON object a line, for each step and container
    #[arg(long)]
    json: bool,
    /// Use no pager
    #[arg(long, visible_alias = "no-pager")]
    stdio: bool,
    #[command(flatten)]
    input: InputFlags,
}

impl Timeline {
    pub fn run(self) -> Result<()> {
        let reading = self.input.reading()?;
        if self.memory {
            let timeline = timeline::MemoryTimeline::read(reading, self.step)?;
            return Ok(match self.json {
                true => timeline.write_json(&mut BufWriter::new(io::stdout().lock())),
                false => timeline.write(&mut Screen::open(!self.stdio), &self.input.input),
            }?);
        }
        let reasons = Vec::from_iter(reading.filter.waits.iter().map(|reason| reason.name()));
        let kinds = Vec::from_iter(reading.filter.waits_for.iter().map(|kind| kind.name()));
        let given =
            [("wait", reasons), ("waits-for", kinds)].into_iter().filter(|it| !it.1.is_empty());
        let flags: String =
            given.map(|(flag, list)| format!(" --{flag} {}", list.join(","))).collect();
        let timeline = timeline::Timeline::new(
            Load::read(reading, self.step, |_| Ok(()))?,
            self.step.is_some(),
        );
        if timeline.is_empty() {
            tracing::warn!(
                "there are no samples: the recording has none, or none that match the filters"
            );
        } else if self.json {
            timeline.write_json(&mut BufWriter::new(io::stdout().lock()))?;
        } else {
            timeline.write(&mut Screen::open(!self.stdio), &self.input.input, &flags)?;
        }
        Ok(())
    }
}
