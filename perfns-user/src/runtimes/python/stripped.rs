//! Finds the garbage collector, which a stripped build has no symbol for.

use std::ops::Range;

use bstr::ByteSlice;
use object::{File, Object, ObjectSection};

use crate::model::{CodeFile, FrameTable};
use crate::runtimes::interface::stripped::{bytes_in, operands, other_part};
use crate::sys::arch;

/// Only the collector's main function prints this, when it is asked to.
const COLLECTOR_MESSAGE: &str = "gc: collecting generation %d";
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
