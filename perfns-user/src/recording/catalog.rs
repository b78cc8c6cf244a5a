//! The notes that hold for a whole recording, gathered before its samples are read.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::notes::{self, Losses, Note, Start};
use crate::capture::Origin;
use crate::containers::{CgroupInfo, Usage};
use crate::ids::{CgroupId, FileId, FileOffset, JitId, Time};
use crate::symbols::{Description, JitCode, Reason, SignalReturns, Symbol};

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
    pub signal_returns: SignalReturns,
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
                self.objects.insert(
                    index,
                    CatalogObject {
                        origin,
                        description,
                        symbols: BTreeMap::new(),
                        signal_returns: SignalReturns::default(),
                    },
                );
            }
            Note::Symbol(index, symbol) => match self.objects.get_mut(&index) {
                Some(object) if symbol.start == symbol.end => {
                    object.signal_returns.add(symbol.start)
                }
                Some(object) => drop(object.symbols.insert(symbol.start, symbol)),
                None => {}
            },
            Note::JitFound(jit) => self.jits.entry(jit).or_default().has_source = true,
            Note::Jit(jit, entry) if entry.size > 0 => {
                self.jits.entry(jit).or_default().entries.add(entry)
            }
            Note::Jit(jit, entry) => {
                if let Some(change) = notes::change_in(&entry) {
                    self.jits.entry(jit).or_default().change(change);
                }
            }
            Note::Cgroup(id, info) => drop(self.cgroups.insert(id, Arc::new(info))),
            Note::Usage(id, time, usage) => self.usage.push((id, time, usage)),
            Note::Losses(losses) => self.losses = losses,
            Note::End => self.has_ended = true,
        }
    }
}
