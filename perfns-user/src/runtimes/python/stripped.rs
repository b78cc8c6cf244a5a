//! Finds two functions that a stripped build has no symbols for.

use std::ops::Range;

use bstr::ByteSlice;
use object::{File, Object, ObjectSection};
use rustc_hash::FxHashMap;

use crate::model::{CodeFile, CodeSegment, FrameTable};
use crate::sys::arch;

/// Only the collector's main function prints this, when it is asked to.
const COLLECTOR_MESSAGE: &str = "gc: collecting generation %d";
/// Bytes can look like one jump by chance.
const LEAST_JUMPS: usize = 2;
/// Bounds the search in a program that embeds the interpreter.
const MAX_CODE_BYTES: usize = 64 << 20;

/// Compilers move a function's rare paths away from it. This finds either part from the other:
/// each jumps into the middle of the other, which no call does. They do so only for x86-64.
pub fn other_part(code: &dyn CodeFile, part: &Range<u64>) -> Option<Range<u64>> {
    (!arch::IS_ARM)
        .then(|| most_jumped_into(code, part))?
        .filter(|other| most_jumped_into(code, other).as_ref() == Some(part))
}

/// Where the parts of the garbage collector's main function begin.
pub fn collector(code: &dyn CodeFile, file: &File<'_>) -> impl Iterator<Item = u64> {
    let part = user_of_message(code, file);
    let other = part.as_ref().and_then(|part| other_part(code, part));
    [part, other].into_iter().flatten().map(|part| part.start)
}

fn user_of_message(code: &dyn CodeFile, file: &File<'_>) -> Option<Range<u64>> {
    let texts = file.section_by_name(".rodata")?;
    let message = texts.address().checked_add(texts.data().ok()?.find(COLLECTOR_MESSAGE)? as u64)?;
    let find_use = if arch::IS_ARM { use_on_arm } else { use_on_x86 };
    code.description().segments.iter().find_map(|segment| {
        let range = segment.address..segment.address.checked_add(segment.size)?;
        FrameTable::function_range(code.frame_tables(), find_use(code, &range, message)?)
    })
}

fn use_on_x86(code: &dyn CodeFile, range: &Range<u64>, wanted: u64) -> Option<u64> {
    const LOAD_ADDRESS: u8 = 0x8d;
    const LOAD_NUMBER: Range<u8> = 0xb8..0xc0;
    let (end, _) = operands(code, range).find(|&(end, ([first, second], operand))| {
        (first == LOAD_ADDRESS && end.wrapping_add_signed(operand) == wanted)
            || (LOAD_NUMBER.contains(&second) && operand as u64 == wanted)
    })?;
    Some(end - 1)
}

/// An `adrp` gives the address's page, and an `add` soon after it the rest.
fn use_on_arm(code: &dyn CodeFile, range: &Range<u64>, wanted: u64) -> Option<u64> {
    const NEAR: usize = 8;
    let words = bytes_in(code, range).as_chunks().0.windows(NEAR);
    let (_, address) = words.zip((range.start..).step_by(4)).find(|&(words, address)| {
        let pages = (wanted >> 12).wrapping_sub(address >> 12) as u32;
        let adrp = 0x9000_0000 | (pages & 3) << 29 | (pages >> 2 & 0x7_ffff) << 5;
        let register = u32::from_le_bytes(words[0]) ^ adrp;
        let add = 0x9100_0000 | (wanted as u32 & 0xfff) << 10 | (register & 31) << 5;
        register < 32 && words.iter().any(|word| u32::from_le_bytes(*word) & !31 == add)
    })?;
    Some(address)
}

fn most_jumped_into(code: &dyn CodeFile, from: &Range<u64>) -> Option<Range<u64>> {
    let mut jumps = FxHashMap::<Range<u64>, usize>::default();
    for (address, (opcode, distance)) in operands(code, from) {
        let target = address.wrapping_add_signed(distance);
        if matches!(opcode, [_, 0xe9] | [0x0f, 0x80..0x90])
            && !from.contains(&target)
            && let Some(function) = FrameTable::function_range(code.frame_tables(), target)
            && function.start != target
        {
            *jumps.entry(function).or_default() += 1;
        }
    }
    let (function, count) =
        jumps.into_iter().max_by_key(|(function, count)| (*count, function.start))?;
    (count >= LEAST_JUMPS).then_some(function)
}

/// Each four bytes as a number, with the address after them and the two bytes before them.
fn operands<'a>(
    code: &'a dyn CodeFile,
    range: &Range<u64>,
) -> impl Iterator<Item = (u64, ([u8; 2], i64))> + use<'a> {
    let first = range.start;
    bytes_in(code, range).array_windows().zip(6..).map(
        move |(&[first_byte, second, ref number @ ..], end): (&[u8; 6], u64)| {
            (first + end, ([first_byte, second], i32::from_le_bytes(*number).into()))
        },
    )
}

fn bytes_in<'a>(code: &'a dyn CodeFile, range: &Range<u64>) -> &'a [u8] {
    let start = CodeSegment::offset_of(&code.description().segments, range.start);
    let bytes = start.and_then(|start| code.bytes().get(start.0 as usize..)).unwrap_or_default();
    &bytes[..bytes.len().min((range.end - range.start) as usize).min(MAX_CODE_BYTES)]
}
