//! Writes the symbols of files that one recording's samples need, as they become available.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};

use super::notes::Note;
use crate::capture::{Files, Origin, Status};
use crate::ids::{BuildId, FileId, FileOffset};
use crate::symbols::{Reason, Symbol};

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
pub struct Embedder {
    files: FxHashMap<FileId, FileNeeds>,

    /// The kernel is another object with each set of modules.
    objects: FxHashMap<(Origin, Option<FileId>), u32>,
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
            let key = (origin, (origin == Origin::Kernel).then_some(file));
            let index = *self.objects.entry(key).or_insert_with(|| {
                write(&Note::Object(next_index, origin, object.description.clone()));
                for start in object.signal_returns.starts() {
                    write(&Note::Symbol(
                        next_index,
                        Symbol { start, end: start, entry: start, name: None },
                    ));
                }
                next_index
            });
            if needs.noted.replace(Ok(index)) != Some(Ok(index)) {
                write(&Note::File(file, Ok(index)));
                needs.unhandled = needs.offsets.keys().copied().collect();
                needs.build_id = object.description.build_id;
            }
            // A handler returns to the first byte of such code, not to the byte after a call.
            let returned_to = |offset: &FileOffset| object.signal_returns.just_after(*offset);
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
        self.files.values().map(FileNeeds::named_leaves).sum()
    }
}
