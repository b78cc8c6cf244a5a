//! The lengths that steps are shown in.

use crate::sys::clock::MILLISECOND;

/// In milliseconds. Past the last, steps are whole days.
const ROUND_STEPS: [i64; 22] = [
    10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000, 30_000, 60_000, 120_000, 300_000, 600_000,
    1_800_000, 3_600_000, 7_200_000, 10_800_000, 21_600_000, 43_200_000, 86_400_000,
];
pub const MAX_SHOWN_STEPS: i64 = 30;

/// How many steps of `length` make a round one of at least `least`.
pub fn round_factor(length: i64, least: i64) -> i64 {
    let round = ROUND_STEPS.map(|milliseconds| milliseconds * MILLISECOND as i64);
    let days = (1..=3650).map(|count| count * round[round.len() - 1]);
    let found = round.into_iter().chain(days).find(|&step| step >= least && step % length == 0);
    found.unwrap_or(least.max(length)) / length
}
