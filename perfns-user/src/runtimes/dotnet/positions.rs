//! Reads which IL instruction each stretch of a compiled method comes from.

use crate::runtimes::interface::Pages;

// The first byte says what comes before the positions.
const HAS_PATCHPOINTS: u8 = 1;
const HAS_RICH_INFO: u8 = 2;
/// A `PatchpointInfo` has the number of locals here, and four bytes for each after this many.
const PATCHPOINT_LOCALS: u64 = 16;
const PATCHPOINT_BYTES: u64 = 40;
const MAX_BYTES: u32 = 1 << 20;
/// Is added to an IL offset, to make room for the epilogue, the prologue, and code of no instruction.
const BIAS: u64 = 3;
const PROLOGUE: u64 = 1;
/// Each entry begins with these, which say what kind of position it is.
const KIND_BITS: u32 = 2;

#[derive(Default)]
pub struct Positions {
    /// Where each stretch begins, and its IL offset if it has one.
    pub offsets: Vec<(u32, Option<u32>)>,
    /// On-stack replacement can take over from this code.
    pub has_patchpoints: bool,
}

pub fn read(memory: &mut Pages<'_>, address: u64) -> Option<Positions> {
    let (flags, mut next): (u8, _) = (memory.value(address)?, address + 1);
    if flags & HAS_PATCHPOINTS != 0 {
        next += PATCHPOINT_BYTES + 4 * u64::from(memory.value::<u32>(next + PATCHPOINT_LOCALS)?);
    }
    if flags & HAS_RICH_INFO != 0 {
        next += 4 + u64::from(memory.value::<u32>(next)?);
    }
    Some(Positions {
        offsets: offsets(memory, next).unwrap_or_default(),
        has_patchpoints: flags & HAS_PATCHPOINTS != 0,
    })
}

fn offsets(memory: &mut Pages<'_>, address: u64) -> Option<Vec<(u32, Option<u32>)>> {
    let ([len, _variables], start) = numbers(memory, address)?;
    let ([count, native_bits, il_bits], entries) =
        numbers(memory, start).filter(|_| len <= MAX_BYTES)?;
    let (native_bits, il_bits) = (native_bits % 32 + 1, il_bits % 32 + 1);
    let width = (KIND_BITS + native_bits + il_bits) as usize;
    let bytes = (count as usize * width).div_ceil(8);
    if entries + bytes as u64 != start + u64::from(len) {
        return None;
    }
    let (bytes, mut native) = (memory.bytes(entries, bytes)?, 0u32);
    let entry = |index: usize| {
        let own = bytes[index * width / 8..].iter().take(10).rev();
        let bits = own.fold(0, |bits, &byte| bits << 8 | u128::from(byte))
            >> (index * width % 8 + KIND_BITS as usize);
        native = native.wrapping_add((bits & ((1 << native_bits) - 1)) as u32);
        let il = (bits >> native_bits & ((1 << il_bits) - 1)) as u64;
        (native, if il == PROLOGUE { Some(0) } else { il.checked_sub(BIAS).map(|il| il as u32) })
    };
    Some((0..count as usize).map(entry).collect())
}

/// Each has three bits in a nibble, whose fourth says that more follow. Also returns the next whole byte.
fn numbers<const N: usize>(memory: &mut Pages<'_>, address: u64) -> Option<([u32; N], u64)> {
    let (mut all, mut nibbles) = ([0u32; N], 0u64);
    for number in &mut all {
        for _ in 0..11 {
            let nibble = memory.value::<u8>(address + nibbles / 2)? >> (4 * (nibbles % 2));
            (*number, nibbles) = (*number << 3 | u32::from(nibble & 7), nibbles + 1);
            if nibble & 8 == 0 {
                break;
            }
        }
    }
    Some((all, address + nibbles.div_ceil(2)))
}
