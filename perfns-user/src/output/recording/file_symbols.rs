//! Writes the symbols of files that one recording's samples need, as they become available.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::format::notes::Note;
use crate::model::{BuildId, FileId, FileOffset, FileStatus, Origin, Reason};
use crate::profile::Metadata;

/// A place in a file, for counting the samples whose leaf it is.
#[derive(Clone, Copy)]
pub struct LeafId(u32);

#[derive(Default)]
struct FileNeeds {
    /// Each offset that is in a stack.
    offsets: FxHashMap<FileOffset, LeafId>,
    unhandled: Vec<FileOffset>,
    /// The start and end of each named function that was needed.
    named: BTreeMap<FileOffset, FileOffset>,
    noted: Option<Result<u32, Reason>>,
    build_id: Option<BuildId>,
}

impl FileNeeds {
    fn named_leaves(&self, leaves: &[u64]) -> u64 {
        let is_named =
            |offset| self.named.range(..=offset).next_back().is_some_and(|(_, &end)| offset < end);
        self.offsets
            .iter()
            .filter(|&(&offset, _)| is_named(offset))
            .map(|(_, id)| leaves[id.0 as usize])
            .sum()
    }
}

#[derive(Default)]
pub struct FileSymbols {
    files: FxHashMap<FileId, FileNeeds>,
    leaves: Vec<u64>,

    /// The kernel is another object with each set of modules.
    objects: FxHashMap<(Origin, Option<FileId>), u32>,
    written: FxHashSet<(u32, FileOffset)>,
}

impl FileSymbols {
    pub fn need(&mut self, file: FileId, offset: FileOffset) -> LeafId {
        let needs = self.files.entry(file).or_default();
        *needs.offsets.entry(offset).or_insert_with(|| {
            needs.unhandled.push(offset);
            self.leaves.push(0);
            LeafId(self.leaves.len() as u32 - 1)
        })
    }

    pub fn count(&mut self, leaf: LeafId) {
        self.leaves[leaf.0 as usize] += 1;
    }

    /// Writes what can be written now, and returns whether no file is still awaited.
    pub fn write(&mut self, metadata: &mut dyn Metadata, write: &mut dyn FnMut(&Note)) -> bool {
        let mut is_complete = true;
        for (&file, needs) in self.files.iter_mut().filter(|(_, needs)| !needs.unhandled.is_empty())
        {
            let (origin, object) = match metadata.file(file) {
                FileStatus::Pending => {
                    is_complete = false;
                    continue;
                }
                // Its offsets stay unhandled, because a later attempt may get the file.
                FileStatus::Failed(reason) => {
                    if !matches!(needs.noted, Some(Ok(_)))
                        && needs.noted.replace(Err(reason)) != Some(Err(reason))
                    {
                        write(&Note::File(file, Err(reason)));
                    }
                    continue;
                }
                FileStatus::Ready(origin, object) => (origin, object),
            };
            let next_index = self.objects.len() as u32;
            let key = (origin, (origin == Origin::Kernel).then_some(file));
            let index = *self.objects.entry(key).or_insert_with(|| {
                write(&Note::Object(next_index, origin, object.description().clone()));
                for start in object.signal_returns().starts() {
                    write(&Note::SignalReturn(next_index, start));
                }
                next_index
            });
            if needs.noted.replace(Ok(index)) != Some(Ok(index)) {
                write(&Note::File(file, Ok(index)));
                needs.unhandled = needs.offsets.keys().copied().collect();
                needs.build_id = object.description().build_id;
            }
            // A handler returns to the first byte of such code, not to the byte after a call.
            let returned_to = |offset: &FileOffset| object.signal_returns().just_after(*offset);
            let signal_returns: Vec<_> = needs.unhandled.iter().filter_map(returned_to).collect();
            needs.unhandled.extend(signal_returns);
            if origin == Origin::Kernel {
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

    /// Says of the files that are still awaited that they came too late.
    pub fn give_up(&self, write: &mut dyn FnMut(&Note)) {
        let awaited = self.files.iter().filter(|(_, needs)| needs.noted.is_none());
        awaited.for_each(|(&file, _)| write(&Note::File(file, Err(Reason::TimedOut))));
    }

    pub fn build_id(&self, file: FileId) -> Option<BuildId> {
        self.files.get(&file)?.build_id
    }

    /// The samples whose leaf has a name so far.
    pub fn named_samples(&self) -> u64 {
        self.files.values().map(|needs| needs.named_leaves(&self.leaves)).sum()
    }
}
