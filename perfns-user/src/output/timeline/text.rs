//! A timeline as bars.

use std::io::{self, Write};
use std::path::Path;

use console::Style;

use super::{Row, Timeline};
use crate::output::screen::Screen;
use crate::output::table::Table;
use crate::profile::{Map, Mark, names};
use crate::sys::clock::SECOND;
use crate::sys::time_text::{local, rounded_duration};

/// The part of a bar that each of the busiest containers has, and then all others.
const FILLS: [char; 5] = ['█', '▓', '▒', '░', '·'];
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const BAR_WIDTH: usize = 24;
const MAX_CONTAINERS: usize = 8;
const MAX_SPARKLINE: usize = 40;
const MAX_LISTED_SPIKES: usize = 3;
const MAX_MARKS_PER_STEP: usize = 2;
const SPIKE_MARK: &str = "▲";

impl Timeline {
    /// `input` and `flags` go into the commands that it suggests.
    pub fn write(&self, screen: &mut Screen, input: &Path, flags: &str) -> io::Result<()> {
        let what = if self.load.is_of_waits { "Waiting threads" } else { "Cores" };
        let start = self.steps.start_of(self.steps.numbers().start);
        let from = if self.load.has_wall_clock {
            local(start).strftime("from %F %T %Z").to_string()
        } else {
            "by time since boot".into()
        };
        writeln!(
            screen,
            "# {what} in steps of {}, {from}\n#",
            rounded_duration(self.steps.length() as u64)
        )?;
        self.write_containers(screen)?;
        writeln!(screen)?;
        self.write_steps(screen)?;
        writeln!(screen)?;
        for spike in self.spikes.iter().take(MAX_LISTED_SPIKES) {
            writeln!(
                screen,
                "{SPIKE_MARK} {} for {}: {} took {:.2}, and otherwise {:.2}{}",
                self.time_text(
                    spike.time.start,
                    spike.time.end.saturating_sub(spike.time.start).min(SECOND as i64)
                ),
                rounded_duration(spike.time.end.abs_diff(spike.time.start)),
                names::container(self.container(spike.container)),
                spike.cores,
                spike.usual_cores,
                self.cause(spike).map(|function| format!(", for {function}")).unwrap_or_default(),
            )?;
        }
        match self.spikes.first() {
            None => writeln!(screen, "No container has a spike.")?,
            Some(largest) if self.load.has_wall_clock && input != "-" => {
                writeln!(screen, "\nTo see the largest spike:")?;
                self.commands(largest, input, flags)
                    .iter()
                    .try_for_each(|command| writeln!(screen, "  {command}"))?;
            }
            Some(_) => {}
        }
        super::memory::write_kills(screen, &self.load.kills, input)?;
        screen.flush()
    }

    fn write_containers(&self, screen: &mut Screen) -> io::Result<()> {
        let numbers = self.steps.numbers();
        let has_sparkline = numbers.clone().count() <= MAX_SPARKLINE;
        let highest = self.peak(self.rows.iter()).max(f64::MIN_POSITIVE);
        let cells = |(rank, total): (usize, &Row)| {
            let own = self.rows.iter().filter(|row| row.container == total.container);
            let own: Map<_, _> = own.map(|row| (row.step, row)).collect();
            let level = |step| {
                own.get(&step).map_or(' ', |row| {
                    let height = (self.cores(row) / highest).min(1.0);
                    LEVELS[(height * (LEVELS.len() - 1) as f64).round() as usize]
                })
            };
            let mut cells = vec![
                format!("{:.2}", self.load.cover.cores(total.nanoseconds.into()).unwrap_or(0.0)),
                format!("{:.2}", self.peak(own.values().copied())),
            ];
            cells.extend(has_sparkline.then(|| numbers.clone().map(level).collect()));
            cells.push(format!(
                "{} {}",
                FILLS[rank.min(FILLS.len() - 1)],
                names::container(self.container(total.container))
            ));
            cells.push(self.function(total.top_function).unwrap_or("-").into());
            cells
        };
        let lines: Vec<_> =
            self.totals.iter().take(MAX_CONTAINERS).enumerate().map(cells).collect();
        let titles = ["Mean", "Peak"]
            .into_iter()
            .chain(has_sparkline.then_some("Steps"))
            .chain(["Container", "Top Function"]);
        let table = Table::new(
            titles.map(String::from).collect(),
            2 + usize::from(has_sparkline),
            &lines,
            screen.width(),
        );
        table.write_heading(screen)?;
        lines.iter().try_for_each(|line| table.write_row(screen, line, &Style::new()))?;
        if let more @ 1.. = self.totals.len().saturating_sub(MAX_CONTAINERS) {
            writeln!(screen, "# {more} more: see --container, or --json")?;
        }
        Ok(())
    }

