//! A cgroup's memory: how much it has of each kind, its limit and its pressure.

use std::os::fd::OwnedFd;

use rustix::fs::{Mode, OFlags, open, openat};

use super::hierarchy::{Hierarchies, read};
use crate::model::{CgroupId, MemoryUsage};
use crate::sys::Text;

/// A v1 cgroup without a limit has one near the largest number.
const NO_LIMIT: u64 = 1 << 62;
const FOLDER: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);

/// `None` if the cgroup has gone, or does not count its memory.
pub(super) fn read_memory(id: CgroupId, path: &Text) -> Option<MemoryUsage> {
    let hierarchies = Hierarchies::mounted();
    let own = hierarchies.folder(id, path)?;
    let usage = match &hierarchies.legacy_memory {
        // Runtimes give a container the same path in every hierarchy.
        Some(point) => {
            let folder = point.join(path.as_path().strip_prefix("/").ok()?);
            of_legacy(&open(folder, FOLDER, Mode::empty()).ok()?)?
        }
        None => of_unified(&own, path.as_path().components().count())?,
    };
    let pressure = read(&own, "memory.pressure");
    let pressure_us =
        pressure.and_then(|it| it.lines().next()?.rsplit_once("total=")?.1.parse().ok());
    Some(MemoryUsage { pressure_us, ..usage })
}

fn of_unified(folder: &OwnedFd, depth: usize) -> Option<MemoryUsage> {
    let (total, stat) = (number(folder, "memory.current")?, read(folder, "memory.stat")?);
    let [heap, files, tmpfs, kernel, sockets] =
        ["anon", "file", "shmem", "kernel", "sock"].map(|key| value(&stat, key).unwrap_or(0));
    let parent = |folder: &OwnedFd| openat(folder, "..", FOLDER, Mode::empty()).ok();
    let levels = std::iter::successors(folder.try_clone().ok(), parent).take(depth);
    let limit = levels.filter_map(|level| number(&level, "memory.max")).min();
    let parts = [heap, files.saturating_sub(tmpfs), tmpfs, kernel, sockets];
    Some(MemoryUsage { total, parts, limit, pressure_us: None })
}

fn of_legacy(folder: &OwnedFd) -> Option<MemoryUsage> {
    let (total, stat) = (number(folder, "memory.usage_in_bytes")?, read(folder, "memory.stat")?);
    let [heap, files, tmpfs] =
        ["total_rss", "total_cache", "total_shmem"].map(|key| value(&stat, key).unwrap_or(0));
    let [kernel, sockets] = ["memory.kmem.usage_in_bytes", "memory.kmem.tcp.usage_in_bytes"]
        .map(|name| number(folder, name).unwrap_or(0));
    let limit = value(&stat, "hierarchical_memory_limit").filter(|&limit| limit < NO_LIMIT);
    let parts = [heap, files.saturating_sub(tmpfs), tmpfs, kernel, sockets];
    Some(MemoryUsage { total, parts, limit, pressure_us: None })
}

fn number(folder: &OwnedFd, name: &str) -> Option<u64> {
    read(folder, name)?.trim().parse().ok()
}

fn value(stat: &str, key: &str) -> Option<u64> {
    stat.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(' ')?.parse().ok())
}
