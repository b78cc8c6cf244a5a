//! A parsed program or library: its functions and its unwind tables.

use std::io;
use std::sync::Arc;

use object::Object as _;
use object::elf::{SHT_DYNSYM, SHT_SYMTAB};

use super::collector::Collector;
use super::elf::{MAX_SECTION_BYTES, section_data};
use super::table::{Builder, Strength};
use super::{ElfSummary, SymbolTable, dynamic, go, kernel, plt};
use crate::model::{
    CodeFile, CodeSegment, Description, FileOffset, FrameTable, Interpreter, Reason,
    RuntimeGlobals, SignalReturns, Symbol, SymbolFile,
};
use crate::sys::{MappedFile, Text, arch};

const LARGEST_LIBC_CODE: u64 = 4 << 20;

#[derive(Default)]
pub struct Object {
    pub description: Description,
    pub signal_returns: SignalReturns,
    pub interpreter: Option<Arc<Interpreter>>,
    pub globals: Option<Arc<RuntimeGlobals>>,
    symbols: SymbolTable,
    /// For functions that have no symbol, by where they begin.
    other_names: Vec<(FileOffset, &'static str)>,
    frames: Vec<FrameTable>,
    /// If its code is for this processor.
    native_file: Option<MappedFile>,
    /// It has the symbols that this one does not.
    rest: Option<Arc<Self>>,
}

impl Object {
    /// Parses `program`, taking more symbols from `debug`, which must be its debug file.
    pub fn parse(program: &MappedFile, debug: Option<&MappedFile>) -> Result<Self, Reason> {
        let summary = ElfSummary::parse(&program[..]).ok_or(Reason::NotElf)?;
        Self::parse_with_layout(program, &summary, debug)
    }

    /// Parses another form of the program that `ran` describes: its debug file, or a copy from before
    /// it was stripped or patched. Offsets differ between those, and addresses do not.
    pub fn parse_as(
        ran: &Description,
        other: &MappedFile,
        debug: Option<&MappedFile>,
    ) -> Result<Self, Reason> {
        let summary = ElfSummary::parse(&other[..]).ok_or(Reason::NotElf)?;
        let summary = ElfSummary { segments: ran.segments.clone(), has_code: false, ..summary };
        let object = Self::parse_with_layout(other, &summary, debug)?;
        if object.description.entry == ran.entry { Ok(object) } else { Err(Reason::Mismatch) }
    }

