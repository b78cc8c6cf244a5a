//! Typed access to the eBPF maps.

#![expect(unsafe_code, reason = "aya has its own marker for plain data")]

use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, Map, MapData, MapError};
use perfns_common::Tracked;

use crate::model::{Identity, KernelPid, Liveness};

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: bytemuck's marker promises all that aya's does.
unsafe impl<T: bytemuck::Pod> aya::Pod for Plain<T> {}

pub fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &mut Ebpf, name: &str) -> Result<M> {
    Ok(ebpf
        .take_map(name)
        .with_context(|| format!("the eBPF object has no map {name}"))?
        .try_into()?)
}

/// The thread map, which says whether a thread lives without a look at /proc.
pub struct ThreadMap(pub(super) HashMap<MapData, u32, Plain<Tracked>>);

impl ThreadMap {
    pub fn from_fd(fd: OwnedFd) -> Result<Self> {
        Ok(Self(Map::HashMap(MapData::from_fd(fd)?).try_into()?))
    }

    pub fn entries(&self) -> usize {
        self.0.keys().flatten().count()
    }
}

impl Liveness for ThreadMap {
    fn identity(&self, tid: KernelPid) -> Option<Identity> {
        self.0.get(&tid.0, 0).ok().map(|Plain(entry)| super::decode::identity(&entry.task))
    }

    fn is_still_waiting(&self, tid: KernelPid, since: u64) -> bool {
        self.0.get(&tid.0, 0).is_ok_and(|Plain(entry)| entry.waiting.since == since)
    }
}
