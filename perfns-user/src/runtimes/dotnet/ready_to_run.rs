//! Leads from an address in an assembly's precompiled code to the row of its method.

use std::ops::Range;

use perfns_common::unwind::store::Cell;

use super::frames;
use super::pe::Pe;
use super::signature::{GENERIC_INSTANCE, OF_OTHER_ASSEMBLY, Signature};
use crate::runtimes::interface::Pages;
use crate::sys::arch;

// The kinds of section.
const FUNCTIONS: u32 = 102;
const METHOD_ENTRY_POINTS: u32 = 103;
const INSTANCE_ENTRY_POINTS: u32 = 109;
const MAX_SECTIONS: u32 = 64;
const MAX_METHODS: u32 = 1 << 20;
/// A function is its start, on x86-64 its end, and how to unwind it.
const FUNCTION_BYTES: u64 = if arch::IS_ARM { 8 } else { 12 };
// The flags that the signature of a generic method's instance begins with.
const HAS_TYPE_ARGUMENTS: u32 = 0x04;
const HAS_OTHER_TOKEN: u32 = 0x08 | 0x10;
const HAS_CONSTRAINT: u32 = 0x20;
const HAS_OWNER: u32 = 0x40;
const HAS_ASSEMBLY: u32 = 0x80;
const MAX_SIGNATURE: usize = 1024;
/// A table of entry points is copied whole, and its size comes from the process.
const MAX_TABLE_BYTES: u64 = 16 << 20;

pub struct ReadyToRun {
    base: u64,
    functions: Range<u64>,
    /// The index of each method's first function, with its row, or 0 if that is another assembly's. Its
    /// exception handlers are the functions after that.
    pub entries: Vec<(u32, u32)>,
}

pub enum Place {
    Method { code: Range<u64>, row: u32, rules: Vec<(u32, Cell)> },
    Stub,
}

impl ReadyToRun {
    pub fn read(pe: &Pe, memory: &mut Pages<'_>) -> Option<Self> {
        let header = pe.ready_to_run_header(memory)?;
        let count = memory.value::<u32>(header + 12)?.min(MAX_SECTIONS);
        let mut section = |kind: u32| {
            let mut entries = (header + 16..).step_by(12).take(count as usize);
            let entry = entries.find(|&entry| memory.value(entry) == Some(kind))?;
            pe.range(memory, entry + 4)
        };
        let (functions, methods, instances) =
            (section(FUNCTIONS)?, section(METHOD_ENTRY_POINTS)?, section(INSTANCE_ENTRY_POINTS));
        let copy = |table: Range<u64>| {
            let len = table.end.checked_sub(table.start).filter(|&len| len <= MAX_TABLE_BYTES)?;
            memory.bytes_at_once(table.start, len as usize)
        };
        let mut entries = method_entries(&copy(methods)?)?;
        if let Some(table) = instances {
            entries.extend(instance_entries(&copy(table)?)?);
        }
        entries.sort_unstable();
        Some(Self { base: pe.base, functions, entries })
    }

    pub fn find(&self, memory: &mut Pages<'_>, address: u64) -> Option<Place> {
        let mut field = |index: u32, offset: u64| {
            let entry = self.functions.start + u64::from(index) * FUNCTION_BYTES;
            let relative: u32 =
                memory.value(entry + offset).filter(|_| entry < self.functions.end)?;
            Some(self.base + u64::from(relative))
        };
        let (mut low, mut high) =
            (0, ((self.functions.end - self.functions.start) / FUNCTION_BYTES) as u32);
        while low < high {
            let middle = low.midpoint(high);
            (low, high) =
                if field(middle, 0)? <= address { (middle + 1, high) } else { (low, middle) };
        }
        let Some(index) = low.checked_sub(1) else { return Some(Place::Stub) };
        let code =
            field(index, 0)?..if arch::IS_ARM { field(index + 1, 0) } else { field(index, 4) }?;
        let &(_, row) =
            self.entries[..self.entries.partition_point(|&(first, _)| first <= index)].last()?;
        let function = self.functions.start + u64::from(index) * FUNCTION_BYTES;
        let rules =
            frames::of_function(memory, function, self.base, code.start).unwrap_or_default();
        Some(if code.contains(&address) { Place::Method { code, row, rules } } else { Place::Stub })
    }
}

