//! What has been read of the assemblies that processes have loaded, kept in the fetcher between lookups.

use std::path::Path;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::contract::Contract;
use super::metadata::Metadata;
use super::names;
use super::pdb::{Pdb, SequencePoints};
use super::pe::Pe;
use super::ready_to_run::{Place, ReadyToRun};
use crate::model::{Mapping, RuntimeFunction};
use crate::runtimes::interface::{FoundCode, Pages, Process};

/// Past this, all are read anew.
const MAX_BYTES: usize = 48 << 20;

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(Mutex::default);

pub type Shared = Arc<Assembly>;
type Precompiled = (Shared, Arc<ReadyToRun>);

#[derive(Default)]
struct Cache {
    /// By the program, the image's address, and its build. An unloaded one's address can be reused.
    assemblies: FxHashMap<(u64, u64, u128), Shared>,
    /// By the program and the start of the code's mapping. Such an image is never unloaded.
    precompiled: FxHashMap<(u64, u64), Option<Precompiled>>,
    /// By the program.
    contracts: FxHashMap<u64, Arc<Contract>>,
    bytes: usize,
}

pub struct Assembly {
    metadata: Metadata,
    pdb: Option<Pdb>,
}

/// Those of one program.
pub struct Assemblies<'a> {
    pub program: u64,
    pub process: Process<'a>,
}

impl Assemblies<'_> {
    /// Parsing it takes longer than most lookups.
    pub fn contract(&self, memory: &mut Pages<'_>, address: u64) -> Option<Arc<Contract>> {
        if let Some(known) = cache(0).contracts.get(&self.program) {
            return Some(known.clone());
        }
        let contract = Arc::new(Contract::read(memory, address)?);
        cache(contract.bytes).contracts.insert(self.program, contract.clone());
        Some(contract)
    }

    pub fn get(&self, memory: &mut Pages<'_>, pe: Pe, path: &Path) -> Option<Shared> {
        let metadata = pe.metadata(memory).and_then(|root| Metadata::read(memory, root))?;
        let key = (self.program, pe.base, metadata.version_id(memory)?);
        if let Some(known) = cache(0).assemblies.get(&key) {
            return Some(known.clone());
        }
        let pdb = Pdb::find(&pe, memory, path, self.process);
        let bytes = size_of::<Assembly>() + pdb.as_ref().map_or(0, |pdb| pdb.bytes.len());
        let assembly = Arc::new(Assembly { metadata, pdb });
        cache(bytes).assemblies.insert(key, assembly.clone());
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
        let key = (self.program, mapping.start.0);
        let known = cache(0).precompiled.get(&key).cloned();
        let found = known.unwrap_or_else(|| {
            let found = Pe::around(memory, mapping.start.0).and_then(|pe| {
                let code = Arc::new(ReadyToRun::read(&pe, memory)?);
                Some((self.get(memory, pe, mapping.path.as_path())?, code))
            });
            let bytes = found.as_ref().map_or(0, |(_, code)| size_of_val(&code.entries[..]));
            cache(bytes + size_of::<Assembly>()).precompiled.insert(key, found.clone());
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

/// With room for so many more bytes. No process's memory is read while it is held.
fn cache(bytes: usize) -> MutexGuard<'static, Cache> {
    let mut cache = CACHE.lock().unwrap_or_else(PoisonError::into_inner);
    if cache.bytes + bytes > MAX_BYTES {
        *cache = Cache::default();
    }
    cache.bytes += bytes;
    cache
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
