//! A comparison as tables.

use std::io::{self, Write};

use console::Style;

use super::side::Total;
use super::{Amounts, Changes, Difference};
use crate::output::screen::Screen;
use crate::output::table::Table;
use crate::profile::names;
use crate::sys::time_text::rounded_duration;

/// A smaller change than this gets no colour.
const NOTABLE_POINTS: f64 = 0.5;
const MAX_CONTAINERS: usize = 10;

impl Changes {
    pub fn write(&self, screen: &mut Screen) -> io::Result<()> {
        let Self { event, a, b, containers, rows, is_of_waits } = self;
        let unit = match is_of_waits {
            true if event == Counter::TASK_WAIT => "tasks",
            true => "threads",
            false => "cores",
        };
        for (side, Total { weight, elapsed_ns, cores }) in [("A", a), ("B", b)] {
            let load = cores
                .map(|cores| format!(", {cores:.2} {unit} for {}", rounded_duration(*elapsed_ns)));
            writeln!(
                screen,
                "# {side}: {} samples of event '{event}', event count {}{}",
                weight.samples,
                weight.period,
                load.unwrap_or_default()
            )?;
        }
        let mut titles: Vec<_> = ["A", "B", "Change"].map(String::from).into();
        titles.extend(
            a.cores
                .and(b.cores)
                .into_iter()
                .flat_map(|_| [format!("A {unit}"), format!("B {unit}")]),
        );
        let (numbers, has_several) = (titles.len(), containers.len() > 1);
        titles.extend(has_several.then(|| "Container".into()));
        if has_several {
            // These lines are comments, so that what reads the rows finds only those.
            let shown = containers.iter().take(MAX_CONTAINERS);
            let lines: Vec<_> =
                shown.map(|row| [row.amounts.cells(), vec![row.name.clone()]].concat()).collect();
            let table = Table::new(titles.clone(), numbers, &lines, screen.width());
            writeln!(screen, "#")?;
            table.write_comment(screen, &titles, &Style::new().bold())?;
            lines.iter().try_for_each(|line| table.write_comment(screen, line, &Style::new()))?;
        }
        writeln!(screen, "#")?;
        titles.push("Symbol".into());
        let cells = |row: &Difference| {
            let names = has_several
                .then(|| row.container.clone())
                .into_iter()
                .chain([names::with_level(&row.symbol, row.kind)]);
            row.amounts.cells().into_iter().chain(names).collect()
        };
        let lines: Vec<_> = rows.iter().map(cells).collect();
        let table = Table::new(titles, numbers, &lines, screen.width());
        table.write_heading(screen)?;
        for (row, line) in rows.iter().zip(&lines) {
            let style = match row.amounts.change {
                change if change.abs() < NOTABLE_POINTS => Style::new(),
                0.0.. => Style::new().red(),
                _ => Style::new().blue(),
            };
            table.write_row(screen, line, &style)?;
        }
        screen.flush()
    }
}

impl Amounts {
    fn cells(&self) -> Vec<String> {
        let shares = [
            format!("{:.2}%", self.a_percent),
            format!("{:.2}%", self.b_percent),
            format!("{:+.2}%", self.change),
        ];
        let cores = self.a_cores.zip(self.b_cores).into_iter().flat_map(|(a, b)| [a, b]);
        shares.into_iter().chain(cores.map(|cores| format!("{cores:.3}"))).collect()
    }
}

use crate::model::Counter;
