//! Reads the function table that Go's runtime needs, and that stripping therefore leaves.

mod lines;

use std::ops::Range;

use bstr::ByteSlice;
use object::{Object, ObjectSection, ObjectSegment};
use rustc_hash::FxHashMap;

pub use self::lines::GoLines;
use super::elf::place_in_file;
use crate::model::{DescribedFunction, FrameTable, TableFormat};

const GO_1_2: u32 = 0xffff_fffb;
const GO_1_16: u32 = 0xffff_fffa;
const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;

/// Calls `add` with each function's address, size and name.
pub fn functions(file: &object::File<'_>, mut add: impl FnMut(u64, u64, &[u8])) {
    let Some((table, address)) = find_table(file) else { return };
    let text_start = || module_text_start(file, &table, address);
    let _ = table.functions(text_start, &mut |start, len, name, _| add(start, len, name));
}

/// Where each function has the sizes of its frame.
pub(super) fn frame_table(file: &object::File<'_>) -> Option<FrameTable> {
    let ((table, address), mut functions) = (find_table(file)?, Vec::new());
    let text_start = || module_text_start(file, &table, address);
    table.functions(text_start, &mut |start, len, _, frame_sizes| {
        if let (Ok(len), Some(at)) = (len.try_into(), frame_sizes) {
            functions.push(DescribedFunction { start, len, at });
        }
    })?;
    Some(FrameTable::new(
        TableFormat::Go,
        place_in_file(file, address, table.data.len())?,
        functions,
    ))
}

pub fn is_go(file: &object::File<'_>) -> bool {
    const BUILD_INFO: &[u8] = b"\xff Go buildinf:";
    let has_build_info =
        || places(file, &[".go.buildinfo"]).iter().any(|(_, data)| data.contains_str(BUILD_INFO));
    file.section_by_name(".gopclntab").is_some() || has_build_info()
}

/// The address and the bytes of these sections, or of every segment in a file that has none.
fn places<'a>(file: &object::File<'a>, names: &[&str]) -> Vec<(u64, &'a [u8])> {
    if file.sections().next().is_none() {
        return file
            .segments()
            .filter_map(|segment| Some((segment.address(), segment.data().ok()?)))
            .collect();
    }
    let sections = names.iter().filter_map(|name| file.section_by_name(name));
    sections.filter_map(|section| Some((section.address(), section.data().ok()?))).collect()
}

fn find_table<'a>(file: &object::File<'a>) -> Option<(Table<'a>, u64)> {
    // An external linker merges the table into a larger section.
    let names = [".gopclntab", ".data.rel.ro.gopclntab", ".data.rel.ro"];
    places(file, &names).into_iter().filter(|_| is_go(file)).find_map(|(address, data)| {
        (0..data.len())
            .step_by(4)
            .find_map(|at| Some((Table::new(&data[at..])?, address.wrapping_add(at as u64))))
    })
}

/// Where the table's offsets count from, when its own field is left for the loader to fill in or
/// is unused. That is not always the start of `.text`, and a guess would give wrong names.
fn module_text_start(file: &object::File<'_>, table: &Table<'_>, address: u64) -> Option<u64> {
    const TEXT_IN_MODULE_DATA: usize = 22;
    let own_field = address.wrapping_add(8 + 2 * table.word_size as u64);
    relocated_pointers(file).get(&own_field).copied().or_else(|| {
        module_words(file, table, address, TEXT_IN_MODULE_DATA..TEXT_IN_MODULE_DATA + 1)?.pop()
    })
}

/// lld leaves zeros where the loader puts a pointer, and the pointer in the relocation.
fn relocated_pointers(file: &object::File<'_>) -> FxHashMap<u64, u64> {
    let all = file.dynamic_relocations().into_iter().flatten();
    let pointers = all.map(|(slot, relocation)| (slot, relocation.addend() as u64));
    pointers.filter(|&(_, pointer)| pointer != 0).collect()
}

/// Some words of the runtime's module data, which begins with pointers to the table and its names.
fn module_words(
    file: &object::File<'_>,
    table: &Table<'_>,
    address: u64,
    wanted: Range<usize>,
) -> Option<Vec<u64>> {
    let (relocated, names) = (relocated_pointers(file), address.wrapping_add(table.header(3)?));
    places(file, &[".go.module", ".noptrdata"]).into_iter().find_map(|(place, data)| {
        let word = |index: usize| {
            let at = index * table.word_size;
            let pointer = relocated.get(&place.wrapping_add(at as u64)).copied();
            pointer.or_else(|| Table { data, ..*table }.number(at, table.word_size))
        };
        let start = (0..data.len() / table.word_size)
            .find(|&at| word(at) == Some(address) && word(at + 1) == Some(names))?;
        Some(wanted.clone().map_while(|index| word(start + index)).collect())
    })
}

#[derive(Clone, Copy)]
pub(super) struct Table<'a> {
    data: &'a [u8],
    version: u32,
    word_size: usize,
}

impl<'a> Table<'a> {
    pub(super) fn new(data: &'a [u8]) -> Option<Self> {
        let &[m0, m1, m2, m3, 0, 0, 1 | 2 | 4, word_size @ (4 | 8), ..] = data else { return None };
        let version = u32::from_le_bytes([m0, m1, m2, m3]);
        [GO_1_2, GO_1_16, GO_1_18, GO_1_20].contains(&version).then_some(Self {
            data,
            version,
            word_size: word_size.into(),
        })
    }

    fn number(&self, at: usize, size: usize) -> Option<u64> {
        let bytes = self.data.get(at..at.checked_add(size)?)?;
        Some(bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte)))
    }

    fn header(&self, index: usize) -> Option<u64> {
        self.number(8 + index * self.word_size, self.word_size)
    }

    pub(super) fn functions(
        &self,
        text_start: impl Fn() -> Option<u64>,
        add: &mut impl FnMut(u64, u64, &[u8], Option<u32>),
    ) -> Option<()> {
        let offset = |index| usize::try_from(self.header(index)?).ok();
        // Where the names, the list of functions and their details are, and how entries are coded.
        let (names, list, details, field, base) = match self.version {
            GO_1_2 => (0, 8 + self.word_size, 0, self.word_size, 0),
            GO_1_16 => (offset(2)?, offset(6)?, offset(6)?, self.word_size, 0),
            _ => (
                offset(3)?,
                offset(7)?,
                offset(7)?,
                4,
                self.header(2).filter(|&start| start != 0).or_else(text_start)?,
            ),
        };
        let pc_tables = match self.version {
            GO_1_2 => 0,
            GO_1_16 => self.header(5)?,
            _ => self.header(6)?,
        };
        for index in 0..offset(0)? {
            let item =
                |column: usize| self.number(list.checked_add((2 * index + column) * field)?, field);
            let (start, detail, end) =
                (item(0)?, details.checked_add(item(1)? as usize)?, item(2)?);
            let name = self
                .data
                .get(names.checked_add(self.number(detail.checked_add(field)?, 4)? as usize)?..)?;
            let name =
                name[..name.len().min(super::table::MAX_NAME)].split(|&byte| byte == 0).next()?;
            // These stand for the C code that Go's linker has placed among its own.
            if !name.starts_with(b"go:") {
                // After the name come the size of the arguments and the place of `deferreturn`.
                let frame_sizes =
                    self.number(detail.checked_add(field + 12)?, 4).filter(|&at| at != 0);
                let frame_sizes =
                    frame_sizes.and_then(|at| pc_tables.checked_add(at)?.try_into().ok());
                add(base.checked_add(start)?, end.checked_sub(start)?, name, frame_sizes);
            }
        }
        Some(())
    }
}
