//! A file's unwind tables: which function ranges they describe, and how far they can be trusted.

use std::ops::Range;
use std::sync::Arc;

use framehop::ExplicitModuleSectionInfo;
use gimli::{
    BaseAddresses, CfaRule, CieOrFde, DebugFrame, EhFrame, EhFrameHdr, EndianSlice, LittleEndian,
    UnwindContext, UnwindSection,
};
use object::{Object, ObjectSection};

use super::ElfSummary;
use super::elf::loaded_from;
use super::object::section_data;
use crate::arch;

type Reader<'a> = EndianSlice<'a, LittleEndian>;

/// What the tables say about unwinding from one address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    Described,
    /// The trampoline that a signal handler returns to.
    SignalFrame,
    /// The frame is found from a register that the unwinder does not have.
    Unsupported,
    Missing,
}

#[derive(Default)]
pub struct FrameInfo {
    /// `.eh_frame`, or `.debug_frame` if `address` is `None`. Empty unless kept for unwinding.
    data: Arc<[u8]>,
    address: Option<u64>,
    /// Sorted by start.
    functions: Vec<Function>,
}

struct Function {
    start: u64,
    len: u32,
    /// Where its description is in `data`.
    at: u32,
}

impl FrameInfo {
    pub(super) fn read(
        file: &object::File<'_>,
        summary: &ElfSummary,
        debug: Option<&object::File<'_>>,
        keep_data: bool,
    ) -> Self {
        let eh_frame = file
            .section_by_name(".eh_frame")
            .and_then(|section| Some((section.data().ok()?, section.address())));
        let eh_frame = eh_frame.or_else(|| eh_frame_without_sections(file, summary));
        let loaded = eh_frame
            .map(|(data, address)| Self::index(data, Some(address), keep_data))
            .unwrap_or_default();
        let debug_frame = [Some(file), debug]
            .into_iter()
            .flatten()
            .find_map(|file| section_data(file, ".debug_frame"));
        // Built without unwind tables, a program still has a few entries from its start-up code.
        let other = debug_frame.map(|data| Self::index(&data, None, keep_data));
        other.filter(|other| other.functions.len() > loaded.functions.len()).unwrap_or(loaded)
    }

    fn index(data: &[u8], address: Option<u64>, keep_data: bool) -> Self {
        let mut functions = match address {
            Some(address) => list(&EhFrame::new(data, LittleEndian), &bases(address)),
            None => list(&DebugFrame::new(data, LittleEndian), &BaseAddresses::default()),
        };
        functions.sort_unstable_by_key(|function| function.start);
        Self { data: if keep_data { data.into() } else { Arc::default() }, address, functions }
    }

    fn function_at(&self, address: u64) -> Option<&Function> {
        let after = self.functions.partition_point(|function| function.start <= address);
        self.functions[..after]
            .last()
            .filter(|function| address - function.start < function.len.into())
    }

    /// The addresses of the function around `address`.
    pub(super) fn function_range(&self, address: u64) -> Option<Range<u64>> {
        self.function_at(address)
            .map(|function| function.start..function.start.saturating_add(function.len.into()))
    }

    pub fn coverage(&self, address: u64) -> Coverage {
        let Some(function) = self.function_at(address) else { return Coverage::Missing };
        let at = function.at as usize;
        match self.address {
            Some(base) => cover(&EhFrame::new(&self.data, LittleEndian), &bases(base), at, address),
            None => cover(
                &DebugFrame::new(&self.data, LittleEndian),
                &BaseAddresses::default(),
                at,
                address,
            ),
        }
        .unwrap_or(Coverage::Unsupported)
    }

    /// The tables as the unwinder takes them.
    pub fn sections(&self) -> ExplicitModuleSectionInfo<Arc<[u8]>> {
        let data = Some(self.data.clone());
        match self.address {
            Some(start) => {
                let eh_frame_svma = Some(start..start.saturating_add(self.data.len() as u64));
                ExplicitModuleSectionInfo { eh_frame: data, eh_frame_svma, ..Default::default() }
            }
            None => ExplicitModuleSectionInfo { debug_frame: data, ..Default::default() },
        }
    }
}

fn bases(eh_frame: u64) -> BaseAddresses {
    BaseAddresses::default().set_eh_frame(eh_frame)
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

fn list<'a, S: UnwindSection<Reader<'a>>>(section: &S, bases: &BaseAddresses) -> Vec<Function> {
    let (mut entries, mut functions, mut last_cie) = (section.entries(bases), Vec::new(), None);
    while let Ok(Some(entry)) = entries.next() {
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
            functions.push(Function { start: fde.initial_address(), len, at });
        }
    }
    functions
}

fn cover<'a, S: UnwindSection<Reader<'a>>>(
    section: &S,
    bases: &BaseAddresses,
    at: usize,
    address: u64,
) -> Option<Coverage> {
    let fde = section.fde_from_offset(bases, at.into(), S::cie_from_offset).ok()?;
    if fde.is_signal_trampoline() {
        return Some(Coverage::SignalFrame);
    }
    let mut context = UnwindContext::new();
    let is_supported =
        match fde.unwind_info_for_address(section, bases, &mut context, address).ok()?.cfa() {
            CfaRule::RegisterAndOffset { register, .. } => arch::FRAME_BASES.contains(register),
            // The unwinder can compute the expressions of PLT stubs, but none that reads memory.
            CfaRule::Expression(expression) => {
                let mut operations = expression.get(section).ok()?.operations(fde.cie().encoding());
                std::iter::from_fn(|| operations.next().ok().flatten()).all(|operation| {
                    match operation {
                        gimli::Operation::Deref { .. } => false,
                        gimli::Operation::RegisterOffset { register, .. } => {
                            arch::FRAME_BASES.contains(&register)
                                || register == fde.cie().return_address_register()
                        }
                        _ => true,
                    }
                })
            }
        };
    is_supported.then_some(Coverage::Described)
}
