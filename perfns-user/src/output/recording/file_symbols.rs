//! Writes the symbols of files that one recording's samples need, as they become available.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::format::notes::Note;
use crate::model::{
    BuildId, Description, FileId, FileOffset, FileStatus, Origin, Reason, Stored, SymbolFile,
};
use crate::profile::Metadata;

#[derive(Default)]
pub struct FileSymbols {
    files: FxHashMap<FileId, FileNeeds>,
    /// The kernel is another object with each set of modules.
    objects: FxHashMap<(Origin, Option<FileId>), WrittenObject>,
}

/// The offsets that a recording's samples have in one program or library.
pub struct SampledFile<'a> {
    pub object: u32,
    pub stored: Stored,
    pub description: &'a Description,
    pub offsets: BTreeSet<FileOffset>,
}

#[derive(Default)]
struct FileNeeds {
    unhandled: Offsets,
    /// They are kept because a debug file may turn up, and give them other symbols.
    handled: Offsets,
    noted: Option<Result<(Origin, Option<FileId>), Reason>>,
}

struct WrittenObject {
    index: u32,
    description: Description,
    /// The end of each symbol, and whether it has a name, by its start.
    symbols: BTreeMap<FileOffset, (FileOffset, bool)>,
}

/// Offsets, each with how many samples have it as their leaf. Appending, and sorting now and then,
/// costs a sample far less than the cache miss of a hash table.
#[derive(Default)]
struct Offsets {
    counts: Vec<(FileOffset, u64)>,
    compact_len: usize,
}

impl Offsets {
    const LEAST_TO_COMPACT: usize = 1 << 15;

    fn push(&mut self, offset: FileOffset, leaves: u64) {
        self.counts.push((offset, leaves));
        if self.counts.len() >= Self::LEAST_TO_COMPACT.max(2 * self.compact_len) {
            // This sort makes use of the runs that are in order already.
            self.counts.sort_by_key(|(offset, _)| *offset);
            self.merge_equal();
        }
    }

    fn take_sorted(&mut self) -> Vec<(FileOffset, u64)> {
        self.counts.sort_unstable_by_key(|(offset, _)| *offset);
        self.merge_equal();
        std::mem::take(self).counts
    }

    fn merge_equal(&mut self) {
        self.counts.dedup_by(|(offset, leaves), (kept, sum)| {
            (offset == kept).then(|| *sum += *leaves).is_some()
        });
        self.compact_len = self.counts.len();
    }
}

impl FileSymbols {
    /// `leaves` is how many samples this adds that have their leaf there.
    pub fn need(&mut self, file: FileId, offset: FileOffset, leaves: u64) {
        self.files.entry(file).or_default().unhandled.push(offset, leaves);
    }

    /// Writes what can be written now, and returns whether no file is still awaited.
    pub fn write(&mut self, metadata: &mut dyn Metadata, write: &mut dyn FnMut(&Note)) -> bool {
        let mut is_complete = true;
        for (&file, needs) in
            self.files.iter_mut().filter(|(_, needs)| !needs.unhandled.counts.is_empty())
        {
            let (origin, symbols) = match metadata.file(file) {
                FileStatus::Ready(origin, symbols) => (origin, symbols),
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
            };
            let (key, next_index) =
                ((origin, (origin == Origin::Kernel).then_some(file)), self.objects.len() as u32);
            let object = self
                .objects
                .entry(key)
                .or_insert_with(|| WrittenObject::new(next_index, origin, &*symbols, write));
            if needs.noted.replace(Ok(key)) != Some(Ok(key)) {
                write(&Note::File(file, Ok(object.index)));
                needs.unhandled.counts.extend(needs.handled.take_sorted());
            }

            // In order, one lookup serves all the offsets in a function.
            let mut covered_until = FileOffset(0);
            for (offset, leaves) in needs.unhandled.take_sorted() {
                needs.handled.push(offset, leaves);
                if offset >= covered_until {
                    covered_until = object.cover(offset, &*symbols, write);
                }
                // What looks like a return address may be the first byte of an interrupted function,
                // or of the code that a signal handler returns to.
                let next = FileOffset(offset.0.saturating_add(1));
                if next >= covered_until
                    && (origin == Origin::Kernel
                        || symbols.signal_returns().just_after(offset).is_some())
                {
                    object.cover(next, &*symbols, write);
                }
            }
        }
        is_complete
    }

    /// Says of the files that are still awaited that they came too late.
    pub fn give_up(&self, write: &mut dyn FnMut(&Note)) {
        for (&file, _) in self.files.iter().filter(|(_, needs)| needs.noted.is_none()) {
            write(&Note::File(file, Err(Reason::TimedOut)));
        }
    }

    pub fn sampled_files(&self) -> impl Iterator<Item = SampledFile<'_>> {
        let mut all = BTreeMap::new();
        for needs in self.files.values() {
            if let (Some(Ok((Origin::Stored(stored), _))), Some(written)) =
                (needs.noted, self.object_of(needs))
            {
                let (object, description) = (written.index, &written.description);
                let file = SampledFile { object, stored, description, offsets: BTreeSet::new() };
                all.entry(object)
                    .or_insert(file)
                    .offsets
                    .extend(needs.handled.counts.iter().map(|(offset, _)| offset));
            }
        }
        all.into_values()
    }

    pub fn build_id(&self, file: FileId) -> Option<BuildId> {
        self.object_of(self.files.get(&file)?)?.description.build_id
    }

    /// The samples whose leaf has a name so far.
    pub fn named_samples(&self) -> u64 {
        let named = |needs: &FileNeeds| {
            let (object, mut last, mut sum) =
                (self.object_of(needs)?, None::<(Range<FileOffset>, bool)>, 0);
            for &(offset, leaves) in &needs.handled.counts {
                last = last
                    .filter(|(range, _)| range.contains(&offset))
                    .or_else(|| object.find(offset));
                if let Some((_, true)) = last {
                    sum += leaves;
                }
            }
            Some(sum)
        };
        self.files.values().filter_map(named).sum()
    }

    fn object_of(&self, needs: &FileNeeds) -> Option<&WrittenObject> {
        self.objects.get(&needs.noted?.ok()?)
    }
}

impl WrittenObject {
    fn new(
        index: u32,
        origin: Origin,
        symbols: &dyn SymbolFile,
        write: &mut dyn FnMut(&Note),
    ) -> Self {
        write(&Note::Object(index, origin, symbols.description().clone()));
        for start in symbols.signal_returns().starts() {
            write(&Note::SignalReturn(index, start));
        }
        Self { index, description: symbols.description().clone(), symbols: BTreeMap::new() }
    }

    fn find(&self, offset: FileOffset) -> Option<(Range<FileOffset>, bool)> {
        let (&start, &(end, has_name)) = self.symbols.range(..=offset).next_back()?;
        (offset < end).then_some((start..end, has_name))
    }

    /// Writes the symbol at `offset`, unless that has been done. Returns where it ends.
    fn cover(
        &mut self,
        offset: FileOffset,
        symbols: &dyn SymbolFile,
        write: &mut dyn FnMut(&Note),
    ) -> FileOffset {
        if let Some((range, _)) = self.find(offset) {
            return range.end;
        }
        let Some(symbol) = symbols.find(offset) else { return offset };
        let end = symbol.end;
        self.symbols.insert(symbol.start, (end, symbol.name.is_some()));
        write(&Note::Symbol(self.index, symbol));
        end
    }
}
