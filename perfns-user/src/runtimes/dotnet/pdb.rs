//! A portable PDB, which has the source lines of an assembly's methods.

use std::io::Read;
use std::path::Path;

use flate2::read::DeflateDecoder;

use super::metadata::{Metadata, signed, table, unsigned};
use super::pe::Pe;
use crate::runtimes::interface::{Pages, Process};

const MAX_BYTES: u32 = 32 << 20;
// The kinds of entry in a debug directory, and their size.
const CODE_VIEW: u32 = 2;
const EMBEDDED: u32 = 17;
const ENTRY_BYTES: usize = 28;
const MAX_ENTRIES: usize = 16;
const MAX_PATH: usize = 1024;

pub struct Pdb {
    pub bytes: Vec<u8>,
    metadata: Metadata,
}

/// Where each statement begins in a method's IL, and its line or 0.
pub type SequencePoints = Vec<(u32, u32)>;

impl Pdb {
    /// The one that is in the assembly at `path`, or beside it and of the same build.
    pub fn find(
        pe: &Pe,
        memory: &mut Pages<'_>,
        path: &Path,
        process: Process<'_>,
    ) -> Option<Self> {
        pe.debug_entries(memory)?.step_by(ENTRY_BYTES).take(MAX_ENTRIES).find_map(|entry| {
            let [kind, len, relative]: [u32; 3] = memory.value(entry + 12)?;
            let data = pe.address(relative)?;
            match kind {
                CODE_VIEW => {
                    let pdb = Self::read((process.open)(&path.with_extension("pdb"))?)?;
                    let id = pdb.bytes.get(pdb.metadata.pdb as usize..)?.first_chunk();
                    (id == Some(&memory.value::<[u8; 16]>(data + 4)?)).then_some(pdb)
                }
                // A signature and a length come first.
                EMBEDDED => Self::read(DeflateDecoder::new(
                    memory.bytes(data, len.min(MAX_BYTES) as usize)?.get(8..)?,
                )),
                _ => None,
            }
        })
    }

    fn read(source: impl Read) -> Option<Self> {
        let mut bytes = Vec::new();
        source.take(MAX_BYTES.into()).read_to_end(&mut bytes).ok()?;
        let metadata = in_memory(&bytes, |memory| Metadata::read(memory, 0))?;
        Some(Self { bytes, metadata })
    }

    /// The method's source file, and its statements there.
    pub fn method(&self, row: u32) -> Option<(Vec<u8>, SequencePoints)> {
        in_memory(&self.bytes, |memory| {
            let mut cell =
                |column| self.metadata.cell(memory, table::METHOD_DEBUG_INFORMATION, row, column);
            let (document, points) = (cell(0)?, cell(1)?);
            let (document, points) =
                sequence_points(&self.metadata.blob(memory, points)?, document)?;
            Some((self.path(memory, document)?, points))
        })
    }

    /// It is kept as a separator, and the blobs of its parts.
    fn path(&self, memory: &mut Pages<'_>, document: u32) -> Option<Vec<u8>> {
        let blob = self
            .metadata
            .cell(memory, table::DOCUMENT, document, 0)
            .and_then(|it| self.metadata.blob(memory, it))?;
        let (&separator, mut rest) = blob.split_first()?;
        let mut path = Vec::new();
        while !rest.is_empty() && path.len() < MAX_PATH {
            path.extend(self.metadata.blob(memory, unsigned(&mut rest)?)?.iter().take(MAX_PATH));
            path.extend((separator != 0 && !rest.is_empty()).then_some(separator));
        }
        Some(path)
    }
}

/// `document` is 0 if the method has several. Returns the first, whose lines alone are given.
fn sequence_points(mut rest: &[u8], document: u32) -> Option<(u32, SequencePoints)> {
    let _locals = unsigned(&mut rest)?;
    let first = if document == 0 { unsigned(&mut rest)? } else { document };
    let (mut points, mut document, mut offset, mut last_line) =
        (Vec::new(), first, 0u32, None::<u32>);
    while !rest.is_empty() {
        let distance = unsigned(&mut rest)?;
        if distance == 0 && !points.is_empty() {
            document = unsigned(&mut rest)?;
            continue;
        }
        offset = offset.checked_add(distance)?;
        // A statement that has no extent is the compiler's own.
        if [unsigned(&mut rest)?, unsigned(&mut rest)?] == [0, 0] {
            points.push((offset, 0));
            continue;
        }
        let line = match last_line {
            None => unsigned(&mut rest)?,
            Some(last) => last.checked_add_signed(signed(&mut rest)?)?,
        };
        let _column = unsigned(&mut rest)?;
        last_line = Some(line);
        points.push((offset, if document == first { line } else { 0 }));
    }
    Some((first, points))
}

fn in_memory<T>(bytes: &[u8], read: impl FnOnce(&mut Pages<'_>) -> T) -> T {
    read(&mut Pages::new(&|address, into| {
        let rest = bytes.get(address as usize..).unwrap_or_default();
        let len = rest.len().min(into.len());
        into[..len].copy_from_slice(&rest[..len]);
        len > 0
    }))
}
