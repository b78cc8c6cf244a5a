//! What has been read of the assemblies that processes have loaded, kept in the fetcher between lookups.

use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use rustc_hash::FxHashMap;

use super::contract::Contract;
use super::metadata::Metadata;
use super::names;
use super::pdb::{Pdb, SequencePoints};
use super::pe::Pe;
use super::ready_to_run::{Place, ReadyToRun};
use crate::model::{Mapping, RuntimeFunction};
use crate::runtimes::interface::{FoundCode, Pages, Process};
use crate::sys::clock::{self, SECOND, Time};

/// Past this, all are read anew.
const MAX_BYTES: usize = 48 << 20;
/// A program that has needed no lookup for this long has probably ended.
const KEPT_FOR: Time = 30 * SECOND;

/// By the program.
static CACHE: LazyLock<Mutex<FxHashMap<u64, Known>>> = LazyLock::new(Mutex::default);

pub type Shared = Arc<Assembly>;
type Precompiled = (Shared, Arc<ReadyToRun>);

#[derive(Default)]
struct Known {
    /// By the image's address and its build. An unloaded one's address can be reused.
    assemblies: FxHashMap<(u64, u128), Shared>,
    /// By the start of the code's mapping. Such an image is never unloaded.
    precompiled: FxHashMap<u64, Option<Precompiled>>,
    contract: Option<Arc<Contract>>,
    bytes: usize,
    used_at: Time,
}

pub struct Assembly {
    metadata: Metadata,
    pdb: Option<Pdb>,
}

/// Those of one program.
pub struct Assemblies<'a> {
    program: u64,
    process: Process<'a>,
}

impl<'a> Assemblies<'a> {
    /// Makes room by forgetting other programs.
    pub fn new(program: u64, process: Process<'a>) -> Self {
        let (mut cache, now) = (CACHE.lock().unwrap_or_else(PoisonError::into_inner), clock::now());
        cache.retain(|&other, known| other == program || now < known.used_at + KEPT_FOR);
        Self { program, process }
    }

    /// `bytes` is what `change` adds. No process's memory is read under the lock.
    fn known<T>(&self, bytes: usize, change: impl FnOnce(&mut Known) -> T) -> T {
        let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
        if bytes > 0 && bytes + cache.values().map(|it| it.bytes).sum::<usize>() > MAX_BYTES {
            cache.clear();
        }
        let known = cache.entry(self.program).or_default();
        (known.bytes, known.used_at) = (known.bytes + bytes, clock::now());
        change(known)
    }

    /// Parsing it takes longer than most lookups.
    pub fn contract(&self, memory: &mut Pages<'_>, address: u64) -> Option<Arc<Contract>> {
        if let Some(known) = self.known(0, |known| known.contract.clone()) {
            return Some(known);
        }
        let contract = Arc::new(Contract::read(memory, address)?);
        self.known(contract.bytes, |known| known.contract = Some(contract.clone()));
        Some(contract)
    }

    pub fn get(&self, memory: &mut Pages<'_>, pe: Pe, path: &Path) -> Option<Shared> {
        let metadata = pe.metadata(memory).and_then(|root| Metadata::read(memory, root))?;
        let key = (pe.base, metadata.version_id(memory)?);
        if let Some(known) = self.known(0, |known| known.assemblies.get(&key).cloned()) {
            return Some(known);
        }
        let pdb = Pdb::find(&pe, memory, path, self.process);
        let bytes = size_of::<Assembly>() + pdb.as_ref().map_or(0, |pdb| pdb.bytes.len());
        let assembly = Arc::new(Assembly { metadata, pdb });
        self.known(bytes, |known| known.assemblies.insert(key, assembly.clone()));
        Some(assembly)
    }

    /// One that has no file, and may still grow.
    pub fn emitted(&self, memory: &mut Pages<'_>, root: u64) -> Option<Shared> {
        Some(Arc::new(Assembly { metadata: Metadata::read(memory, root)?, pdb: None }))
    }

    pub fn find_precompiled(
        &self,
        memory: &mut Pages<'_>,
        mapping: &Mapping,
        address: u64,
    ) -> Option<FoundCode> {
        let key = mapping.start.0;
        let known = self.known(0, |known| known.precompiled.get(&key).cloned());
        let found = known.unwrap_or_else(|| {
            let found = Pe::around(memory, mapping.start.0).and_then(|pe| {
                let code = Arc::new(ReadyToRun::read(&pe, memory)?);
                Some((self.get(memory, pe, mapping.path.as_path())?, code))
            });
            let bytes = found.as_ref().map_or(0, |(_, code)| size_of_val(&code.entries[..]));
            let bytes = bytes + size_of::<Assembly>();
            self.known(bytes, |known| known.precompiled.insert(key, found.clone()));
            found
        });
        let Some((assembly, code)) = found else {
            return Some(FoundCode::lasting(mapping.start.0..mapping.end.0, None));
        };
        Some(match code.find(memory, address)? {
            Place::Method { code, row, rules } => FoundCode {
                rules,
                ..FoundCode::lasting(
                    code,
                    assembly.method(memory, row).map(|(function, _)| function),
                )
            },
            Place::Stub => names::stub(address),
        })
    }
}

impl Assembly {
    pub fn method(
        &self,
        memory: &mut Pages<'_>,
        row: u32,
    ) -> Option<(RuntimeFunction, SequencePoints)> {
        let function = names::method(&self.metadata, memory, row)?;
        let Some((file, points)) = self.pdb.as_ref().and_then(|pdb| pdb.method(row)) else {
            return Some((function, Vec::new()));
        };
        let first_line =
            points.iter().map(|&(_, line)| line).filter(|&line| line != 0).min().unwrap_or(0);
        Some((RuntimeFunction { file: file.as_slice().into(), first_line, ..function }, points))
    }
}

/// 0 if that IL offset has none.
pub fn line_at(points: &SequencePoints, offset: Option<u32>) -> u32 {
    let before = offset.map_or(0, |offset| points.partition_point(|&(start, _)| start <= offset));
    points[..before].last().map_or(0, |&(_, line)| line)
}
