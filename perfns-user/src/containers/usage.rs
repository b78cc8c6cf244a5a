//! A container's CPU quota, and how long it has been held back.

use std::io::Read;
use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, openat};

use super::Hierarchies;
use crate::model::{CgroupId, Usage};
use crate::sys::Text;

/// Reads the v2 cgroup, and the cpu controller's v1 cgroup if there is one.
pub(super) fn read_usage(
    unified: (CgroupId, &Text),
    legacy: Option<(CgroupId, &Text)>,
) -> Option<Usage> {
    let open = |(id, path)| Hierarchies::mounted().folder(id, path);
    let pressure_us = open(unified).and_then(|folder| {
        read(&folder, "cpu.pressure")?.lines().next()?.rsplit_once("total=")?.1.parse().ok()
    });
    let mut folder = open(legacy.unwrap_or(unified))?;
    // The limit may be on the pod, or on a level of the container above its threads.
    for _ in 0..legacy.unwrap_or(unified).1.as_path().components().count() {
        if let Some(quota) = quota(&folder) {
            let stat = read(&folder, "cpu.stat")?;
            let value = |key: &str| {
                stat.lines().find_map(|line| line.strip_prefix(key)?.trim().parse::<u64>().ok())
            };
            let throttled_us =
                value("throttled_usec ").or_else(|| Some(value("throttled_time ")? / 1000))?;
            let (periods, throttled_periods) = (value("nr_periods ")?, value("nr_throttled ")?);
            return Some(Usage {
                quota: Some(quota),
                periods,
                throttled_periods,
                throttled_us,
                pressure_us,
            });
        }
        folder = openat(&folder, "..", OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok()?;
    }
    Some(Usage { pressure_us, ..Usage::default() })
}

/// No limit is `max` in v2 and -1 in v1, neither of which loader.
fn quota(folder: &OwnedFd) -> Option<(u64, u64)> {
    let both = read(folder, "cpu.max").or_else(|| {
        Some(read(folder, "cpu.cfs_quota_us")? + &read(folder, "cpu.cfs_period_us")?)
    })?;
    let mut numbers = both.split_whitespace().map(str::parse);
    Some((numbers.next()?.ok()?, numbers.next()?.ok()?))
}

fn read(folder: &OwnedFd, name: &str) -> Option<String> {
    let (file, mut text) = (
        openat(folder, name, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty()).ok()?,
        String::new(),
    );
    std::fs::File::from(file).read_to_string(&mut text).ok()?;
    Some(text)
}
