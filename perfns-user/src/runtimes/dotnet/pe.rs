//! An assembly's file, as it lies in a process's memory.

use std::ops::Range;

use crate::runtimes::interface::Pages;

const PAGE: u64 = 4096;
/// No image has more than this before its code.
const MAX_BYTES_BEFORE_CODE: u64 = 64 << 20;
const MAX_SECTIONS: u16 = 32;
const SECTION_BYTES: usize = 40;
// The places of two data directories.
const DEBUG_DIRECTORY: u64 = 6;
const RUNTIME_DIRECTORY: u64 = 14;

struct Section {
    relative: u32,
    len: u32,
    offset: u32,
}

pub struct Pe {
    pub base: u64,
    /// Its sections are where they ask to be. Otherwise it is a plain copy of the file.
    is_mapped: bool,
    sections: Vec<Section>,
    /// The address of the array of data directories.
    directories: u64,
}

impl Pe {
    pub fn read(memory: &mut Pages<'_>, base: u64, is_mapped: bool) -> Option<Self> {
        (memory.value::<[u8; 2]>(base)? == *b"MZ").then_some(())?;
        let header = base + u64::from(memory.value::<u32>(base + 0x3c)?);
        (memory.value::<[u8; 4]>(header)? == *b"PE\0\0").then_some(())?;
        let (count, optional_len): (u16, u16) =
            (memory.value(header + 6)?, memory.value(header + 20)?);
        let optional = header + 24;
        let is_wide = memory.value::<u16>(optional)? == 0x20b;
        let headers = (optional + u64::from(optional_len)..)
            .step_by(SECTION_BYTES)
            .take(count.min(MAX_SECTIONS).into());
        let section = |header| {
            memory.value(header + 12).map(|[relative, len, offset]: [u32; 3]| Section {
                relative,
                len,
                offset,
            })
        };
        let sections = headers.map(section).collect::<Option<_>>()?;
        Some(Self {
            base,
            is_mapped,
            sections,
            directories: optional + if is_wide { 112 } else { 96 },
        })
    }

    /// The image that has its code in the mapping that begins here.
    pub fn around(memory: &mut Pages<'_>, code: u64) -> Option<Self> {
        (0..MAX_BYTES_BEFORE_CODE.min(code)).step_by(PAGE as usize).find_map(|before| {
            let image = Self::read(memory, code - before, true)?;
            let is_it = |section: &Section| u64::from(section.relative) / PAGE == before / PAGE;
            image.sections.iter().any(is_it).then_some(image)
        })
    }

    /// The address of what has this relative virtual address.
    pub fn address(&self, relative: u32) -> Option<u64> {
        if self.is_mapped {
            return Some(self.base + u64::from(relative));
        }
        self.sections.iter().find_map(|section| {
            let within = relative.checked_sub(section.relative)?;
            let offset = u64::from(section.offset) + u64::from(within);
            (within < section.len).then_some(self.base + offset)
        })
    }

    /// What the relative address and the length at `entry` stand for, unless that is empty.
    pub fn range(&self, memory: &mut Pages<'_>, entry: u64) -> Option<Range<u64>> {
        let [relative, len]: [u32; 2] = memory.value(entry)?;
        let start = self.address(relative).filter(|_| len != 0)?;
        Some(start..start + u64::from(len))
    }

    pub fn debug_entries(&self, memory: &mut Pages<'_>) -> Option<Range<u64>> {
        self.range(memory, self.directories + 8 * DEBUG_DIRECTORY)
    }

    pub fn metadata(&self, memory: &mut Pages<'_>) -> Option<u64> {
        self.in_runtime_header(memory, 8)
    }

    pub fn ready_to_run_header(&self, memory: &mut Pages<'_>) -> Option<u64> {
        self.in_runtime_header(memory, 64)
    }

    fn in_runtime_header(&self, memory: &mut Pages<'_>, field: u64) -> Option<u64> {
        let header = self.range(memory, self.directories + 8 * RUNTIME_DIRECTORY)?;
        Some(self.range(memory, header.start + field)?.start)
    }
}