/// They are in a sparse array, which has a small tree for each 16 rows.
fn method_entries(mut array: &[u8]) -> Option<Vec<(u32, u32)>> {
    let head = number(&mut array)?.0;
    let entry_of = |index: u32| {
        let mut node = array.get(offset_in(array, index / 16, head)?..)?;
        for bit in [8, 4, 2, 1] {
            let (start, value) = (node, number(&mut node)?.0);
            match (index & bit != 0, value & 3) {
                (true, 2 | 3) => node = start.get(value as usize >> 2..)?,
                (false, 1 | 3) => {}
                (_, 0) if value >> 2 == index % 16 => break,
                _ => return None,
            }
        }
        Some((function_index(node)?, index + 1))
    };
    Some((0..(head >> 2).min(MAX_METHODS)).filter_map(entry_of).collect())
}

/// Those of generic methods are in a hash table, each after its signature.
fn instance_entries(table: &[u8]) -> Option<Vec<(u32, u32)>> {
    let (head, buckets) = table.split_first().map(|(&head, rest)| (u32::from(head), rest))?;
    let end = offset_in(buckets, 1u32.checked_shl(head >> 2)?, head)?;
    let mut rest = buckets.get(offset_in(buckets, 0, head)?..end)?;
    let mut entries = Vec::new();
    // A byte of the hash comes before the distance to the entry.
    while rest.split_off_first().is_some() && entries.len() < MAX_METHODS as usize {
        let (start, (distance, bits)) = (end - rest.len(), number(&mut rest)?);
        let distance = (distance << (32 - bits)) as i32 >> (32 - bits);
        let entry = buckets.get(start.checked_add_signed(distance as isize)?..)?;
        let (row, len) = instance(&entry[..entry.len().min(MAX_SIGNATURE)])?;
        entries.push((function_index(&entry[len..])?, row));
    }
    Some(entries)
}

/// The row of the method with this signature, and the signature's length.
fn instance(bytes: &[u8]) -> Option<(u32, usize)> {
    let mut signature = Signature { rest: bytes, name_of: None };
    let flags = signature.number()?;
    let mut is_foreign = flags & (HAS_ASSEMBLY | HAS_OTHER_TOKEN) != 0;
    if flags & HAS_ASSEMBLY != 0 {
        signature.number()?;
    }
    if flags & HAS_OWNER != 0 {
        is_foreign |= matches!(
            signature.rest,
            [OF_OTHER_ASSEMBLY, ..] | [GENERIC_INSTANCE, OF_OTHER_ASSEMBLY, ..]
        );
        signature.next_type(0)?;
    }
    let row = signature.number()?;
    let arguments = if flags & HAS_TYPE_ARGUMENTS != 0 { signature.number()? } else { 0 };
    signature.types(arguments + u32::from(flags & HAS_CONSTRAINT != 0), 0)?;
    Some((if is_foreign { 0 } else { row }, bytes.len() - signature.rest.len()))
}

/// Its low bits say whether the method has references that must be filled in first.
fn function_index(mut entry: &[u8]) -> Option<u32> {
    let (value, _) = number(&mut entry)?;
    Some(value >> (1 + (value & 1)))
}

/// An item of an array of offsets, whose size is in the low bits of `head`.
fn offset_in(array: &[u8], index: u32, head: u32) -> Option<usize> {
    let size = 1 << (head & 3).min(2);
    Some(little_endian(array.get(index as usize * size..)?.get(..size)?) as usize)
}

/// Takes a number whose first bits say how many bytes follow. Returns it with its width in bits.
fn number(bytes: &mut &[u8]) -> Option<(u32, u32)> {
    let len = bytes.first()?.trailing_ones().min(4) + 1;
    let word = little_endian(bytes.split_off(..len as usize)?);
    Some(if len == 5 { ((word >> 8) as u32, 32) } else { ((word >> len) as u32, 7 * len) })
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))
}
