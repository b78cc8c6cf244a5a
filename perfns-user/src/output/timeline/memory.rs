//! `timeline --memory`: each container's memory over time, and the kills.

use std::cmp::Reverse;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use console::Style;
use serde_json::json;

use super::step_lengths::{MAX_SHOWN_STEPS, round_factor};
use crate::model::MemoryUsage;
use crate::output::command_line::{self, PROGRAM};
use crate::output::report::{describe_growth, describe_kill};
use crate::output::screen::Screen;
use crate::output::table::Table;
use crate::output::thread_json::write_line;
use crate::profile::memory::{Kill, Totals, size};
use crate::profile::{Map, Summary};
use crate::replay::Reading;
use crate::sys::Text;
use crate::sys::clock::{MILLISECOND, SECOND, Time};
use crate::sys::time_text::{local, rounded_duration};

const SHORTEST_STEP: i64 = 200 * MILLISECOND as i64;
const MAX_STEPS: i64 = 100_000;
/// From this length on, the steps are longer than the gaps between the readings that rollups keep.
const SHORTEST_FROM_ROLLUPS: Time = 12 * 3600 * SECOND;
const MAX_CONTAINERS: usize = 3;
const MAX_KILLS: usize = 10;
const BAR_WIDTH: usize = 24;
/// One for each of `MemoryUsage::PARTS`.
const FILLS: [char; 5] = ['█', '░', '▓', '▒', '▒'];

pub struct MemoryTimeline {
    summary: Summary,
    end: i64,
    step: i64,
}

impl MemoryTimeline {
    pub fn read(mut reading: Reading, step: Option<Duration>) -> Result<Self> {
        reading.filter.drops_samples = true;
        let mut replay = reading.open()?;
        if step.is_none() && replay.known_length() > Some(SHORTEST_FROM_ROLLUPS) {
            replay.use_rollups(&[]);
        }
        let mut summary = replay.run(|_, _| Ok(()))?.summary;
        ensure!(
            !(summary.memory.is_empty() && summary.kills.is_empty()),
            "the recording has no container's memory: record a container, or a cgroup that has the memory controller"
        );
        let span = summary.cover.span().unwrap_or_default();
        let length = span.end.saturating_sub(span.start);
        let fitting = SHORTEST_STEP * round_factor(SHORTEST_STEP, length / MAX_SHOWN_STEPS).max(1);
        let step = step.map_or(fitting, |step| step.as_nanos().clamp(1, i64::MAX as u128) as i64);
        ensure!(
            length / step <= MAX_STEPS,
            "that is more than {MAX_STEPS} steps: give a longer --step"
        );
        let was_killed =
            |it: &Totals| summary.kills.iter().any(|kill| kill.cgroup.as_ref() == Some(&it.cgroup));
        let mut all = std::mem::take(&mut summary.memory);
        all.sort_by_cached_key(|_, it| {
            Reverse((was_killed(it), it.growth(span.end).is_some(), it.peak.total))
        });
        summary.memory = all;
        Ok(Self { summary, end: span.end, step })
    }

    /// The fullest reading of each step, by the step's start.
    fn steps(&self, totals: &Totals) -> Map<i64, MemoryUsage> {
        let mut steps = Map::<i64, MemoryUsage>::default();
        for (time, usage) in totals.stretches(self.end) {
            let time = time.start..time.end.min(self.end).max(time.start.saturating_add(1));
            for number in (time.start.div_euclid(self.step)..=(time.end - 1).div_euclid(self.step))
                .take(MAX_STEPS as usize)
            {
                let known = steps.entry(number.saturating_mul(self.step)).or_insert(usage);
                *known = std::cmp::max_by_key(*known, usage, |usage| usage.total);
            }
        }
        steps
    }

    fn kills_in(&self, totals: &Totals, start: i64) -> usize {
        let is_in =
            |kill: &&Kill| (start..start.saturating_add(self.step)).contains(&kill.wall_time);
        let kills = self.summary.kills.iter().filter(is_in);
        kills
            .filter(|kill| kill.cgroup.as_ref().is_some_and(|it| it.path == totals.cgroup.path))
            .count()
    }

