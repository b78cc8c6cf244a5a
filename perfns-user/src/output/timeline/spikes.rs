//! Finds the stretches in which a container took far more time than it usually does.

use std::ops::Range;

/// A spike has this many times the usual load, and this many cores more.
const LEAST_RATIO: f64 = 1.5;
const LEAST_CORES: f64 = 0.1;
/// And more samples than chance would give it.
const LEAST_DEVIATIONS: f64 = 5.0;
const LEAST_SAMPLES: f64 = 8.0;
const MAX_SPIKES: usize = 8;

#[derive(Debug, PartialEq)]
pub struct Rise {
    pub steps: Range<usize>,
    pub cores: f64,
    pub usual_cores: f64,
}

/// `cores` has `None` for the steps in which nothing was recorded.
pub fn find(mut cores: Vec<Option<f64>>, samples_per_core: f64) -> Vec<Rise> {
    // Starting and ending is no spike, unless the container was there only briefly.
    let is_busy = |cores: &Option<f64>| cores.is_some_and(|cores| cores > 0.0);
    let life = cores.iter().position(is_busy).unwrap_or(0)
        ..cores.iter().rposition(is_busy).map_or(0, |last| last + 1);
    if 2 * cores[life.clone()].iter().flatten().count() > cores.iter().flatten().count() {
        cores[..life.start].fill(None);
        cores[life.end..].fill(None);
    }
    let next = || {
        let steps = highest_stretch(&cores)?;
        let mean = |all: &[Option<f64>]| {
            let count = all.iter().flatten().count();
            (count > 0).then(|| all.iter().flatten().sum::<f64>() / count as f64)
        };
        let during = mean(&cores[steps.clone()])?;
        cores[steps.clone()].fill(None);
        let (usual, samples) = (mean(&cores)?, samples_per_core * steps.len() as f64);
        let is_spike = during >= (LEAST_RATIO * usual).max(usual + LEAST_CORES)
            && (during - usual) * samples
                >= LEAST_DEVIATIONS * (usual * samples).sqrt() + LEAST_SAMPLES;
        is_spike.then_some(Rise { steps, cores: during, usual_cores: usual })
    };
    std::iter::from_fn(next).take(MAX_SPIKES).collect()
}

/// The one with the most load above a third of the way from a quiet step to the peak.
fn highest_stretch(cores: &[Option<f64>]) -> Option<Range<usize>> {
    let mut known: Vec<_> = cores.iter().flatten().copied().collect();
    let (peak, quartile) = (known.iter().copied().reduce(f64::max)?, known.len() / 4);
    let quiet = *known.select_nth_unstable_by(quartile, f64::total_cmp).1;
    let level = quiet + (peak - quiet) / 3.0;
    let (mut best, mut current) = ((0.0, None), (0.0, 0));
    for (step, cores) in cores.iter().enumerate() {
        current = match cores.map(|cores| current.0 + cores - level) {
            Some(sum) if sum > 0.0 => (sum, current.1),
            _ => (0.0, step + 1),
        };
        if current.0 > best.0 {
            best = (current.0, Some(current.1..step + 1));
        }
    }
    best.1
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stretches(cores: &[f64]) -> Vec<(usize, usize)> {
        let known = cores.iter().map(|&cores| (cores >= 0.0).then_some(cores)).collect();
        find(known, 19.0).into_iter().map(|rise| (rise.steps.start, rise.steps.end)).collect()
    }

    #[test]
    fn each_spike_is_found_with_its_edges() {
        let mut cores = [0.2, 0.3, 0.1, 0.2].repeat(10);
        cores[5..9].fill(1.2);
        cores[30] = 3.0;
        assert_eq!(stretches(&cores), [(30, 31), (5, 9)]);
        assert_eq!(stretches(&[0.0, 0.0, 1.0, 1.0, 0.0, 0.0]), [(2, 4)]);
    }

    #[test]
    fn noise_a_late_start_and_an_outage_are_none() {
        assert_eq!(stretches(&[0.2, 0.1, 0.45, 0.2, 0.0, 0.3]), []);
        assert_eq!(stretches(&[0.0, 0.0, 1.0, 1.0, 1.1, 0.9, 1.0]), []);
        assert_eq!(stretches(&[1.0, 1.0, -1.0, -1.0, -1.0, -1.0, -1.0, 1.0]), []);
    }
}
