//! The functions that ended a row's waits for a lock.

use serde::Serialize;

use crate::profile::{Entry, FunctionId, Functions, Homonyms, Map, Profile, percent};

/// Those with a smaller share are left out.
const LEAST_PERCENT: f64 = 5.0;

#[derive(Default)]
pub struct Releasers(Map<FunctionId, u128>);

#[derive(Serialize)]
pub struct Releaser {
    symbol: String,
    /// Of the time whose end was seen.
    percent: f64,
}

impl Releasers {
    pub fn add(&mut self, profile: &Profile, entry: &Entry<'_>) {
        if let Some(function) = profile.labels[entry.labels].released_by {
            *self.0.entry(function).or_default() += entry.weight.period;
        }
    }

    /// The largest first.
    pub fn ranked(&self, functions: &Functions, homonyms: &Homonyms) -> Vec<Releaser> {
        let total: u128 = self.0.values().sum();
        let releaser = |(&function, &period)| Releaser {
            symbol: homonyms.name(&functions[function]),
            percent: percent(period, total),
        };
        let mut all = Vec::from_iter(self.0.iter().map(releaser));
        all.retain(|releaser| releaser.percent >= LEAST_PERCENT);
        all.sort_by(|a, b| b.percent.total_cmp(&a.percent));
        all
    }
}

/// The first two, as the end of a line. It is empty if there are none.
pub fn describe(ranked: &[Releaser]) -> String {
    let with_share = |Releaser { symbol, percent }: &Releaser| match percent {
        99.5.. => symbol.clone(),
        _ => format!("{symbol} ({percent:.0}%)"),
    };
    match &Vec::from_iter(ranked.iter().take(2).map(with_share))[..] {
        [] => String::new(),
        names => format!(", released by {}", names.join(", ")),
    }
}
