//! Looks up a few symbols and their data in a large file, without reading the rest of it.

use std::fs::File;
use std::ops::Range;

use bstr::ByteSlice;
use bytemuck::Pod;
use object::elf::{self, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{FileHeader, ProgramHeader, SectionHeader, SectionTable, Sym};
use object::{LittleEndian, ReadCache, ReadRef};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::model::FileOffset;
use crate::sys::arch;

type Elf = FileHeader64<LittleEndian>;
/// No table of a runtime's file is larger.
const MAX_TABLE_BYTES: u64 = 64 << 20;
/// Tables are searched this much at a time. Samples lack their frames meanwhile, and memory for a
/// whole table takes far longer to get than to search. It is a whole number of symbols.
const STRETCH: usize = 4096 * size_of::<Sym64<LittleEndian>>();
const MAX_NAME: usize = 256;
const MAX_NAMES: usize = 4096;

/// Fills a buffer from an offset in the file, and says whether that worked.
type Copier<'a> = Box<dyn Fn(u64, &mut [u8]) -> bool + 'a>;

/// A program or library for this processor.
pub struct Image<'a, R: ReadRef<'a>> {
    data: R,
    copy: Copier<'a>,
    segments: &'a [ProgramHeader64<LittleEndian>],
    sections: SectionTable<'a, Elf, R>,
}

/// One in a file that is open, of which only the parts that are asked for are read.
pub type OpenImage<'a> = Image<'a, &'a ReadCache<&'a File>>;

/// Some of those that a file defines.
#[derive(Default, Serialize, Deserialize)]
pub struct Symbols(FxHashMap<Vec<u8>, (u64, u64)>);

impl<'a> Image<'a, &'a [u8]> {
    pub fn in_memory(bytes: &'a [u8]) -> Option<Self> {
        Self::parse(bytes, move |offset, into| {
            bytes
                .read_bytes_at(offset, into.len() as u64)
                .map(|read| into.copy_from_slice(read))
                .is_ok()
        })
    }
}

