//! The tables and heaps of an assembly or a portable PDB, as ECMA-335 defines them in II.22 and II.24.
//!
//! Only the rows that are asked for are read. Rows count from 1.

use crate::runtimes::interface::Pages;

pub mod table {
    pub const MODULE: u8 = 0x00;
    pub const TYPE_REF: u8 = 0x01;
    pub const TYPE_DEF: u8 = 0x02;
    pub const METHOD_DEF: u8 = 0x06;
    pub const NESTED_CLASS: u8 = 0x29;
    pub const GENERIC_PARAM: u8 = 0x2a;
    pub const DOCUMENT: u8 = 0x30;
    pub const METHOD_DEBUG_INFORMATION: u8 = 0x31;
}

const MAX_STRING: usize = 1024;
const MAX_BLOB: u32 = 1 << 20;
const MAX_STREAMS: u16 = 16;

#[derive(Clone, Copy)]
enum Column {
    Short,
    Long,
    Name,
    Guid,
    Blob,
    /// A row of one of these tables, after so many bits that say of which.
    Row(u32, &'static [u8]),
}

use Column::{Blob, Guid, Long, Name, Row, Short};

const TYPE: Column = Row(0, &[0x02]);
const FIELD: Column = Row(0, &[0x04]);
const METHOD: Column = Row(0, &[0x06]);
const ANY_TYPE: Column = Row(2, &[0x02, 0x01, 0x1b]);
const ANY_METHOD: Column = Row(1, &[0x06, 0x0a]);
const IMPLEMENTATION: Column = Row(2, &[0x26, 0x23, 0x27]);
const ATTRIBUTE_OWNER: Column = Row(
    5,
    &[
        0x06, 0x04, 0x01, 0x02, 0x08, 0x09, 0x0a, 0x00, 0x0e, 0x17, 0x14, 0x11, 0x1a, 0x1b, 0x20,
        0x23, 0x26, 0x27, 0x28, 0x2a, 0x2c, 0x2b,
    ],
);

/// Tables lie one after another, so the columns of all that come before the last wanted one are needed.
#[rustfmt::skip]
fn columns(table: u8) -> &'static [Column] {
    match table {
        0x00 => &[Short, Name, Guid, Guid, Guid],
        0x01 => &[Row(2, &[0x00, 0x1a, 0x23, 0x01]), Name, Name],
        0x02 => &[Long, Name, Name, ANY_TYPE, FIELD, METHOD],
        0x03 => &[FIELD],
        0x04 | 0x17 => &[Short, Name, Blob],
        0x05 => &[METHOD],
        0x06 => &[Long, Short, Short, Name, Blob, Row(0, &[0x08])],
        0x07 => &[Row(0, &[0x08])],
        0x08 => &[Short, Short, Name],
        0x09 => &[TYPE, ANY_TYPE],
        0x0a => &[Row(3, &[0x02, 0x01, 0x1a, 0x06, 0x1b]), Name, Blob],
        0x0b => &[Short, Row(2, &[0x04, 0x08, 0x17]), Blob],
        0x0c => &[ATTRIBUTE_OWNER, Row(3, &[0x06, 0x0a]), Blob],
        0x0d => &[Row(1, &[0x04, 0x08]), Blob],
        0x0e => &[Short, Row(2, &[0x02, 0x06, 0x20]), Blob],
        0x0f => &[Short, Long, TYPE],
        0x10 | 0x1d => &[Long, FIELD],
        0x11 | 0x1b => &[Blob],
        0x12 => &[TYPE, Row(0, &[0x14])],
        0x13 => &[Row(0, &[0x14])],
        0x14 => &[Short, Name, ANY_TYPE],
        0x15 => &[TYPE, Row(0, &[0x17])],
        0x16 => &[Row(0, &[0x17])],
        0x18 => &[Short, METHOD, Row(1, &[0x14, 0x17])],
        0x19 => &[TYPE, ANY_METHOD, ANY_METHOD],
        0x1a => &[Name],
        0x1c => &[Short, Row(1, &[0x04, 0x06]), Name, Row(0, &[0x1a])],
        0x1e => &[Long, Long],
        0x1f | 0x21 => &[Long],
        0x20 => &[Long, Long, Long, Long, Blob, Name, Name],
        0x22 => &[Long, Long, Long],
        0x23 => &[Long, Long, Long, Blob, Name, Name, Blob],
        0x24 => &[Long, Row(0, &[0x23])],
        0x25 => &[Long, Long, Long, Row(0, &[0x23])],
        0x26 => &[Long, Name, Blob],
        0x27 => &[Long, Long, Name, Name, IMPLEMENTATION],
        0x28 => &[Long, Long, Name, IMPLEMENTATION],
        0x29 => &[TYPE, TYPE],
        0x2a => &[Short, Short, Row(1, &[0x02, 0x06]), Name],
        0x30 => &[Blob, Guid, Blob, Guid],
        0x31 => &[Row(0, &[0x30]), Blob],
        _ => &[],
    }
}

/// Where everything is.
pub struct Metadata {
    rows: [u32; 64],
    tables: [u64; 64],
    /// Has a bit for each of the three heaps whose offsets take four bytes.
    wide_heaps: u8,
    strings: u64,
    guids: u64,
    blobs: u64,
    /// The stream that has a PDB's id, or 0.
    pub pdb: u64,
}