    pub fn write_json(&self, out: &mut impl Write) -> io::Result<()> {
        for totals in self.summary.memory.values() {
            let container = totals.cgroup.container.as_ref();
            for (start, usage) in self.steps(totals) {
                let mut row = json!({
                    "wall_time_ns": start,
                    "step_ns": self.step,
                    "container": container.map(|container| container.id.for_json()),
                    "container_name": container.and_then(|it| it.name.as_ref()).map(Text::for_json),
                    "cgroup": totals.cgroup.path.for_json(),
                    "total_bytes": usage.total,
                    "limit_bytes": usage.limit,
                    "pressure_us": usage.pressure_us,
                    "oom_kills": self.kills_in(totals, start),
                });
                for (part, bytes) in MemoryUsage::PARTS.iter().zip(usage.parts) {
                    row[format!("{part}_bytes")] = bytes.into();
                }
                write_line(out, &row)?;
            }
        }
        out.flush()
    }

    /// `input` goes into the command that it suggests.
    pub fn write(&self, screen: &mut Screen, input: &Path) -> io::Result<()> {
        writeln!(
            screen,
            "# The most memory in steps of {}: █ heap, ░ page cache, ▓ tmpfs, ▒ kernel",
            rounded_duration(self.step as u64)
        )?;
        for totals in self.summary.memory.values().take(MAX_CONTAINERS) {
            let growth =
                totals.growth(self.end).map(|growth| format!(" {}", describe_growth(&growth)));
            writeln!(screen)?;
            screen.line(
                &format!("{}{}", totals.name(), growth.unwrap_or_default()),
                &Style::new().bold(),
            )?;
            self.write_steps(screen, totals)?;
        }
        if let more @ 1.. = self.summary.memory.len().saturating_sub(MAX_CONTAINERS) {
            writeln!(screen, "# {more} more: see --container, or --json")?;
        }
        write_kills(screen, &self.summary.kills, input)?;
        screen.flush()
    }

    fn write_steps(&self, screen: &mut Screen, totals: &Totals) -> io::Result<()> {
        let clock = if self.step % (5 * SHORTEST_STEP) == 0 { "%b %d %T" } else { "%T%.3f" };
        let cells = |(start, usage): (i64, MemoryUsage)| {
            let [heap, page_cache, tmpfs, kernel, sockets] = usage.parts;
            let sizes = [usage.total, heap, page_cache, tmpfs, kernel, sockets].map(size);
            let (mut bar, mut sum) = (Vec::new(), 0.0);
            for (fill, bytes) in FILLS.into_iter().zip(usage.parts) {
                sum += bytes as f64 / totals.peak.total.max(1) as f64;
                bar.resize((sum.min(1.0) * BAR_WIDTH as f64).round() as usize, fill);
            }
            bar.extend(" OOM kill".chars().filter(|_| self.kills_in(totals, start) > 0));
            let last = [usage.limit.map_or("-".into(), size), String::from_iter(bar)];
            [local(start).strftime(clock).to_string()]
                .into_iter()
                .chain(sizes)
                .chain(last)
                .collect()
        };
        let lines = Vec::from_iter(self.steps(totals).into_iter().map(cells));
        let titles =
            ["Time", "Total", "Heap", "Page cache", "tmpfs", "Kernel", "Sockets", "Limit", ""];
        let table =
            Table::new(titles.map(String::from).into(), titles.len() - 1, &lines, screen.width());
        table.write_heading(screen)?;
        lines.iter().try_for_each(|line| table.write_row(screen, line, &Style::new()))
    }
}

/// The last few, and how to see what led to the last.
pub(super) fn write_kills(screen: &mut Screen, kills: &[Kill], input: &Path) -> io::Result<()> {
    let Some(last) = kills.last() else { return Ok(()) };
    let earlier = kills.len().saturating_sub(MAX_KILLS);
    writeln!(screen)?;
    if earlier > 0 {
        writeln!(screen, "There were {earlier} earlier kills.")?;
    }
    kills[earlier..].iter().try_for_each(|kill| writeln!(screen, "{}", describe_kill(kill)))?;
    writeln!(
        screen,
        "To see the minutes before it:\n  {PROGRAM} {}",
        command_line::before_kill(last, input)
    )
}
