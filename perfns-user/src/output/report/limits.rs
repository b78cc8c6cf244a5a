//! Whether a container was held back, which is the first question about a slow one.

use serde::Serialize;

use crate::profile::{CpuLimit, names, percent};
use crate::sys::clock::SECOND;

/// Every busy container waits for a CPU now and then.
const NOTABLE_PRESSURE_PERCENT: f64 = 10.0;

#[derive(Serialize)]
pub struct Limit {
    container: Option<String>,
    cgroup: String,
    quota_cpus: Option<f64>,
    elapsed_ns: u64,
    periods: u64,
    throttled_periods: u64,
    throttled_us: u64,
    pressure_percent: Option<f64>,
}

impl Limit {
    pub fn new(CpuLimit { cgroup, elapsed, usage }: &CpuLimit) -> Self {
        Self {
            container: cgroup.container.as_ref().map(|container| names::container(Some(container))),
            cgroup: cgroup.path.to_string(),
            quota_cpus: usage.quota.map(|(allowed, period)| allowed as f64 / period.max(1) as f64),
            elapsed_ns: *elapsed,
            periods: usage.periods,
            throttled_periods: usage.throttled_periods,
            throttled_us: usage.throttled_us,
            pressure_percent: usage
                .pressure_us
                .map(|waited| percent(waited, elapsed / 1000).min(100.0)),
        }
    }

    /// `None` if nothing held it back.
    pub fn describe(&self) -> Option<String> {
        let name = self.container.as_ref().unwrap_or(&self.cgroup);
        let waited =
            self.pressure_percent.map(|share| format!("waited for a CPU {share:.0}% of the time"));
        let elapsed = self.elapsed_ns as f64 / SECOND as f64;
        if self.throttled_periods == 0 && self.throttled_us == 0 {
            // A short life says little about the machine's load.
            let is_notable = self.pressure_percent? >= NOTABLE_PRESSURE_PERCENT && elapsed >= 1.0;
            return waited.filter(|_| is_notable).map(|waited| format!("{name} {waited}"));
        }
        Some(format!(
            "{name} was throttled for {:.2} s in {elapsed:.2} s, in {:.0}% of its periods{}{}",
            self.throttled_us as f64 / 1e6,
            percent(self.throttled_periods, self.periods),
            self.quota_cpus
                .map(|cpus| format!(", by a quota of {cpus:.2} CPUs"))
                .unwrap_or_default(),
            waited.map(|waited| format!("; it {waited}")).unwrap_or_default(),
        ))
    }
}