impl<'a, R: ReadRef<'a>> Image<'a, R> {
    /// `copy` reads the same file, and keeps nothing.
    pub fn parse(data: R, copy: impl Fn(u64, &mut [u8]) -> bool + 'a) -> Option<Self> {
        let header = Elf::parse(data).ok().filter(|header| header.is_little_endian())?;
        let (segments, sections) =
            (header.program_headers(LittleEndian, data), header.sections(LittleEndian, data));
        let image =
            Self { data, copy: Box::new(copy), segments: segments.ok()?, sections: sections.ok()? };
        (header.e_machine(LittleEndian).0 == arch::ELF_MACHINE).then_some(image)
    }

    /// The exported symbols whose names begin in one of these ways.
    pub fn exports(&self, beginnings: &[&str]) -> Symbols {
        self.symbols(".dynsym", ".dynstr", beginnings)
    }

    pub fn all_symbols(&self, beginnings: &[&str]) -> Symbols {
        self.symbols(".symtab", ".strtab", beginnings)
    }

    /// With its address.
    pub fn section(&self, name: &str) -> Option<(u64, &'a [u8])> {
        let (_, section) = self.sections.section_by_name(LittleEndian, name.as_bytes())?;
        let is_small = section.sh_size(LittleEndian) <= MAX_TABLE_BYTES;
        let data = is_small.then(|| section.data(LittleEndian, self.data))?.ok()?;
        Some((section.sh_addr(LittleEndian), data))
    }

    /// The addresses of a section, which may take no room in the file.
    pub fn section_range(&self, name: &str) -> Option<Range<u64>> {
        let (_, section) = self.sections.section_by_name(LittleEndian, name.as_bytes())?;
        let start = section.sh_addr(LittleEndian);
        Some(start..start.checked_add(section.sh_size(LittleEndian))?)
    }

    pub fn has_text(&self, section: &str, text: &str) -> bool {
        let mut is_found = false;
        self.each_stretch(section, text.len(), |_, stretch| {
            is_found = stretch.contains_str(text);
            !is_found
        });
        is_found
    }

    /// The size and the alignment of its thread-local variables, if it has any.
    pub fn thread_locals(&self) -> Option<(u64, u64)> {
        let segment = self.segments.iter().find(|it| it.p_type(LittleEndian) == elf::PT_TLS)?;
        Some((segment.p_memsz(LittleEndian), segment.p_align(LittleEndian).max(1)))
    }

    pub fn bytes(&self, address: u64, len: u64) -> Option<&'a [u8]> {
        self.data.read_bytes_at(self.offset_of(address)?.0, len.min(MAX_TABLE_BYTES)).ok()
    }

    pub fn value<T: Pod>(&self, address: u64) -> Option<T> {
        bytemuck::try_pod_read_unaligned(self.bytes(address, size_of::<T>() as u64)?).ok()
    }

    pub fn offset_of(&self, address: u64) -> Option<FileOffset> {
        self.loaded().find_map(|(start, (offset, len))| {
            let within = address.checked_sub(start).filter(|&within| within < len)?;
            offset.checked_add(within).map(FileOffset)
        })
    }

    /// The address and the offset at which its code begins.
    pub fn code_start(&self) -> Option<(u64, FileOffset)> {
        let code = self.segments.iter().find(|segment| {
            segment.p_type(LittleEndian) == elf::PT_LOAD
                && segment.p_flags(LittleEndian).contains(elf::PF_X)
        })?;
        Some((code.p_vaddr(LittleEndian), FileOffset(code.p_offset(LittleEndian))))
    }

    fn loaded(&self) -> impl Iterator<Item = (u64, (u64, u64))> {
        let loaded =
            self.segments.iter().filter(|segment| segment.p_type(LittleEndian) == elf::PT_LOAD);
        loaded.map(|segment| (segment.p_vaddr(LittleEndian), segment.file_range(LittleEndian)))
    }

    fn symbols(&self, table: &str, names: &str, beginnings: &[&str]) -> Symbols {
        let mut wanted = FxHashMap::default();
        self.each_stretch(names, MAX_NAME, |offset, text| {
            for place in beginnings.iter().flat_map(|beginning| text.find_iter(beginning)) {
                let longest = &text[place..text.len().min(place + MAX_NAME)];
                if let Some(len) = longest.find_byte(0).filter(|_| wanted.len() < MAX_NAMES) {
                    wanted.insert(offset + place as u64, longest[..len].to_vec());
                }
            }
            true
        });
        let mut found = Symbols::default();
        if !wanted.is_empty() {
            self.each_stretch(table, 0, |_, bytes| {
                let all: &[Sym64<_>] = object::pod::slice_from_all_bytes(bytes).unwrap_or_default();
                for symbol in all.iter().filter(|symbol| !symbol.is_undefined(LittleEndian)) {
                    if let Some(name) = wanted.remove(&symbol.st_name(LittleEndian).into()) {
                        let place = (symbol.st_value(LittleEndian), symbol.st_size(LittleEndian));
                        found.0.entry(name).or_insert(place);
                    }
                }
                true
            });
        }
        found
    }

    /// Each has its offset in the section, and begins with the last `overlap` bytes of the one before.
    /// `take` returns whether it wants more.
    fn each_stretch(
        &self,
        section: &str,
        overlap: usize,
        mut take: impl FnMut(u64, &[u8]) -> bool,
    ) {
        let section = self.sections.section_by_name(LittleEndian, section.as_bytes());
        let range = section.and_then(|(_, section)| section.file_range(LittleEndian));
        let Some((start, len)) = range.filter(|&(_, len)| len <= MAX_TABLE_BYTES) else { return };
        // Symbols are read in place, so they must be aligned.
        let mut buffer = vec![0u64; STRETCH.min(len as usize).div_ceil(8)];
        for offset in (0..len).step_by(STRETCH - overlap) {
            let stretch =
                &mut bytemuck::cast_slice_mut(&mut buffer)[..STRETCH.min((len - offset) as usize)];
            if !(self.copy)(start.saturating_add(offset), stretch) || !take(offset, stretch) {
                return;
            }
        }
    }
}

impl Symbols {
    pub fn range(&self, name: &str) -> Option<Range<u64>> {
        let (start, len) = self.find(name)?;
        Some(start..start.checked_add(len)?)
    }

    /// The address and the size.
    pub fn find(&self, name: &str) -> Option<(u64, u64)> {
        self.0.get(name.as_bytes()).copied()
    }
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSymbol};

    use super::*;

    #[test]
    fn symbols_are_found_wherever_the_stretches_end() {
        let bytes = std::fs::read("/proc/self/exe").unwrap();
        let (image, whole) = (Image::in_memory(&bytes).unwrap(), object::File::parse(&*bytes));
        let (_, names) = image.sections.section_by_name(LittleEndian, b".strtab").unwrap();
        let (start, len) = names.file_range(LittleEndian).unwrap();
        assert!(len > 2 * STRETCH as u64);
        let (whole, mut checked) = (whole.unwrap(), 0);
        for symbol in whole.symbols().filter(|symbol| symbol.is_definition()) {
            let name = symbol.name().unwrap();
            let place = name.as_ptr().addr() - bytes.as_ptr().addr() - start as usize;
            let is_near_an_end = (place + 2 * MAX_NAME) % (STRETCH - MAX_NAME) < 4 * MAX_NAME;
            if is_near_an_end && name.starts_with("_") && name.len() < MAX_NAME && checked < 40 {
                let found = image.all_symbols(&[name]).find(name).unwrap();
                let is_it = |other: object::Symbol<'_, '_>| {
                    other.name() == Ok(name) && (other.address(), other.size()) == found
                };
                assert!(whole.symbols().any(is_it), "{name}");
                checked += 1;
            }
        }
        assert!(checked > 2);
    }
}
