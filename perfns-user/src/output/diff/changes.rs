//! How the total, each container and each function have changed.

use serde::Serialize;

use super::causes::{self, Cause};
use super::comparison::Comparison;
use super::scale::{Amounts, Basis, Scale, Sums};
use super::side::{Side, Total};
use crate::model::Measure;
use crate::profile::{CodeKind, Map, names};

/// In standard deviations. Chance makes one total in 200 grow by more.
const BEYOND_NOISE: f64 = 2.58;

/// Serialised, this is `diff --json`.
#[derive(Serialize)]
pub struct Changes {
    pub event: String,
    pub(super) by: Basis,
    pub(super) a: Total,
    pub(super) b: Total,
    pub(super) total: Amounts,
    pub(super) causes: Vec<Cause>,
    pub(super) containers: Vec<ContainerDifference>,
    pub(super) rows: Vec<Difference>,
    #[serde(skip)]
    pub(super) measure: Measure,
    #[serde(skip)]
    pub(super) is_per_container: bool,
}

#[derive(Serialize)]
pub(super) struct ContainerDifference {
    pub name: String,
    #[serde(flatten)]
    pub amounts: Amounts,
}

#[derive(Serialize)]
pub(super) struct Difference {
    pub symbol: String,
    pub kind: CodeKind,
    /// The one that has the most of it.
    pub container: String,
    #[serde(flatten)]
    pub amounts: Amounts,
}

pub struct Options {
    /// A function's share includes its callees'.
    pub children: bool,
    /// In percent of the larger total.
    pub least_change: f64,
    pub basis: Basis,
}

impl Changes {
    /// The largest change comes first.
    pub fn new(comparison: &Comparison<'_>, event: String, options: &Options) -> Self {
        let scale =
            Scale { basis: options.basis, totals: comparison.sides.each_ref().map(Side::totals) };
        let (mut all, mut containers) = (Sums::default(), Map::<String, Sums>::default());
        let mut sums = Map::<(usize, usize), Sums>::default();
        let mut last_stack = vec![None; comparison.functions.len()];
        for (index, stack) in comparison.stacks().enumerate() {
            let container = containers.entry(names::container(stack.labels.container()));
            let place = container.index();
            *container.or_default() += stack.sums;
            all += stack.sums;
            for function in
                comparison.functions_in(&stack).take(if options.children { usize::MAX } else { 1 })
            {
                // A recursive function counts once in a stack.
                if last_stack[function].replace(index) != Some(index) {
                    *sums.entry((function, place)).or_default() += stack.sums;
                }
            }
        }
        let mut by_function = Map::<usize, (Sums, (u128, usize))>::default();
        for ((function, container), sums) in sums {
            let (all, main) = by_function.entry(function).or_default();
            *all += sums;
            *main = (sums.periods.iter().sum(), container).max(*main);
        }
        by_function.sort_unstable_keys();
        let rows = by_function.into_iter().map(|(function, (sums, (_, container)))| {
            let (symbol, kind) = comparison.functions[function].clone();
            Difference {
                symbol,
                kind,
                container: containers.keys()[container].clone(),
                amounts: scale.amounts(sums),
            }
        });
        let total = scale.amounts(all);
        let least = total.values[0].max(total.values[1]) * options.least_change / 100.0;
        let order = |x: &Amounts, y: &Amounts| {
            y.growth().abs().total_cmp(&x.growth().abs()).then(y.b_percent.total_cmp(&x.b_percent))
        };
        let mut rows = Vec::from_iter(rows.filter(|row| row.amounts.growth().abs() >= least));
        rows.sort_by(|x, y| order(&x.amounts, &y.amounts));
        let describe = |(name, sums)| ContainerDifference { name, amounts: scale.amounts(sums) };
        let mut containers = Vec::from_iter(containers.into_iter().map(describe));
        containers.sort_by(|x, y| order(&x.amounts, &y.amounts));
        let causes = causes::find(comparison, &scale, &total);
        let ([a, b], first) = (scale.totals, &comparison.sides[0]);
        let (measure, is_per_container) =
            (first.profile.summary.measure(first.event), first.is_per_container);
        Self {
            event,
            by: options.basis,
            a,
            b,
            total,
            causes,
            containers,
            rows,
            measure,
            is_per_container,
        }
    }

    /// Whether the total has grown by more than this, and by more than chance explains.
    pub fn has_grown_by(&self, percent: f64) -> bool {
        has_grown(&self.total, percent)
    }
}

fn has_grown(total: &Amounts, percent: f64) -> bool {
    total.growth() > (total.values[0] * percent / 100.0).max(BEYOND_NOISE * total.noise)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::profile::Weight;

    /// A job that is on a CPU for half of the time, in bursts far shorter than the interval.
    fn total(dice: &mut fastrand::Rng, chances: u32) -> Total {
        let samples = (0..chances).filter(|_| dice.bool()).count() as u64;
        let weight = Weight { period: samples.into(), samples };
        Total { weight, elapsed_ns: 1, cores: None, seconds: None, randomness: 0.5 }
    }

    #[test]
    fn the_gate_passes_equal_runs_and_stops_a_fifth_more() {
        let mut dice = fastrand::Rng::with_seed(1);
        let mut failures = |chances: u32| {
            let fails = |_: &u32| {
                let scale = Scale {
                    basis: Basis::Time,
                    totals: [total(&mut dice, 2000), total(&mut dice, chances)],
                };
                let periods = scale.totals.each_ref().map(|it| it.weight.period);
                has_grown(
                    &scale.amounts(Sums { periods, variances: periods.map(|it| it as f64) }),
                    10.0,
                )
            };
            (0..1000).filter(fails).count()
        };
        let (equal, slower) = (failures(2000), failures(2400));
        assert!(equal <= 10 && slower >= 950, "{equal} {slower}");
    }
}
