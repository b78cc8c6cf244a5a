//! Loads the program for allocators' uprobes, in two kinds that aya does not offer.

use std::collections::HashSet;
use std::os::fd::{AsFd, AsRawFd, OwnedFd, RawFd};

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::Map;
use aya_obj::Object;

use super::programs::OBJECT;
use crate::sys::bpf::{self, ProbeKind};

/// The fetcher attaches them by their ids, which hold for as long as this lives.
pub(super) struct ProbePrograms {
    /// For functions' entries alone, and for sessions.
    pub ids: [u32; 2],
    _loaded: [OwnedFd; 2],
}

impl ProbePrograms {
    /// `ebpf` must still have the maps that the program uses.
    pub fn load(ebpf: &Ebpf) -> Result<Self> {
        let object = link(|name| ebpf.map(name).and_then(descriptor).unwrap_or(-1))?;
        let program = object.programs.get("on_allocator").context("the eBPF object lacks it")?;
        let code = &object.functions[&program.function_key()].instructions;
        let load = |kind| {
            bpf::load_probe(code, &program.license, kind).context(
                "the kernel refused the program for uprobes: it needs CONFIG_UPROBES, or use --memory",
            )
        };
        let (entry, session) = (load(ProbeKind::Entry)?, load(ProbeKind::Session)?);
        Ok(Self { ids: [entry.1, session.1], _loaded: [entry.0, session.0] })
    }
}

/// The object with its functions linked, and these descriptors for its maps.
pub(super) fn link(mut descriptor_of: impl FnMut(&str) -> RawFd) -> Result<Object> {
    let mut object = Object::parse(OBJECT)?;
    let sections: HashSet<_> = object.functions.keys().map(|(section, _)| *section).collect();
    let maps = object.maps.clone();
    let with_descriptors = maps.iter().map(|(name, map)| (name.as_str(), descriptor_of(name), map));
    object.relocate_maps(with_descriptors, &sections)?;
    object.relocate_calls(&sections)?;
    Ok(object)
}

fn descriptor(map: &Map) -> Option<RawFd> {
    match map {
        Map::Array(data)
        | Map::HashMap(data)
        | Map::LruHashMap(data)
        | Map::PerCpuArray(data)
        | Map::PerfEventArray(data)
        | Map::RingBuf(data) => Some(data.fd().as_fd().as_raw_fd()),
        _ => None,
    }
}
