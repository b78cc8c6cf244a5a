//! A report in the style of `perf report --stdio`.

use std::io::{self, Write};

use console::Style;

use super::limits::Limit;
use super::rows::Row;
use super::{ContainerShare, Report, Section, call_graph};
use crate::output::screen::Screen;
use crate::output::table::Table;
use crate::profile::{Key, names};

/// A node can have had thousands, and the functions should still be on the first screen.
const MAX_CONTAINERS: usize = 10;

impl Report {
    pub fn write(&self, screen: &mut Screen) -> io::Result<()> {
        let held_back: Vec<_> = self.cpu_limits.iter().filter_map(Limit::describe).collect();
        for (index, section) in self.events.iter().enumerate() {
            let Section { event, weight, .. } = section;
            writeln!(screen, "# Samples: {} of event '{event}'", weight.samples)?;
            writeln!(screen, "# Event count (approx.): {}", weight.period)?;
            if index == 0 && self.idle_samples > 0 {
                writeln!(screen, "# Left out: {} samples of idle CPUs", self.idle_samples)?;
            }
            if weight.samples > 0 {
                writeln!(screen, "#")?;
                write_containers(screen, &section.containers)?;
            }
            for sentence in held_back.iter().take(MAX_CONTAINERS).filter(|_| index == 0) {
                writeln!(screen, "# {sentence}")?;
            }
            if !section.rows.is_empty() {
                writeln!(screen, "#")?;
                self.write_rows(screen, &section.rows)?;
            }
            writeln!(screen)?;
        }
        screen.flush()
    }

    fn write_rows(&self, screen: &mut Screen, rows: &[Row]) -> io::Result<()> {
        let has_children = rows.iter().any(|row| row.children_percent.is_some());
        let mut titles = if has_children { vec!["Children", "Self"] } else { vec!["Overhead"] };
        titles.extend(self.options.shows_samples.then_some("Samples"));
        let numbers = titles.len();
        titles.extend(self.options.keys.iter().map(|&key| title(key)));
        let cells = |row: &Row| {
            let shares = row
                .children_percent
                .into_iter()
                .chain([row.self_percent])
                .map(|share| format!("{share:.2}%"));
            let samples = self.options.shows_samples.then(|| row.own.samples.to_string());
            let values = row.cells.iter().map(|(key, value)| match (key, value, row.kind) {
                (Key::Symbol, Some(name), Some(kind)) => names::with_level(name, kind),
                _ => value.as_deref().unwrap_or("-").into(),
            });
            shares.chain(samples).chain(values).collect()
        };
        let lines: Vec<_> = rows.iter().map(cells).collect();
        let table = Table::new(
            titles.into_iter().map(String::from).collect(),
            numbers,
            &lines,
            screen.width(),
        );
        table.write_heading(screen)?;
        for (row, line) in rows.iter().zip(&lines) {
            table.write_row(
                screen,
                line,
                &heat(row.children_percent.unwrap_or(row.self_percent)),
            )?;
            if !row.call_graph.is_empty() {
                call_graph::draw(&row.call_graph)
                    .iter()
                    .try_for_each(|line| screen.line(line, &Style::new()))?;
                writeln!(screen)?;
            }
        }
        Ok(())
    }
}

/// These lines are comments, so that what reads perf's rows finds only those.
fn write_containers(screen: &mut Screen, containers: &[ContainerShare]) -> io::Result<()> {
    let (shown, rest) = containers.split_at(containers.len().min(MAX_CONTAINERS));
    screen.line("#    Share   Samples  Container", &Style::new().bold())?;
    for ContainerShare { name, image, percent, weight, .. } in shown {
        let image = image.as_ref().map(|image| format!(" ({image})")).unwrap_or_default();
        screen.line(
            &format!("# {percent:7.2}%  {:8}  {name}{image}", weight.samples),
            &heat(*percent),
        )?;
    }
    if !rest.is_empty() {
        let (share, samples) = rest
            .iter()
            .fold((0.0, 0), |sum, next| (sum.0 + next.percent, sum.1 + next.weight.samples));
        writeln!(screen, "# {share:7.2}%  {samples:8}  {} more: see --sort container", rest.len())?;
    }
    Ok(())
}

fn heat(percent: f64) -> Style {
    match percent {
        5.0.. => Style::new().red(),
        0.5.. => Style::new().green(),
        _ => Style::new(),
    }
}

fn title(key: Key) -> &'static str {
    match key {
        Key::Comm | Key::ProcessName => "Command",
        Key::Pid => "Pid:Command",
        Key::Tid => "Tid:Command",
        Key::Dso => "Shared Object",
        Key::Symbol => "Symbol",
        Key::Cpu => "CPU",
        Key::Srcline => "Source:Line",
        Key::Container => "Container",
        Key::Pod => "Pod",
        Key::Cgroup => "Cgroup",
        Key::Mntns => "Mount NS",
        Key::NsPid => "NS Pid",
        Key::Address => "Address",
    }
}
