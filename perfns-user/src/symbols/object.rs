//! A parsed program or library: its functions and its unwind tables.

use std::borrow::Cow;
use std::io;

use object::{Object as _, ObjectSection, ObjectSymbol, SectionKind, SymbolKind};
use serde::{Deserialize, Serialize};

use super::table::{Builder, Strength};
use super::{
    ElfSummary, FrameInfo, Reason, Segment, SignalReturns, Symbol, SymbolTable, dynamic, go,
    kernel, plt,
};
use crate::arch;
use crate::ids::{BuildId, FileOffset};

/// Bounds what a compressed section may grow to.
const MAX_SECTION_BYTES: u64 = 256 << 20;
const LARGEST_LIBC_CODE: u64 = 4 << 20;

/// What a recording keeps of a file besides its symbols.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Description {
    pub build_id: Option<BuildId>,
    /// The whole id in hexadecimal, by which debug files are looked up.
    pub build_id_hex: String,
    pub segments: Vec<Segment>,
    /// Where the program starts.
    pub entry: Option<FileOffset>,
    /// Only exported functions have names.
    pub is_stripped: bool,
}

#[derive(Default)]
pub struct Object {
    pub description: Description,
    pub frames: FrameInfo,
    /// All of its code keeps frame pointers, as Go's does.
    pub has_frame_pointers: bool,
    pub signal_returns: SignalReturns,
    symbols: SymbolTable,
}

impl Object {
    /// Parses `program`, taking more symbols from `debug`, which must be its debug file.
    pub fn parse(
        program: &[u8],
        debug: Option<&[u8]>,
        for_unwinding: bool,
    ) -> Result<Self, Reason> {
        let summary = ElfSummary::parse(program).ok_or(Reason::NotElf)?;
        Self::parse_with_layout(program, &summary, debug, for_unwinding)
    }

    /// Parses another form of the program that `ran` describes: its debug file, or a copy from before
    /// it was stripped or patched. Offsets differ between those, and addresses do not.
    pub fn parse_as(ran: &Description, other: &[u8], debug: Option<&[u8]>) -> Result<Self, Reason> {
        let summary = ElfSummary::parse(other).ok_or(Reason::NotElf)?;
        let summary = ElfSummary { segments: ran.segments.clone(), has_code: false, ..summary };
        let object = Self::parse_with_layout(other, &summary, debug, false)?;
        if object.description.entry == ran.entry { Ok(object) } else { Err(Reason::Mismatch) }
    }

    fn parse_with_layout(
        program: &[u8],
        summary: &ElfSummary,
        debug: Option<&[u8]>,
        for_unwinding: bool,
    ) -> Result<Self, Reason> {
        let mut repaired = Vec::new();
        let file = object::File::parse(program)
            .or_else(|_| object::File::parse(without_sections(program, &mut repaired)));
        let file = file.map_err(|_| Reason::NotElf)?;
        let debug = debug
            .and_then(|debug| object::File::parse(debug).ok())
            .filter(|debug| debug.entry() == file.entry());
        let is_native =
            file.is_64() && program.get(18..20) == Some(&arch::ELF_MACHINE.to_le_bytes());
        let frames = if is_native {
            FrameInfo::read(&file, summary, debug.as_ref(), for_unwinding)
        } else {
            FrameInfo::default()
        };

        // It is in the C library, so a large program has its own only if it is static, or Go.
        let may_have_signal_return =
            summary.segments.iter().all(|segment| segment.size <= LARGEST_LIBC_CODE)
                || file.dynamic_symbols().next().is_none()
                || go::is_go(&file);
        let signal_returns = if is_native && summary.has_code && may_have_signal_return {
            SignalReturns::find_in(program, &summary.segments)
        } else {
            SignalReturns::default()
        };
        let mut collector = Collector {
            builder: Builder::default(),
            segments: &summary.segments,
            frames: &frames,
            without_size: Vec::new(),
        };
        collector.add_all(&file, file.symbols());
        if let Some(debug) = debug.as_ref().filter(|_| collector.builder.len() == 0) {
            collector.add_all(debug, debug.symbols());
        }
        let mut is_stripped = collector.builder.len() == 0;
        if is_stripped {
            let mini = mini_debug_info(&file).unwrap_or_default();
            if let Ok(mini) = object::File::parse(&*mini) {
                collector.add_all(&mini, mini.symbols());
            }
            go::functions(&file, |start, len, name| {
                collector.add(start, len, name, Strength::Local)
            });
            is_stripped = collector.builder.len() == 0;
            collector.add_all(&file, file.dynamic_symbols());
            if file.dynamic_symbols().next().is_none() {
                dynamic::functions(&file, |start, len, name, strength| {
                    collector.add(start, len, name, strength)
                });
            }
        }
        if is_native {
            plt::stubs(&file, |start, len, name| collector.add(start, len, name, Strength::Global));
        }
        let symbols = collector.finish(&signal_returns);
        let description = Description {
            build_id: summary.build_id,
            build_id_hex: summary.build_id_hex(),
            entry: Segment::offset_of(&summary.segments, file.entry()),
            segments: summary.segments.clone(),
            is_stripped,
        };
        Ok(Self {
            description,
            frames,
            has_frame_pointers: go::is_go(&file),
            signal_returns,
            symbols,
        })
    }

