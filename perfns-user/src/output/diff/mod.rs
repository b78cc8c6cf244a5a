//! `diff`: how each container and function changed from one profile to another.

mod matching;
mod moved_files;
mod moved_functions;
mod side;
mod text;

use rustc_hash::FxHashSet;
use serde::Serialize;

use self::matching::RuntimeNames;
pub use self::side::Side;
use self::side::Total;
use super::folded::{FoldedFrame, Stacks};
use crate::profile::{CodeKind, Function, Map, Set, names, percent};

/// A's and B's.
type Periods<K> = Map<K, [u128; 2]>;

/// Two profiles whose functions are matched, whatever their container, process or build.
pub struct Comparison<'a> {
    sides: [Side<'a>; 2],
    functions: Set<(String, CodeKind)>,
    function_of_site: [Vec<usize>; 2],
}

/// Serialised, this is `diff --json`.
#[derive(Serialize)]
pub struct Changes {
    event: String,
    a: Total,
    b: Total,
    containers: Vec<ContainerDifference>,
    rows: Vec<Difference>,
    #[serde(skip)]
    is_of_waits: bool,
}

#[derive(Serialize)]
struct ContainerDifference {
    name: String,
    #[serde(flatten)]
    amounts: Amounts,
}

#[derive(Serialize)]
struct Difference {
    symbol: String,
    kind: CodeKind,
    /// The one that has the most of it.
    container: String,
    #[serde(flatten)]
    amounts: Amounts,
}

#[derive(Serialize)]
struct Amounts {
    a_percent: f64,
    b_percent: f64,
    /// In percentage points.
    change: f64,
    a_cores: Option<f64>,
    b_cores: Option<f64>,
}

pub struct Options {
    /// A function's share includes its callees'.
    pub children: bool,
    /// In percentage points, or with `by_cores` in percent of the busier side's cores.
    pub least_change: f64,
    pub by_cores: bool,
}

impl Amounts {
    fn new(periods: [u128; 2], [a, b]: &[Total; 2]) -> Self {
        let (a_percent, b_percent) =
            (percent(periods[0], a.weight.period), percent(periods[1], b.weight.period));
        let cores = |total: &Total, percent: f64| Some(total.cores? * percent / 100.0);
        Self {
            a_percent,
            b_percent,
            change: b_percent - a_percent,
            a_cores: cores(a, a_percent),
            b_cores: cores(b, b_percent),
        }
    }

    fn change_in_cores(&self) -> Option<f64> {
        Some(self.b_cores? - self.a_cores?)
    }
}

impl<'a> Comparison<'a> {
    pub fn new(sides: [Side<'a>; 2]) -> Self {
        let [in_a, in_b] = sides.each_ref().map(|side| {
            side.functions()
                .filter_map(|function| function.module.build_id)
                .collect::<FxHashSet<_>>()
        });
        let (in_both, mut functions) = (&in_a & &in_b, Set::default());
        let of_runtimes = RuntimeNames::new(&sides);
        let function_of_site = [0, 1].map(|side| {
            let row = |function: &Function| {
                let name = match &function.source {
                    Some(source) => of_runtimes.name(side, source),
                    None => matching::name(function, &in_both),
                };
                functions.insert_full((name, function.module.kind)).0
            };
            sides[side].functions().map(row).collect()
        });
        Self { sides, functions, function_of_site }
    }

    /// The largest change first.
    pub fn changes(&self, event: String, options: &Options) -> Changes {
        let totals = self.sides.each_ref().map(Side::total_with_cores);
        let most_cores =
            totals.iter().filter_map(|total| total.cores).fold(f64::MIN_POSITIVE, f64::max);
        let size = |amounts: &Amounts, by_cores: bool| {
            let in_cores = amounts.change_in_cores().filter(|_| by_cores);
            in_cores.map_or(amounts.change, |cores| 100.0 * cores / most_cores).abs()
        };
        let (containers, periods) = self.periods(options.children);
        let mut by_function = Map::<usize, ([u128; 2], (u128, usize))>::default();
        for ((function, container), [a, b]) in periods {
            let (sums, main) = by_function.entry(function).or_default();
            (*sums, *main) = ([sums[0] + a, sums[1] + b], (a + b, container).max(*main));
        }
        by_function.sort_unstable_keys();
        let rows = by_function.into_iter().map(|(function, (periods, (_, container)))| {
            let (symbol, kind) = self.functions[function].clone();
            let container = containers.keys()[container].clone();
            Difference { symbol, kind, container, amounts: Amounts::new(periods, &totals) }
        });
        let change = |row: &Difference| size(&row.amounts, options.by_cores);
        let mut rows: Vec<_> = rows.filter(|row| change(row) >= options.least_change).collect();
        rows.sort_by(|x, y| {
            change(y)
                .total_cmp(&change(x))
                .then(y.amounts.b_percent.total_cmp(&x.amounts.b_percent))
        });

        let describe =
            |(name, periods)| ContainerDifference { name, amounts: Amounts::new(periods, &totals) };
        let mut containers: Vec<_> = containers.into_iter().map(describe).collect();
        containers.sort_by(|x, y| size(&y.amounts, true).total_cmp(&size(&x.amounts, true)));
        let ([a, b], Side { profile, event: index, .. }) = (totals, &self.sides[0]);
        Changes { event, a, b, containers, rows, is_of_waits: profile.summary.is_waiting(*index) }
    }

    /// By container's name, and by function and container.
    fn periods(&self, children: bool) -> (Periods<String>, Periods<(usize, usize)>) {
        let (mut containers, mut periods) = (Periods::default(), Periods::default());
        for (side, &Side { profile, event, .. }) in self.sides.iter().enumerate() {
            let mut last_entry = vec![None; self.functions.len()];
            for (index, entry) in profile.entries_of(event).enumerate() {
                let container =
                    containers.entry(names::container(profile.labels[entry.labels].container()));
                let place = container.index();
                container.or_default()[side] += entry.weight.period;
                for &site in entry.stack.iter().take(if children { usize::MAX } else { 1 }) {
                    let function = self.function_of_site[side][site as usize];
                    // A recursive function counts once in a stack.
                    if last_entry[function].replace(index) != Some(index) {
                        periods.entry((function, place)).or_default()[side] += entry.weight.period;
                    }
                }
            }
        }
        (containers, periods)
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
