//! Whether a container was held back, which is the first question about a slow one.

use serde::Serialize;

use crate::profile::{CpuLimit, names, percent};
use crate::sys::Text;
use crate::sys::clock::SECOND;

/// Every busy container waits for a CPU or a disk now and then.
const NOTABLE_PRESSURE_PERCENT: f64 = 10.0;

#[derive(Serialize)]
pub struct Limit {
    container: Option<String>,
    cgroup: String,
    quota_cpus: Option<f64>,
    /// The ancestor that has the quota, if it is not the cgroup's own.
    quota_cgroup: Option<String>,
    elapsed_ns: u64,
    periods: u64,
    throttled_periods: u64,
    /// The kernel's sum over the CPUs.
    throttled_us: u64,
    pressure_percent: Option<f64>,
    io_pressure_percent: Option<f64>,
    /// The length of the periods in which the quota ran out.
    #[serde(skip)]
    throttled_periods_us: u64,
}

impl Limit {
    pub fn new(limit: &CpuLimit) -> Self {
        let CpuLimit { cgroup, elapsed, usage } = limit;
        let share = |waited| percent(waited, elapsed / 1000).min(100.0);
        // On v1 the quota may be in another hierarchy, in which the path is mostly the same.
        let ancestor = cgroup.path.as_path().ancestors().nth(usage.level as usize);
        Self {
            container: cgroup.container.as_ref().map(|container| names::container(Some(container))),
            cgroup: cgroup.path.to_string(),
            quota_cpus: limit.cpus(),
            quota_cgroup: ancestor
                .filter(|_| usage.level > 0)
                .map(|path| Text::from(path).to_string()),
            elapsed_ns: *elapsed,
            periods: usage.periods,
            throttled_periods: usage.throttled_periods,
            throttled_us: usage.throttled_us,
            pressure_percent: usage.pressure_us.map(share),
            io_pressure_percent: usage.io_pressure_us.map(share),
            throttled_periods_us: usage
                .throttled_periods
                .max(1)
                .saturating_mul(usage.quota.map_or(u64::MAX, |(_, period)| period)),
        }
    }

    /// `None` if nothing held it back.
    pub fn describe(&self) -> Option<String> {
        let name = self.container.as_ref().unwrap_or(&self.cgroup);
        let throttled = self.describe_throttling();
        // A short life says little about the machine's load.
        let is_notable =
            |share: &f64| *share >= NOTABLE_PRESSURE_PERCENT && self.elapsed_ns >= SECOND;
        let for_cpu =
            self.pressure_percent.filter(|share| throttled.is_some() || is_notable(share));
        let waits = [("a CPU", for_cpu), ("I/O", self.io_pressure_percent.filter(is_notable))];
        let waited = waits
            .map(|(what, share)| Some(format!("waited for {what} {:.0}% of the time", share?)));
        let phrases: Vec<_> = [throttled].into_iter().chain(waited).flatten().collect();
        (!phrases.is_empty()).then(|| format!("{name} {}", phrases.join("; it ")))
    }

    fn describe_throttling(&self) -> Option<String> {
        if self.throttled_periods == 0 && self.throttled_us == 0 {
            return None;
        }
        // The CPUs are mostly throttled at the same moments, and the kernel does not say how much so.
        let at_most_us =
            self.throttled_us.min(self.throttled_periods_us).min(self.elapsed_ns / 1000);
        Some(format!(
            "was throttled for up to {:.2} s in {:.2} s, in {:.0}% of its periods{}{}",
            at_most_us as f64 / 1e6,
            self.elapsed_ns as f64 / SECOND as f64,
            percent(self.throttled_periods, self.periods).min(100.0),
            self.quota_cpus
                .map(|cpus| format!(", by a quota of {cpus:.2} CPUs"))
                .unwrap_or_default(),
            self.quota_cgroup.as_ref().map(|path| format!(" on {path}")).unwrap_or_default(),
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::{CgroupInfo, Usage};

    #[test]
    fn time_on_several_cpus_is_not_more_than_has_passed() {
        let limit = CpuLimit {
            cgroup: Arc::new(CgroupInfo { path: "/pod/app".into(), container: None }),
            elapsed: 10 * SECOND,
            usage: Usage {
                quota: Some((50_000, 100_000)),
                periods: 100,
                throttled_periods: 90,
                throttled_us: 35_000_000,
                io_pressure_us: Some(2_000_000),
                level: 1,
                ..Usage::default()
            },
        };
        assert_eq!(
            Limit::new(&limit).describe().unwrap(),
            "/pod/app was throttled for up to 9.00 s in 10.00 s, in 90% of its periods, by a quota of 0.50 CPUs on /pod; it waited for I/O 20% of the time"
        );
    }
}
