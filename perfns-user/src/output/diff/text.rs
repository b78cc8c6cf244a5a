//! A comparison as a verdict and tables.

use std::io::{self, Write};

use console::Style;

use super::changes::{Changes, Difference};
use super::scale::{Amounts, Basis};
use super::side::Total;
use crate::model::Measure;
use crate::output::screen::Screen;
use crate::output::table::Table;
use crate::profile::memory::size;
use crate::profile::names;
use crate::sys::time_text::rounded_duration;

const MAX_CONTAINERS: usize = 10;
/// It goes in front of a change that chance can explain.
const NOISE_MARK: &str = "~";

impl Changes {
    pub fn write(&self, screen: &mut Screen) -> io::Result<()> {
        let Self { event, a, b, containers, rows, .. } = self;
        let (unit, each) =
            (self.unit_of_rates(), if self.is_per_container { " a container" } else { "" });
        for (side, Total { weight, elapsed_ns, cores, .. }) in [("A", a), ("B", b)] {
            let load = cores.map(|cores| {
                format!(", {cores:.2} {unit}{each} for {}", rounded_duration(*elapsed_ns))
            });
            writeln!(
                screen,
                "# {side}: {} samples of event '{event}', event count {}{}",
                weight.samples,
                weight.period,
                load.unwrap_or_default()
            )?;
        }
        writeln!(screen, "#")?;
        self.verdict().iter().try_for_each(|line| writeln!(screen, "# {line}"))?;
        writeln!(screen, "#\n# A change with {NOISE_MARK} is within the noise of sampling.")?;
        let mut titles = Vec::from(["A", "B", "Change"].map(String::from));
        let units = [(a.cores.and(b.cores), unit), (a.seconds, "s")]
            .into_iter()
            .filter(|it| it.0.is_some());
        titles.extend(units.flat_map(|(_, unit)| [format!("A {unit}"), format!("B {unit}")]));
        let (numbers, has_several) = (titles.len(), containers.len() > 1);
        titles.extend(has_several.then(|| "Container".into()));
        if has_several {
            // These lines are comments, so that what reads the rows finds only those.
            let shown = containers.iter().take(MAX_CONTAINERS);
            let lines = Vec::from_iter(
                shown.map(|row| [self.cells(&row.amounts), vec![row.name.clone()]].concat()),
            );
            let table = Table::new(titles.clone(), numbers, &lines, screen.width());
            writeln!(screen, "#")?;
            table.write_comment(screen, &titles, &Style::new().bold())?;
            lines.iter().try_for_each(|line| table.write_comment(screen, line, &Style::new()))?;
        }
        writeln!(screen, "#")?;
        titles.push("Symbol".into());
        let cells = |row: &Difference| {
            let container = has_several.then(|| row.container.clone());
            self.cells(&row.amounts)
                .into_iter()
                .chain(container)
                .chain([names::with_level(&row.symbol, row.kind)])
                .collect()
        };
        let lines = Vec::from_iter(rows.iter().map(cells));
        let table = Table::new(titles, numbers, &lines, screen.width());
        table.write_heading(screen)?;
        for (row, line) in rows.iter().zip(&lines) {
            let style = match row.amounts.growth() {
                _ if !row.amounts.significant => Style::new(),
                0.0.. => Style::new().red(),
                _ => Style::new().blue(),
            };
            table.write_row(screen, line, &style)?;
        }
        screen.flush()
    }

    /// The change of the total, and then its causes, in a line each.
    pub fn verdict(&self) -> Vec<String> {
        let total = (self.by != Basis::Share).then(|| {
            let doubt =
                if self.total.significant { "" } else { ", which is within the noise of sampling" };
            format!("Total: {}{doubt}", self.describe(&self.total))
        });
        let causes = self.causes.iter().map(|cause| {
            let callers: String =
                cause.callers.iter().map(|caller| format!(" ← {caller}")).collect();
            format!("Cause: {} in {}{callers}", self.describe(&cause.amounts), cause.symbol)
        });
        let none = self
            .causes
            .is_empty()
            .then(|| "No function has changed by much more than the noise.".into());
        total.into_iter().chain(causes).chain(none).collect()
    }

    fn describe(&self, amounts: &Amounts) -> String {
        let relative = match amounts.values {
            _ if self.by == Basis::Share => String::new(),
            [0.0, _] => " (new)".into(),
            [before, _] => format!(" ({:+.1}%)", 100.0 * amounts.growth() / before),
        };
        self.signed(amounts.growth()) + &relative
    }

    /// A change on the basis, with its unit.
    fn signed(&self, change: f64) -> String {
        let each_second = if self.by == Basis::Cores { "/s" } else { "" };
        match (self.by, self.a.seconds) {
            (Basis::Share, _) => format!("{change:+.2}%"),
            (Basis::Time, Some(_)) => format!("{change:+.3} s"),
            (Basis::Cores, Some(_)) => format!("{change:+.3} {}", self.unit_of_rates()),
            _ if self.measure.is_bytes() => {
                format!(
                    "{}{}{each_second}",
                    if change < 0.0 { '-' } else { '+' },
                    size(change.abs() as u128)
                )
            }
            _ => format!("{change:+.0}{each_second}"),
        }
    }

    fn unit_of_rates(&self) -> &'static str {
        match self.measure {
            Measure::TaskWaitingTime => "tasks",
            Measure::WaitingTime => "threads",
            _ => "cores",
        }
    }

    fn cells(&self, amounts: &Amounts) -> Vec<String> {
        let mark = if amounts.significant { "" } else { NOISE_MARK };
        let first = [
            format!("{:.2}%", amounts.a_percent),
            format!("{:.2}%", amounts.b_percent),
            format!("{mark}{}", self.signed(amounts.growth())),
        ];
        let pairs =
            [amounts.a_cores.zip(amounts.b_cores), amounts.a_seconds.zip(amounts.b_seconds)];
        let numbers = pairs.into_iter().flatten().flat_map(|(a, b)| [a, b]);
        first.into_iter().chain(numbers.map(|number| format!("{number:.3}"))).collect()
    }
}
