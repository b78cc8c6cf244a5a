//! Finds functions that a stripped file has no symbols for, from the machine code of those that it exports.

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::model::{CodeFile, CodeSegment, FileOffset, FrameTable};
use crate::sys::arch;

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

/// The largest function that this one ends by jumping to, or else the largest that it calls.
pub fn main_callee(code: &dyn CodeFile, caller: &Range<u64>) -> Option<Range<u64>> {
    // Each is whether it is a jump, and where it leads.
    let branches: Vec<(bool, u64)> = if arch::IS_ARM {
        let words =
            bytes_in(code, caller).as_chunks().0.iter().map(|word| i32::from_le_bytes(*word));
        let branches =
            words.zip((caller.start..).step_by(4)).filter(|(word, _)| word >> 26 & 31 == 5);
        branches
            .map(|(word, at)| (word >= 0, at.wrapping_add_signed((word << 6 >> 4).into())))
            .collect()
    } else {
        let branches =
            operands(code, caller).filter(|(_, ([_, opcode], _))| matches!(opcode, 0xe8 | 0xe9));
        branches
            .map(|(end, ([_, opcode], distance))| {
                (opcode == 0xe9, end.wrapping_add_signed(distance))
            })
            .collect()
    };
    let callees = branches.into_iter().filter_map(|(is_jump, target)| {
        let function = FrameTable::function_range(code.frame_tables(), target)?;
        (function.start == target).then_some((is_jump, function))
    });
    Some(callees.max_by_key(|(is_jump, function)| (*is_jump, function.end - function.start))?.1)
}

/// Where in the file a function and its other part are, beginning with the function.
pub fn parts_in_file(code: &dyn CodeFile, function: Range<u64>) -> Vec<Range<FileOffset>> {
    let offset = |address| CodeSegment::offset_of(&code.description().segments, address);
    let parts = [Some(function.clone()), other_part(code, &function)].into_iter().flatten();
    parts.filter_map(|part| Some(offset(part.start)?..offset(part.end.checked_sub(1)?)?)).collect()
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
pub fn operands<'a>(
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

pub fn bytes_in<'a>(code: &'a dyn CodeFile, range: &Range<u64>) -> &'a [u8] {
    let start = CodeSegment::offset_of(&code.description().segments, range.start);
    let bytes = start.and_then(|start| code.bytes().get(start.0 as usize..)).unwrap_or_default();
    &bytes[..bytes.len().min((range.end - range.start) as usize).min(MAX_CODE_BYTES)]
}
