//! Writes the symbols that one recording's samples need, as they become available.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::notes::Note;
use crate::capture::{Files, Jits, Origin, Status};
use crate::ids::{Address, BuildId, FileId, FileOffset, JitId};
use crate::symbols::Reason;

#[derive(Default)]
struct FileNeeds {
    /// Each offset that is in a stack, and how many samples have it as their leaf.
    offsets: FxHashMap<FileOffset, u64>,
    unhandled: Vec<FileOffset>,
    /// The start and end of each named function that was needed.
    named: BTreeMap<FileOffset, FileOffset>,
    noted: Option<Result<u32, Reason>>,
    build_id: Option<BuildId>,
}

impl FileNeeds {
    fn named_leaves(&self) -> u64 {
        let is_named =
            |offset| self.named.range(..=offset).next_back().is_some_and(|(_, &end)| offset < end);
        self.offsets.iter().filter(|&(&offset, _)| is_named(offset)).map(|(_, leaves)| leaves).sum()
    }
}

#[derive(Default)]
struct JitNeeds {
    addresses: BTreeMap<Address, u64>,
    unhandled: Vec<Address>,
    entries_seen: usize,
    named: FxHashSet<Address>,
    written: FxHashSet<u32>,
    is_noted: bool,
}

#[derive(Default)]
pub struct Embedder {
    files: FxHashMap<FileId, FileNeeds>,
    jits: FxHashMap<JitId, JitNeeds>,
    objects: FxHashMap<Origin, u32>,
    written: FxHashSet<(u32, FileOffset)>,
}

impl Embedder {
    pub fn need(&mut self, file: FileId, offset: FileOffset, is_leaf: bool) {
        let needs = self.files.entry(file).or_default();
        let leaves = needs.offsets.entry(offset).or_insert_with(|| {
            needs.unhandled.push(offset);
            0
        });
        *leaves += u64::from(is_leaf);
    }

    pub fn need_generated(&mut self, jit: JitId, address: Address, is_leaf: bool) {
        let needs = self.jits.entry(jit).or_default();
        let leaves = needs.addresses.entry(address).or_insert_with(|| {
            needs.unhandled.push(address);
            0
        });
        *leaves += u64::from(is_leaf);
    }

    /// Writes what can be written now, and returns whether no file is still awaited.
    pub fn write_files(&mut self, files: &mut Files, write: &mut dyn FnMut(&Note)) -> bool {
        let mut is_complete = true;
        for (&file, needs) in self.files.iter_mut().filter(|(_, needs)| !needs.unhandled.is_empty())
        {
            let (origin, object) = match files.status(file) {
                Status::Pending => {
                    is_complete = false;
                    continue;
                }
                // Its offsets stay unhandled, because a later attempt may get the file.
                Status::Failed(reason) => {
                    if !matches!(needs.noted, Some(Ok(_)))
                        && needs.noted.replace(Err(reason)) != Some(Err(reason))
                    {
                        write(&Note::File(file, Err(reason)));
                    }
                    continue;
                }
                Status::Ready(origin, object) => (origin, object),
            };
            let next_index = self.objects.len() as u32;
            let index = *self.objects.entry(origin).or_insert_with(|| {
                write(&Note::Object(next_index, origin, object.description.clone()));
                next_index
            });
            if needs.noted.replace(Ok(index)) != Some(Ok(index)) {
                write(&Note::File(file, Ok(index)));
                needs.unhandled = needs.offsets.keys().copied().collect();
                needs.build_id = object.description.build_id;
            }
            if file == Files::KERNEL {
                // What looks like a return address may be an interrupted function's first byte.
                let with_next = |offset: &FileOffset| [offset.0, offset.0.saturating_add(1)];
                needs.unhandled =
                    needs.unhandled.iter().flat_map(with_next).map(FileOffset).collect();
            }
            // In order, one lookup serves all the offsets in a function.
            needs.unhandled.sort_unstable();
            let mut handled_until = FileOffset(0);
            for offset in needs.unhandled.drain(..) {
                let Some(symbol) = (offset >= handled_until).then(|| object.find(offset)).flatten()
                else {
                    continue;
                };
                handled_until = symbol.end;
                needs.named.extend(symbol.name.as_ref().map(|_| (symbol.start, symbol.end)));
                if self.written.insert((index, symbol.start)) {
                    write(&Note::Symbol(index, symbol));
                }
            }
        }
        is_complete
    }

    /// Writes every entry that has ever covered a sampled address. The reader tells them apart by time.
    pub fn write_generated(&mut self, jits: &Jits, write: &mut dyn FnMut(&Note)) {
        for (&jit, needs) in &mut self.jits {
            let Some(code) = jits.code(jit) else { continue };
            if !std::mem::replace(&mut needs.is_noted, true) {
                write(&Note::JitFound(jit));
            }
            for entry in
                &code.entries()[std::mem::replace(&mut needs.entries_seen, code.entries().len())..]
            {
                needs.unhandled.extend(
                    needs.addresses.range(entry.start..entry.end()).map(|(address, _)| *address),
                );
            }
            needs.unhandled.sort_unstable();
            needs.unhandled.dedup();
            for address in needs.unhandled.drain(..) {
                for entry in code.covering(address) {
                    needs.named.insert(address);
                    if needs.written.insert(entry.serial) {
                        write(&Note::Jit(jit, entry.clone()));
                    }
                }
            }
        }
    }

    /// Says of the files that are still awaited that they came too late.
    pub fn give_up(&self, write: &mut dyn FnMut(&Note)) {
        let awaited = self.files.iter().filter(|(_, needs)| needs.noted.is_none());
        awaited.for_each(|(&file, _)| write(&Note::File(file, Err(Reason::TimedOut))));
    }

    pub fn jits(&self) -> impl Iterator<Item = JitId> {
        self.jits.keys().copied()
    }

    pub fn build_id(&self, file: FileId) -> Option<BuildId> {
        self.files.get(&file)?.build_id
    }

    /// The samples whose leaf has a name so far.
    pub fn named_samples(&self) -> u64 {
        let in_files = self.files.values().map(FileNeeds::named_leaves);
        let generated = self
            .jits
            .values()
            .flat_map(|needs| needs.named.iter().map(|address| needs.addresses[address]));
        in_files.chain(generated).sum()
    }
}