    /// The running kernel, in which offsets are addresses. `modules` says which of them count, once
    /// the symbols have been read.
    pub fn running_kernel(modules: impl FnOnce() -> Vec<String>) -> Result<Self, Reason> {
        let description =
            Description { build_id: kernel::kernel_build_id(), ..Description::default() };
        Ok(Self { description, symbols: kernel::symbols(modules)?, ..Self::default() })
    }

    /// A kernel whose /proc/kallsyms was saved.
    pub fn saved_kernel(kallsyms: &[u8]) -> Result<Self, Reason> {
        Ok(Self { symbols: kernel::parse(kallsyms, &[])?, ..Self::default() })
    }

    /// The function at `offset`. It has no name if only the unwind tables know it.
    pub fn find(&self, offset: FileOffset) -> Option<Symbol> {
        self.symbols.find(offset).or_else(|| {
            let segments = &self.description.segments;
            let range = self.frames.function_range(Segment::address_of(segments, offset)?)?;
            let entry = Segment::offset_of(segments, range.start)?;
            let (start, end) = self.symbols.hole_around(offset);
            let end = end.min(FileOffset(entry.0.saturating_add(range.end - range.start)));
            Some(Symbol { start: start.max(entry), end, entry, name: None })
        })
    }
}

struct Collector<'a> {
    builder: Builder,
    segments: &'a [Segment],
    frames: &'a FrameInfo,
    without_size: Vec<(u64, Vec<u8>)>,
}

impl Collector<'_> {
    fn add(&mut self, address: u64, len: u64, name: &[u8], strength: Strength) {
        if let Some(start) = Segment::offset_of(self.segments, address) {
            self.builder.add(start, len, name, strength);
        }
    }

    fn add_all<'data>(
        &mut self,
        file: &object::File<'data>,
        symbols: impl Iterator<Item = impl ObjectSymbol<'data>>,
    ) {
        for symbol in symbols {
            // Assembly often leaves a function's type out.
            let is_code = match symbol.kind() {
                SymbolKind::Text => true,
                SymbolKind::Unknown | SymbolKind::Label => symbol
                    .section_index()
                    .and_then(|index| file.section_by_index(index).ok())
                    .is_some_and(|section| {
                        section.kind() == SectionKind::Text
                            || section.name().is_ok_and(|name| name == ".text")
                    }),
                _ => false,
            };
            let Some(name) = symbol.name_bytes().ok().filter(|_| is_code && !symbol.is_undefined())
            else {
                continue;
            };
            let strength = match (symbol.is_weak(), symbol.is_global()) {
                (true, _) => Strength::Weak,
                (_, true) => Strength::Global,
                _ => Strength::Local,
            };
            if symbol.size() > 0 {
                self.add(symbol.address(), symbol.size(), name, strength);
            } else if !name.starts_with(b"$") && self.without_size.len() < 1 << 16 {
                self.without_size.push((symbol.address(), name[..name.len().min(1024)].to_vec()));
            }
        }
    }

    /// A symbol of no size counts only where the unwind tables say that a function begins with it,
    /// or where a signal handler returns to.
    fn finish(mut self, signal_returns: &SignalReturns) -> SymbolTable {
        for (address, name) in std::mem::take(&mut self.without_size) {
            if let Some(range) =
                self.frames.function_range(address).filter(|range| range.start == address)
            {
                self.add(address, range.end - address, &name, Strength::Unsized);
            } else if let Some(start) = Segment::offset_of(self.segments, address)
                && signal_returns.starts().any(|known| known == start)
            {
                self.builder.add(start, SignalReturns::LEN, &name, Strength::Unsized);
            }
        }
        self.builder.finish()
    }
}

/// A copy that claims no section headers. A program runs with damaged ones, as packers leave them.
fn without_sections<'a>(program: &[u8], copy: &'a mut Vec<u8>) -> &'a [u8] {
    const PLACE: std::ops::Range<usize> = 40..48;
    const COUNT_AND_NAMES: std::ops::Range<usize> = 60..64;
    if program.starts_with(b"\x7fELF\x02") && program.len() >= COUNT_AND_NAMES.end {
        copy.extend(program);
        copy[PLACE].fill(0);
        copy[COUNT_AND_NAMES].fill(0);
    }
    copy
}

/// A section's bytes, decompressed.
pub(super) fn section_data<'a>(file: &object::File<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    let data = file.section_by_name(name)?.compressed_data().ok()?;
    (data.uncompressed_size <= MAX_SECTION_BYTES).then(|| data.decompress().ok())?
}

/// The small ELF file of symbols that Fedora and its relatives pack into stripped programs.
fn mini_debug_info(file: &object::File<'_>) -> Option<Vec<u8>> {
    let packed = section_data(file, ".gnu_debugdata")?;
    let mut unpacked = Vec::new();
    let mut decoder = io::Read::take(lzma_rust2::XzReader::new(&*packed, false), MAX_SECTION_BYTES);
    io::copy(&mut decoder, &mut unpacked).ok()?;
    Some(unpacked)
}
