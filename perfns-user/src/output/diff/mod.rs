//! `diff`: how each function's share changed from one profile to another.

mod matching;

use std::io::{self, Write};

use console::Style;
use rustc_hash::FxHashSet;
use serde::Serialize;

use super::folded::{FoldedFrame, Stacks};
use super::screen::Screen;
use super::table::Table;
use crate::profile::{CodeKind, Function, Functions, Profile, Set, Weight, names, percent};

/// A smaller change than this gets no colour.
const NOTABLE_POINTS: f64 = 0.5;

/// One event of one profile.
pub struct Side<'a> {
    pub profile: &'a Profile,
    pub functions: &'a Functions,
    pub event: usize,
}

impl Side<'_> {
    pub fn total(&self) -> Weight {
        let mut total = Weight::default();
        self.profile.entries_of(self.event).for_each(|entry| total += entry.weight);
        total
    }

    fn functions(&self) -> impl Iterator<Item = &Function> {
        self.profile.sites.iter().map(|site| &self.functions[site.function])
    }
}

/// Two profiles whose functions are matched by name, whatever their container, process or file.
pub struct Comparison<'a> {
    sides: [Side<'a>; 2],
    functions: Set<(String, CodeKind)>,
    function_of_site: [Vec<usize>; 2],
}

/// Serialised, this is `diff --json`.
#[derive(Serialize)]
pub struct Changes {
    event: String,
    a: Weight,
    b: Weight,
    rows: Vec<Difference>,
}

#[derive(Serialize)]
struct Difference {
    symbol: String,
    kind: CodeKind,
    a_percent: f64,
    b_percent: f64,
    /// In percentage points.
    change: f64,
}

impl<'a> Comparison<'a> {
    pub fn new(sides: [Side<'a>; 2]) -> Self {
        let [in_a, in_b] = sides.each_ref().map(|side| {
            side.functions()
                .filter_map(|function| function.module.build_id)
                .collect::<FxHashSet<_>>()
        });
        let (in_both, mut functions) = (&in_a & &in_b, Set::default());
        let function_of_site = sides.each_ref().map(|side| {
            side.functions()
                .map(|function| {
                    functions
                        .insert_full((matching::name(function, &in_both), function.module.kind))
                        .0
                })
                .collect()
        });
        Self { sides, functions, function_of_site }
    }

    /// The largest change first. With `children`, a function's share includes its callees'.
    pub fn changes(&self, event: String, children: bool, least_change: f64) -> Changes {
        let [a, b] = self.sides.each_ref().map(Side::total);
        let periods = self.periods(0, children).into_iter().zip(self.periods(1, children));
        let rows =
            self.functions.iter().zip(periods).filter(|(_, periods)| *periods != (0, 0)).map(
                |((symbol, kind), (in_a, in_b))| {
                    let (a_percent, b_percent) = (percent(in_a, a.period), percent(in_b, b.period));
                    Difference {
                        symbol: symbol.clone(),
                        kind: *kind,
                        a_percent,
                        b_percent,
                        change: b_percent - a_percent,
                    }
                },
            );
        let mut rows: Vec<_> = rows.filter(|row| row.change.abs() >= least_change).collect();
        rows.sort_by(|x, y| {
            y.change.abs().total_cmp(&x.change.abs()).then(y.b_percent.total_cmp(&x.b_percent))
        });
        Changes { event, a, b, rows }
    }

    fn periods(&self, side: usize, children: bool) -> Vec<u128> {
        let Side { profile, event, .. } = self.sides[side];
        let (mut periods, mut last_entry) =
            (vec![0; self.functions.len()], vec![None; self.functions.len()]);
        for (index, entry) in profile.entries_of(event).enumerate() {
            for &site in entry.stack.iter().take(if children { usize::MAX } else { 1 }) {
                let function = self.function_of_site[side][site as usize];
                // A recursive function counts once in a stack.
                if last_entry[function].replace(index) != Some(index) {
                    periods[function] += entry.weight.period;
                }
            }
        }
        periods
    }

    /// Both sides' shares, scaled to B's number of samples.
    pub fn stacks(&self) -> Stacks<[f64; 2]> {
        let (mut stacks, samples) =
            (Stacks::<[f64; 2]>::default(), self.sides[1].total().samples as f64);
        let frames: Vec<_> = self
            .functions
            .iter()
            .map(|(name, kind)| stacks.intern(FoldedFrame::new(name, Some(*kind))))
            .collect();
        for (index, side) in self.sides.iter().enumerate() {
            let total = side.total().period;
            for entry in side.profile.entries_of(side.event) {
                // What lies beyond the outermost name is mostly stray words, which differ by build.
                let is_named =
                    |&site: &u32| side.functions[side.profile.function(site)].name.is_ok();
                let root = entry.stack.iter().rposition(is_named).unwrap_or(0);
                let stack = entry.stack[..=root]
                    .iter()
                    .rev()
                    .map(|&site| frames[self.function_of_site[index][site as usize]]);
                stacks.count(stack)[index] += samples * percent(entry.weight.period, total) / 100.0;
            }
        }
        stacks
    }
}

impl Changes {
    pub fn write(&self, screen: &mut Screen) -> io::Result<()> {
        let Self { event, a, b, rows } = self;
        for (side, Weight { samples, period }) in [("A", a), ("B", b)] {
            writeln!(
                screen,
                "# {side}: {samples} samples of event '{event}', event count {period}"
            )?;
        }
        writeln!(screen, "#")?;
        let cells = |row: &Difference| {
            vec![
                format!("{:.2}%", row.a_percent),
                format!("{:.2}%", row.b_percent),
                format!("{:+.2}%", row.change),
                names::with_level(&row.symbol, row.kind),
            ]
        };
        let lines: Vec<_> = rows.iter().map(cells).collect();
        let table = Table::new(
            ["A", "B", "Change", "Symbol"].map(String::from).into(),
            3,
            &lines,
            screen.width(),
        );
        table.write_heading(screen)?;
        for (row, line) in rows.iter().zip(&lines) {
            let style = match row.change {
                change if change.abs() < NOTABLE_POINTS => Style::new(),
                0.0.. => Style::new().red(),
                _ => Style::new().blue(),
            };
            table.write_row(screen, line, &style)?;
        }
        screen.flush()
    }
}
