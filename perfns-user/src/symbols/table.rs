//! Functions by their place in a file.

use serde::{Deserialize, Serialize};

use crate::ids::FileOffset;
use crate::text::Text;

/// A longer name is cut off.
pub const MAX_NAME: usize = 8 << 10;
/// Bound the memory that one hostile file can take.
const MAX_SYMBOLS: usize = 4 << 20;
const MAX_NAME_BYTES: usize = 512 << 20;

/// A stretch of code that belongs to one function.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    pub start: FileOffset,
    pub end: FileOffset,
    /// Where the function begins. It is before `start` if another function lies inside this one.
    pub entry: FileOffset,
    /// `None` for a function that only the unwind tables know.
    pub name: Option<Text>,
}

/// How much a name is preferred among those of one range.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Strength {
    Unsized,
    Weak,
    Local,
    Global,
}

#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    len: u32,
    past_entry: u32,
    name_at: u32,
    name_len: u16,
    strength: Strength,
}

impl Entry {
    fn end(&self) -> u64 {
        self.start + u64::from(self.len)
    }
}

/// Disjoint, sorted ranges. An offset outside all of them has no function.
#[derive(Default)]
pub struct SymbolTable {
    entries: Vec<Entry>,
    names: Vec<u8>,
}

/// Collects ranges that may repeat or nest.
#[derive(Default)]
pub struct Builder(SymbolTable);

impl Builder {
    pub fn add(&mut self, start: FileOffset, len: u64, name: &[u8], strength: Strength) {
        let table = &mut self.0;
        let (Ok(len), name) = (u32::try_from(len), &name[..name.len().min(MAX_NAME)]) else {
            return;
        };
        let has_room = table.entries.len() < MAX_SYMBOLS && table.names.len() < MAX_NAME_BYTES;
        if has_room && len > 0 && !name.is_empty() && start.0.checked_add(len.into()).is_some() {
            let (name_at, name_len) = (table.names.len() as u32, name.len() as u16);
            table.entries.push(Entry {
                start: start.0,
                len,
                past_entry: 0,
                name_at,
                name_len,
                strength,
            });
            table.names.extend_from_slice(name);
        }
    }

    pub fn len(&self) -> usize {
        self.0.entries.len()
    }

    pub fn finish(self) -> SymbolTable {
        let SymbolTable { mut entries, mut names } = self.0;
        // Of aliases, perf too shows the strongest, then the one with the fewest leading
        // underscores, then the longest.
        let preference = |entry: &Entry| {
            let name = name_of(&names, entry);
            let underscores = name.iter().take_while(|&&byte| byte == b'_').count();
            (entry.strength, std::cmp::Reverse(underscores), name.len())
        };
        entries.sort_by(|a, b| {
            (a.start, b.len).cmp(&(b.start, a.len)).then_with(|| preference(b).cmp(&preference(a)))
        });
        entries.dedup_by_key(|entry| (entry.start, entry.len));
        names.shrink_to_fit();
        SymbolTable { entries: flatten(&entries), names }
    }
}

/// Gives each byte to the range that started last among those that cover it.
fn flatten(sorted: &[Entry]) -> Vec<Entry> {
    let (mut flat, mut open, mut next) = (Vec::with_capacity(sorted.len()), Vec::<Entry>::new(), 0);
    for entry in sorted.iter().map(Some).chain([None]) {
        let limit = entry.map_or(u64::MAX, |entry| entry.start);
        while let Some(inner) = open.last() {
            let end = inner.end().min(limit);
            if next < end {
                let (len, past_entry) = ((end - next) as u32, (next - inner.start) as u32);
                flat.push(Entry { start: next, len, past_entry, ..*inner });
                next = end;
            }
            if inner.end() > limit {
                break;
            }
            open.pop();
        }
        open.extend(entry);
        next = limit;
    }
    flat
}

fn name_of<'a>(names: &'a [u8], entry: &Entry) -> &'a [u8] {
    &names[entry.name_at as usize..][..entry.name_len.into()]
}

impl SymbolTable {
    pub fn find(&self, offset: FileOffset) -> Option<Symbol> {
        let index = self.entries.partition_point(|entry| entry.end() <= offset.0);
        self.entries.get(index).filter(|entry| entry.start <= offset.0).map(|entry| Symbol {
            start: FileOffset(entry.start),
            end: FileOffset(entry.end()),
            entry: FileOffset(entry.start - u64::from(entry.past_entry)),
            name: Some(name_of(&self.names, entry).into()),
        })
    }

    /// The widest range around an `offset` that has no symbol in which there is none either.
    pub fn hole_around(&self, offset: FileOffset) -> (FileOffset, FileOffset) {
        let index = self.entries.partition_point(|entry| entry.end() <= offset.0);
        let start = index.checked_sub(1).map_or(0, |before| self.entries[before].end());
        (
            FileOffset(start),
            FileOffset(self.entries.get(index).map_or(u64::MAX, |after| after.start)),
        )
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_byte_belongs_to_the_innermost_range_or_to_none(ranges in vec((0..60u64, 0..25u64), 0..12)) {
            let mut builder = Builder::default();
            for &(start, len) in &ranges {
                builder.add(FileOffset(start), len, format!("{start}+{len}").as_bytes(), Strength::Global);
            }
            let table = builder.finish();
            for offset in 0..90 {
                let covering = ranges.iter().filter(|(start, len)| (*start..start + len).contains(&offset));
                let innermost = covering.max_by_key(|(start, len)| (*start, std::cmp::Reverse(*len)));
                let expected = innermost.map(|(start, len)| (*start, Some(format!("{start}+{len}").into())));
                prop_assert_eq!(table.find(FileOffset(offset)).map(|found| (found.entry.0, found.name)), expected);
            }
        }
    }
}