    /// A step that was recorded in small part has too few samples to count as if it were the peak.
    fn peak<'a>(&self, rows: impl Iterator<Item = &'a Row>) -> f64 {
        let least = (self.steps.length() as u64).min(self.load.cover.elapsed()) / 2;
        let cores = |row: &Row| row.nanoseconds as f64 / self.divisor(row.step).max(least as f64);
        rows.map(cores).fold(0.0, f64::max)
    }

    fn write_steps(&self, screen: &mut Screen) -> io::Result<()> {
        let sum = |rows: &[Row]| rows.iter().map(|row| self.cores(row)).sum::<f64>();
        let steps: Map<_, _> =
            self.rows.chunk_by(|a, b| a.step == b.step).map(|rows| (rows[0].step, rows)).collect();
        let highest = steps.values().map(|rows| sum(rows)).fold(f64::MIN_POSITIVE, f64::max);
        let cells = |step| {
            let (start, rows) =
                (self.steps.start_of(step), steps.get(&step).copied().unwrap_or_default());
            let is_recorded =
                !rows.is_empty() || self.load.cover.overlaps(&self.steps.time_of(step));
            let spike = rows.iter().find(|row| self.has_spike(row));
            let shown = spike.or(rows.first());
            vec![
                self.time_text(start, self.steps.length()),
                if is_recorded { format!("{:.2}", sum(rows).abs()) } else { "-".into() },
                format!(
                    "{} {:BAR_WIDTH$}",
                    spike.map_or(" ", |_| SPIKE_MARK),
                    self.bar(rows, highest)
                ),
                shown.map(|row| format!("{:.2}", self.cores(row))).unwrap_or_default(),
                shown
                    .map(|row| names::container(self.container(row.container)))
                    .unwrap_or_default(),
                shown.and_then(|row| self.function(row.top_function)).unwrap_or_default().into(),
            ]
        };
        let lines: Vec<_> = self.steps.numbers().map(cells).collect();
        let titles = ["Time", "All", "", "Own", "Container", "Top Function"];
        let table = Table::new(titles.map(String::from).into(), 4, &lines, screen.width());
        table.write_heading(screen)?;
        let style = |line: &[String]| {
            if line[2].starts_with(SPIKE_MARK) { Style::new().red() } else { Style::new() }
        };
        let marks = self.marks();
        let of_step = |a: &Mark<'_>| self.steps.number(a.life.wall_time);
        let marks: Map<_, _> = marks
            .chunk_by(|a, b| of_step(a) == of_step(b))
            .map(|all| (of_step(&all[0]), all))
            .collect();
        for (step, line) in self.steps.numbers().zip(&lines) {
            table.write_row(screen, line, &style(line))?;
            marks.get(&step).map_or(Ok(()), |marks| self.write_marks(screen, marks))?;
        }
        Ok(())
    }

    /// Those of one step. A new image is what people look for, so it is the last to be left out.
    fn write_marks(&self, screen: &mut Screen, marks: &[Mark<'_>]) -> io::Result<()> {
        let mut shown = Vec::from_iter(marks);
        shown.sort_by_key(|mark| mark.earlier_image.is_none());
        shown.truncate(MAX_MARKS_PER_STEP);
        shown.sort_by_key(|mark| mark.life.wall_time);
        let describe = |mark: &&Mark<'_>| {
            format!("{} {}", local(mark.life.wall_time).strftime("%T"), mark.describe())
        };
        let more = Some(marks.len() - shown.len())
            .filter(|&more| more > 0)
            .map(|more| format!("{more} more starts and ends"));
        let lines = shown.iter().map(describe).chain(more);
        lines
            .into_iter()
            .try_for_each(|line| screen.line(&format!("#     ◆ {line}"), &Style::new().dim()))
    }

    fn bar(&self, rows: &[Row], highest: f64) -> String {
        let mut parts = [0.0; FILLS.len()];
        for row in rows {
            let rank = self
                .totals
                .iter()
                .take(FILLS.len() - 1)
                .position(|total| total.container == row.container);
            parts[rank.unwrap_or(FILLS.len() - 1)] += self.cores(row) / highest * BAR_WIDTH as f64;
        }
        let (mut bar, mut end) = (Vec::new(), 0.0);
        for (fill, part) in FILLS.into_iter().zip(parts) {
            end += part;
            bar.resize(end.round() as usize, fill);
        }
        bar.into_iter().collect()
    }

    /// As exact as it takes for steps of this length, and with the day if there are several.
    fn time_text(&self, time: i64, step: i64) -> String {
        if !self.load.has_wall_clock {
            return format!("{:.2}", time as f64 / SECOND as f64);
        }
        let is_one_day = self
            .load
            .cover
            .span()
            .is_none_or(|span| local(span.start).date() == local(span.end).date());
        let clock = match step {
            _ if step % SECOND as i64 != 0 || time % SECOND as i64 != 0 => "%T%.3f",
            _ if step % (60 * SECOND as i64) != 0 => "%T",
            _ => "%R",
        };
        local(time).strftime(&[if is_one_day { "" } else { "%b %d " }, clock].concat()).to_string()
    }
}
