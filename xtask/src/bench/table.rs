//! Markdown tables, and the figures in them.

/// How a figure is shown.
#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Count,
    /// A count that is summed over runs, since a median would hide one bad run.
    Tally,
    /// A fraction, shown as a percentage.
    Share,
    Ratio,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Seconds => format!("{value:.3} s"),
            Self::Bytes => format!("{:.2} MB", value / 1e6),
            Self::Count | Self::Tally => format!("{value:.0}"),
            Self::Share => format!("{:.2}%", value * 100.0),
            Self::Ratio => format!("{value:.3}x"),
        }
    }

    /// A target and whether `value` meets it, as one cell.
    pub fn at_most(self, value: f64, limit: f64) -> String {
        verdict(&format!("at most {}", self.show(limit)), value <= limit)
    }

    pub fn at_least(self, value: f64, limit: f64) -> String {
        verdict(&format!("at least {}", self.show(limit)), value >= limit)
    }
}

pub fn verdict(target: &str, is_met: bool) -> String {
    format!("{target}: {}", if is_met { "met" } else { "**missed**" })
}

pub fn start(title: &str, columns: &[&str]) {
    println!("\n### {title}\n");
    row(columns);
    println!("|{}", "---|".repeat(columns.len()));
}

pub fn row(cells: &[&str]) {
    println!("| {} |", cells.join(" | "));
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    let mut values: Vec<_> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    f64::midpoint(values[(values.len() - 1) / 2], values[values.len() / 2])
}