    fn parse_with_layout(
        program: &MappedFile,
        summary: &ElfSummary,
        debug: Option<&MappedFile>,
    ) -> Result<Self, Reason> {
        let mut repaired = Vec::new();
        let file = object::File::parse(&program[..])
            .or_else(|_| object::File::parse(without_sections(program, &mut repaired)));
        let file = file.map_err(|_| Reason::NotElf)?;
        let debug_file = debug;
        let debug = debug_file
            .and_then(|debug| object::File::parse(&debug[..]).ok())
            .filter(|debug| debug.entry() == file.entry());
        let is_native =
            file.is_64() && program.get(18..20) == Some(&arch::ELF_MACHINE.to_le_bytes());
        let frames = if is_native {
            super::frames::read(&file, program, summary, debug.as_ref())
        } else {
            Vec::new()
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
        let mut collector = Collector::new(&summary.segments, &frames);
        program.release_pages();
        collector.add_table(&file, Some(program), SHT_SYMTAB);
        if let Some(debug) = debug.as_ref().filter(|_| collector.is_empty()) {
            collector.add_table(debug, debug_file, SHT_SYMTAB);
        }
        let mut is_stripped = collector.is_empty();
        if is_stripped {
            let mini = mini_debug_info(&file).unwrap_or_default();
            if let Ok(mini) = object::File::parse(&*mini) {
                collector.add_table(&mini, None, SHT_SYMTAB);
            }
            // Go's own table lacks the program's C functions.
            is_stripped = collector.is_empty();
            go::functions(&file, |start, len, name| {
                collector.add(start, len, name, Strength::Local)
            });
            collector.add_table(&file, Some(program), SHT_DYNSYM);
            if file.dynamic_symbols().next().is_none() {
                dynamic::functions(&file, |start, len, name, strength| {
                    collector.add(start, len, name, strength)
                });
            }
        }
        if is_native {
            plt::stubs(&file, program, |start, len, name| {
                collector.add(start, len, name, Strength::Global)
            });
        }
        program.release_pages();
        let symbols = collector.finish(&signal_returns);
        let description = Description {
            build_id: summary.build_id,
            build_id_hex: summary.build_id_hex(),
            entry: CodeSegment::offset_of(&summary.segments, file.entry()),
            segments: summary.segments.clone(),
            is_stripped,
            ..Description::default()
        };
        let native_file = is_native.then(|| program.clone());
        Ok(Self { description, signal_returns, symbols, frames, native_file, ..Self::default() })
    }

    pub fn set_interpreter(&mut self, found: Interpreter, names: Vec<(FileOffset, &'static str)>) {
        self.description.interprets = Some(found.language.into());
        (self.interpreter, self.other_names) = (Some(Arc::new(found)), names);
    }

    /// The running kernel, in which offsets are addresses. Only these `modules` count.
    pub fn running_kernel(kallsyms: &[u8], modules: &[String]) -> Result<Self, Reason> {
        let description =
            Description { build_id: kernel::kernel_build_id(), ..Description::default() };
        Ok(Self { description, symbols: kernel::parse(kallsyms, modules)?, ..Self::default() })
    }

    /// `kernel`, with the functions of some eBPF programs.
    pub fn kernel_with(kernel: Arc<Self>, functions: &[Symbol]) -> Self {
        let mut symbols = Builder::default();
        for Symbol { start, end, name, .. } in functions {
            let name = name.as_ref().map(Text::as_bytes).unwrap_or_default();
            symbols.add(*start, end.0 - start.0, name, Strength::Global);
        }
        let description = kernel.description.clone();
        Self { description, symbols: symbols.finish(), rest: Some(kernel), ..Self::default() }
    }

    /// A kernel whose /proc/kallsyms was saved.
    pub fn saved_kernel(kallsyms: &[u8]) -> Result<Self, Reason> {
        Ok(Self { symbols: kernel::parse(kallsyms, &[])?, ..Self::default() })
    }
}

impl SymbolFile for Object {
    fn description(&self) -> &Description {
        &self.description
    }

    fn signal_returns(&self) -> &SignalReturns {
        &self.signal_returns
    }

    fn find(&self, offset: FileOffset) -> Option<Symbol> {
        self.symbols.find(offset).or_else(|| self.rest.as_ref()?.find(offset)).or_else(|| {
            let segments = &self.description.segments;
            let range = FrameTable::function_range(
                &self.frames,
                CodeSegment::address_of(segments, offset)?,
            )?;
            let entry = CodeSegment::offset_of(segments, range.start)?;
            let (start, end) = self.symbols.hole_around(offset);
            let end = end.min(FileOffset(entry.0.saturating_add(range.end - range.start)));
            let name = self.other_names.iter().find(|(at, _)| *at == entry);
            Some(Symbol {
                start: start.max(entry),
                end,
                entry,
                name: name.map(|&(_, name)| name.into()),
            })
        })
    }
}

impl CodeFile for Object {
    fn bytes(&self) -> &[u8] {
        self.native_file.as_deref().unwrap_or_default()
    }

    fn frame_tables(&self) -> &[FrameTable] {
        &self.frames
    }

    fn release_pages(&self) {
        self.native_file.iter().for_each(MappedFile::release_pages);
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

/// The small ELF file of symbols that Fedora and its relatives pack into stripped programs.
fn mini_debug_info(file: &object::File<'_>) -> Option<Vec<u8>> {
    let packed = section_data(file, ".gnu_debugdata")?;
    let mut unpacked = Vec::new();
    let mut decoder = io::Read::take(lzma_rust2::XzReader::new(&*packed, false), MAX_SECTION_BYTES);
    io::copy(&mut decoder, &mut unpacked).ok()?;
    Some(unpacked)
}
