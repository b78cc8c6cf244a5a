//! Lists of CPUs.

use std::fs;

use anyhow::{Context, Result};

const MAX_CPUS: u32 = 8192;

/// Reads a list such as `0,2-5`.
pub fn parse(list: &str) -> Result<Vec<u32>> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        let (first, last): (u32, u32) = (first.parse().ok()?, last.parse().ok()?);
        (first <= last && last < MAX_CPUS).then_some(first..=last)
    };
    let ranges: Option<Vec<_>> = list.trim().split(',').map(range).collect();
    let ranges = ranges.with_context(|| format!("'{list}' is not a list of CPUs such as 0,2-3"))?;
    let mut cpus: Vec<_> = ranges.into_iter().flatten().collect();
    cpus.sort_unstable();
    cpus.dedup();
    Ok(cpus)
}

pub fn online() -> Vec<u32> {
    listed("online")
}

/// The CPUs that are online or can be brought online.
pub fn present() -> Vec<u32> {
    listed("present")
}

fn listed(state: &str) -> Vec<u32> {
    let list = fs::read_to_string(format!("/sys/devices/system/cpu/{state}"));
    // Without /sys, those that we may run on are the best guess.
    list.ok().and_then(|list| parse(&list).ok()).unwrap_or_else(|| {
        let allowed = rustix::thread::sched_getaffinity(None).unwrap_or_default();
        (0..rustix::thread::CpuSet::MAX_CPU)
            .filter(|&cpu| allowed.is_set(cpu))
            .map(|cpu| cpu as u32)
            .collect()
    })
}
