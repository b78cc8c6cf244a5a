//! The notes that hold for a whole recording, gathered before its samples are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::notes::{Losses, Note, Start};
use crate::capture::Origin;
use crate::containers::{CgroupInfo, Usage};
use crate::ids::{CgroupId, FileId, FileOffset, JitId, Time};
use crate::symbols::{Description, JitCode, Reason, Symbol};

#[derive(Default)]
pub struct Catalog {
    /// `None` for a file that perfns did not write.
    pub start: Option<Start>,
    pub has_ended: bool,
    pub losses: Losses,
    pub jits: FxHashMap<JitId, JitCode>,
    pub cgroups: FxHashMap<CgroupId, Arc<CgroupInfo>>,
    pub usage: Vec<(CgroupId, Time, Usage)>,
    files: FxHashMap<FileId, Result<u32, Reason>>,
    objects: FxHashMap<u32, CatalogObject>,
}

pub struct CatalogObject {
    pub origin: Origin,
    pub description: Description,
    symbols: BTreeMap<FileOffset, Symbol>,
}

impl CatalogObject {
    pub fn find(&self, offset: FileOffset) -> Option<&Symbol> {
        self.symbols
            .range(..=offset)
            .next_back()
            .map(|(_, symbol)| symbol)
            .filter(|symbol| offset < symbol.end)
    }
}

impl Catalog {
    pub fn object_of(&self, file: FileId) -> Result<&CatalogObject, Reason> {
        let index = self.files.get(&file).copied().unwrap_or(Err(Reason::NotRecorded))?;
        self.objects.get(&index).ok_or(Reason::NotRecorded)
    }

    pub(super) fn add(&mut self, note: Note) {
        match note {
            Note::Start(start) => self.start = Some(start),
            Note::Fact(..) => {}
            Note::File(file, outcome) => drop(self.files.insert(file, outcome)),
            Note::Object(index, origin, description) => {
                self.objects
                    .insert(index, CatalogObject { origin, description, symbols: BTreeMap::new() });
            }
            Note::Symbol(index, symbol) => {
                if let Some(object) = self.objects.get_mut(&index) {
                    object.symbols.insert(symbol.start, symbol);
                }
            }
            Note::JitFound(jit) => drop(self.jits.entry(jit).or_default()),
            Note::Jit(jit, entry) => self.jits.entry(jit).or_default().add(entry),
            Note::Cgroup(id, info) => drop(self.cgroups.insert(id, Arc::new(info))),
            Note::Usage(id, time, usage) => self.usage.push((id, time, usage)),
            Note::Losses(losses) => self.losses = losses,
            Note::End => self.has_ended = true,
        }
    }
}
