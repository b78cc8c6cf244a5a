//! Finds a file's unwind tables, and indexes them.

use std::sync::Arc;

use gimli::{
    BaseAddresses, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian,
    UnwindSection,
};
use object::{Object, ObjectSection};

use super::ElfSummary;
use super::elf::loaded_from;
use super::object::section_data;
use crate::model::{DescribedFunction, FrameTable};
use crate::sys::MappedFile;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

pub(super) fn read(
    file: &object::File<'_>,
    source: &MappedFile,
    summary: &ElfSummary,
    debug: Option<&object::File<'_>>,
    keep_data: bool,
) -> FrameTable {
    let eh_frame = file
        .section_by_name(".eh_frame")
        .and_then(|section| Some((section.data().ok()?, section.address())));
    let eh_frame = eh_frame.or_else(|| eh_frame_without_sections(file, summary));
    let loaded = eh_frame
        .map(|(data, address)| index(source, data, Some(address), keep_data))
        .unwrap_or_default();
    let debug_frame = [Some(file), debug]
        .into_iter()
        .flatten()
        .find_map(|file| section_data(file, ".debug_frame"));
    // Built without unwind tables, a program still has a few entries from its start-up code.
    let other = debug_frame.map(|data| index(source, &data, None, keep_data));
    other.filter(|other| other.functions.len() > loaded.functions.len()).unwrap_or(loaded)
}

fn index(source: &MappedFile, data: &[u8], address: Option<u64>, keep_data: bool) -> FrameTable {
    let mut functions = match address {
        Some(address) => list(
            source,
            &EhFrame::new(data, LittleEndian),
            &BaseAddresses::default().set_eh_frame(address),
        ),
        None => list(source, &DebugFrame::new(data, LittleEndian), &BaseAddresses::default()),
    };
    functions.sort_unstable_by_key(|function| function.start);
    FrameTable { data: if keep_data { data.into() } else { Arc::default() }, address, functions }
}

/// Finds the table as the C++ runtime does, in a file whose section headers were removed.
fn eh_frame_without_sections<'a>(
    file: &object::File<'a>,
    summary: &ElfSummary,
) -> Option<(&'a [u8], u64)> {
    let from = |address| loaded_from(file, address);
    let header = summary.eh_frame_hdr?.address;
    let bases = BaseAddresses::default().set_eh_frame_hdr(header);
    let address = EhFrameHdr::new(from(header)?, LittleEndian)
        .parse(&bases, 8)
        .ok()?
        .eh_frame_ptr()
        .direct()
        .ok()?;
    Some((from(address)?, address))
}

fn list<'a, S: UnwindSection<Reader<'a>>>(
    source: &MappedFile,
    section: &S,
    bases: &BaseAddresses,
) -> Vec<DescribedFunction> {
    let (mut entries, mut functions, mut last_cie) = (section.entries(bases), Vec::new(), None);
    for entry in source.stream(std::iter::from_fn(|| entries.next().ok()?)) {
        let CieOrFde::Fde(partial) = entry else { continue };
        // Nearly all entries share one of a few common parts.
        let parsed = partial.parse(|section, bases, offset| match &last_cie {
            Some((known, cie)) if *known == offset => Ok(gimli::CommonInformationEntry::clone(cie)),
            _ => section
                .cie_from_offset(bases, offset)
                .inspect(|cie| last_cie = Some((offset, cie.clone()))),
        });
        if let Ok(fde) = parsed
            && let (Ok(len @ 1..), Ok(at)) = (u32::try_from(fde.len()), u32::try_from(fde.offset()))
        {
            functions.push(DescribedFunction { start: fde.initial_address(), len, at });
        }
    }
    functions
}
