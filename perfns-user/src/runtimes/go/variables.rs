//! Finds two of the runtime's variables by what they hold, since a stripped program has no symbols.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::CodeFile;
use crate::runtimes::interface::{Image, Memory, Pages};

/// The sections are sorted by their variables' sizes, so the small ones come early.
const MAX_SEARCHED_BYTES: u64 = 8 << 20;
const CHUNK_WORDS: usize = 8 << 10;
pub const MAX_GOROUTINES: u64 = 1 << 26;

/// `g.sched.g`, which points back at the goroutine.
pub const OWN_ADDRESS: u64 = 72;
/// `g.atomicstatus`, which was a word further on in Go 1.23 and 1.24. The later place is tried first.
const STATUS_PLACES: [u64; 2] = [152, 144];
/// `g.goid`, from there.
const ID: u64 = 8;

/// `waitReasonStrings` begins with an empty one, and then these.
const FIRST_REASONS: [&[u8]; 2] = [b"GC assist marking", b"IO wait"];

/// As the file has them.
#[derive(Serialize, Deserialize)]
pub struct Sections {
    data: Range<u64>,
    pub bss: Range<u64>,
}

/// As one process has them.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Variables {
    /// `allgs`, a slice of all the goroutines that there have been.
    pub goroutines: u64,
    /// The offset of a goroutine's status.
    pub status: u64,
    pub reasons: Option<u64>,
}

impl Sections {
    pub fn of(file: &dyn CodeFile) -> Option<Self> {
        let image = Image::in_memory(file.bytes())?;
        image.section_range(".go.buildinfo")?;
        Some(Self { data: image.section_range(".data")?, bss: image.section_range(".bss")? })
    }

    /// `None` until the runtime has started.
    pub fn search(&self, bias: u64, memory: Memory<'_>) -> Option<Variables> {
        let mut pages = Pages::new(memory);
        let (goroutines, status) = find(&self.bss, bias, memory, |&[array, len, capacity]| {
            let is_slice = array != 0 && (1..=capacity).contains(&len) && capacity < MAX_GOROUTINES;
            let first = is_slice.then(|| pages.pointer(array, 0_u64))??;
            (pages.word(first, OWN_ADDRESS)? == first).then_some(())?;
            STATUS_PLACES.into_iter().find(|status| pages.word(first, status + ID) == Some(1))
        })?;
        let reasons = find(&self.data, bias, memory, |&[_, empty, one, one_len, two, two_len]| {
            let lengths = FIRST_REASONS.map(|reason| reason.len() as u64);
            let is_there = |(address, text): (u64, &[u8])| {
                pages.bytes(address, text.len()).is_some_and(|found| found == text)
            };
            let has_lengths = empty == 0 && [one_len, two_len] == lengths;
            (has_lengths && [one, two].into_iter().zip(FIRST_REASONS).all(is_there)).then_some(())
        });
        Some(Variables { goroutines, status, reasons: reasons.map(|(address, ())| address) })
    }
}

/// The first address in a section whose words `check` accepts.
pub fn find<const N: usize, T>(
    section: &Range<u64>,
    bias: u64,
    memory: Memory<'_>,
    mut check: impl FnMut(&[u64; N]) -> Option<T>,
) -> Option<(u64, T)> {
    let words = (section.end.saturating_sub(section.start).min(MAX_SEARCHED_BYTES) / 8) as usize;
    let mut buffer = vec![0_u64; CHUNK_WORDS + N];
    (0..words).step_by(CHUNK_WORDS).find_map(|first| {
        let start = section.start.wrapping_add(bias).wrapping_add(8 * first as u64);
        let chunk = &mut buffer[..(words - first).min(CHUNK_WORDS + N)];
        memory(start, bytemuck::cast_slice_mut(chunk)).then_some(())?;
        (0..)
            .zip(chunk.array_windows())
            .find_map(|(index, words)| Some((start.wrapping_add(8 * index), check(words)?)))
    })
}
