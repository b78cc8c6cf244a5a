//! Puts the sums of two profiles on one scale, and says how much of a change chance can explain.

use std::ops::AddAssign;

use clap::ValueEnum;
use serde::Serialize;

use super::side::Total;
use crate::profile::percent;
use crate::sys::clock::SECOND;

/// In standard deviations. Chance takes about one row in 400 further than this.
const SIGNIFICANT: f64 = 3.0;

/// What is compared.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Basis {
    /// Seconds, bytes or events in all, for two runs of a job
    Time,
    /// The same for each second that was recorded, for two stretches of a service
    Cores,
    /// The part of each side's total
    Share,
}

/// Some of A's and of B's samples.
#[derive(Clone, Copy, Default)]
pub(super) struct Sums {
    pub periods: [u128; 2],
    /// Those of the periods, if samples came at random.
    pub variances: [f64; 2],
}

impl AddAssign for Sums {
    fn add_assign(&mut self, more: Self) {
        for side in 0..2 {
            self.periods[side] += more.periods[side];
            self.variances[side] += more.variances[side];
        }
    }
}

#[derive(Clone, Serialize)]
pub(super) struct Amounts {
    pub a_percent: f64,
    pub b_percent: f64,
    /// In percentage points.
    pub change: f64,
    pub a_cores: Option<f64>,
    pub b_cores: Option<f64>,
    pub a_seconds: Option<f64>,
    pub b_seconds: Option<f64>,
    /// The change on the basis is more than sampling can explain.
    pub significant: bool,
    /// A's and B's, on the basis.
    #[serde(skip)]
    pub values: [f64; 2],
    /// The standard deviation of their difference.
    #[serde(skip)]
    pub noise: f64,
}

impl Amounts {
    pub fn growth(&self) -> f64 {
        self.values[1] - self.values[0]
    }
}

pub(super) struct Scale {
    pub basis: Basis,
    pub totals: [Total; 2],
}

impl Scale {
    /// What a period of one is worth on this side.
    pub fn factor(&self, side: usize) -> f64 {
        let Total { weight, elapsed_ns, seconds, .. } = self.totals[side];
        let period = weight.period.max(1) as f64;
        let in_all = seconds.map_or(1.0, |seconds| seconds / period);
        match self.basis {
            Basis::Time => in_all,
            Basis::Cores => in_all * SECOND as f64 / elapsed_ns.max(1) as f64,
            Basis::Share => 100.0 / period,
        }
    }

    pub fn amounts(&self, Sums { periods, variances }: Sums) -> Amounts {
        let sides = |value: &dyn Fn(usize) -> f64| [value(0), value(1)];
        let percents = sides(&|side| percent(periods[side], self.totals[side].weight.period));
        let part = |side: usize, whole: Option<f64>| Some(whole? * percents[side] / 100.0);
        // Which function a sample falls in is chance, and so is a part of how many there are.
        let variances = sides(&|side| {
            let of_total =
                if self.basis == Basis::Share { 0.0 } else { self.totals[side].randomness };
            let share = percents[side] / 100.0;
            variances[side] * (1.0 - share + share * of_total) * self.factor(side).powi(2)
        });
        // Few samples, or none, on a short side do not show that its rate was lower.
        let values = sides(&|side| periods[side] as f64 * self.factor(side));
        let [of_a, of_b] = sides(&|side| {
            let samples = self.totals[side].weight.samples.max(1) as f64;
            self.totals[side].weight.period as f64 / samples * self.factor(side)
        });
        let if_equal = (of_a - of_b).abs() * values[usize::from(of_a > of_b)];
        let is_all = percents.iter().any(|&percent| percent > 50.0);
        let noise = (variances[0] + variances[1]).max(if is_all { 0.0 } else { if_equal }).sqrt();
        let [a, b] = &self.totals;
        Amounts {
            a_percent: percents[0],
            b_percent: percents[1],
            change: percents[1] - percents[0],
            a_cores: part(0, a.cores),
            b_cores: part(1, b.cores),
            a_seconds: part(0, a.seconds),
            b_seconds: part(1, b.seconds),
            significant: (values[1] - values[0]).abs() > SIGNIFICANT * noise,
            values,
            noise,
        }
    }
}