impl Metadata {
    pub fn read(memory: &mut Pages<'_>, root: u64) -> Option<Self> {
        (memory.value::<[u8; 4]>(root)? == *b"BSJB").then_some(())?;
        let mut found = Self {
            rows: [0; 64],
            tables: [0; 64],
            wide_heaps: 0,
            strings: 0,
            guids: 0,
            blobs: 0,
            pdb: 0,
        };
        let (mut next, mut stream) = (root + 20 + u64::from(memory.value::<u32>(root + 12)?), 0);
        for _ in 0..memory.value::<u16>(next - 2)?.min(MAX_STREAMS) {
            let (start, name) =
                (root + u64::from(memory.value::<u32>(next)?), memory.text(next + 8, 32)?);
            next += 8 + (name.len() as u64 + 1).next_multiple_of(4);
            match name.as_str() {
                "#~" | "#-" => stream = start,
                "#Strings" => found.strings = start,
                "#GUID" => found.guids = start,
                "#Blob" => found.blobs = start,
                "#Pdb" => found.pdb = start,
                _ => {}
            }
        }
        let present = memory.word(stream, 8u8)?;
        (found.wide_heaps, next) = (memory.value(stream + 6)?, stream + 24);
        for table in (0..64).filter(|table| present >> table & 1 != 0) {
            (found.rows[table], next) = (memory.value(next)?, next + 4);
        }
        for table in 0..64 {
            found.tables[usize::from(table)] = next;
            next += u64::from(found.rows(table)) * found.width(columns(table));
        }
        // With a table of pointers to methods, a type's methods are not side by side.
        (found.rows(0x05) == 0).then_some(found)
    }

    pub fn rows(&self, table: u8) -> u32 {
        self.rows[usize::from(table)]
    }

    pub fn cell(&self, memory: &mut Pages<'_>, table: u8, row: u32, column: usize) -> Option<u32> {
        let (all, index) =
            (columns(table), row.checked_sub(1).filter(|&it| it < self.rows(table))?);
        let address = self.tables[usize::from(table)]
            + u64::from(index) * self.width(all)
            + self.width(&all[..column]);
        match self.width(&all[column..=column]) {
            2 => memory.value::<u16>(address).map(u32::from),
            _ => memory.value(address),
        }
    }

    /// The last row that has at most `value` in a column by which the table is sorted.
    pub fn last_row_up_to(
        &self,
        memory: &mut Pages<'_>,
        table: u8,
        column: usize,
        value: u32,
    ) -> Option<u32> {
        let (mut low, mut high) = (0, self.rows(table));
        while low < high {
            let middle = high - (high - low) / 2;
            (low, high) = if self.cell(memory, table, middle, column)? <= value {
                (middle, high)
            } else {
                (low, middle - 1)
            };
        }
        (low > 0).then_some(low)
    }

    pub fn name(
        &self,
        memory: &mut Pages<'_>,
        table: u8,
        row: u32,
        column: usize,
    ) -> Option<String> {
        let offset = self.cell(memory, table, row, column)?;
        memory.text(self.strings + u64::from(offset), MAX_STRING)
    }

    pub fn blob(&self, memory: &mut Pages<'_>, offset: u32) -> Option<Vec<u8>> {
        let address = self.blobs + u64::from(offset);
        let head = Vec::from_iter((address..).take(4).map_while(|it| memory.value::<u8>(it)));
        let mut rest = &head[..];
        let len = unsigned(&mut rest).filter(|&len| len <= MAX_BLOB)?;
        memory.bytes(address + (head.len() - rest.len()) as u64, len as usize)
    }

    /// The compiler gives each build another.
    pub fn version_id(&self, memory: &mut Pages<'_>) -> Option<u128> {
        let index = self.cell(memory, table::MODULE, 1, 2)?.checked_sub(1)?;
        memory.value(self.guids + 16 * u64::from(index))
    }

    fn width(&self, columns: &[Column]) -> u64 {
        let is_wide = |column: &Column| match *column {
            Short => false,
            Long => true,
            Name => self.wide_heaps & 1 != 0,
            Guid => self.wide_heaps & 2 != 0,
            Blob => self.wide_heaps & 4 != 0,
            Row(bits, tables) => tables.iter().any(|&table| self.rows(table) >> (16 - bits) != 0),
        };
        columns.iter().map(|column| if is_wide(column) { 4 } else { 2 }).sum()
    }
}

/// Takes a compressed number off a blob. Its first bits say whether it has one, two or four bytes.
pub fn unsigned(bytes: &mut &[u8]) -> Option<u32> {
    compressed(bytes).map(|(number, _)| number)
}

/// The same for one whose lowest bit is its sign.
pub fn signed(bytes: &mut &[u8]) -> Option<i32> {
    let (number, bits) = compressed(bytes)?;
    Some((number >> 1) as i32 - (((number & 1) as i32) << (bits - 1)))
}

/// With how many bits it had room for.
fn compressed(bytes: &mut &[u8]) -> Option<(u32, u32)> {
    let (len, bits) = *[(1, 7), (2, 14), (4, 29)].get(bytes.first()?.leading_ones() as usize)?;
    let number =
        bytes.split_off(..len)?.iter().fold(0, |number, &byte| number << 8 | u32::from(byte));
    Some((number & ((1 << bits) - 1), bits))
}
