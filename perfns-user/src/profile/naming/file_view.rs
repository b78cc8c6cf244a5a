//! Names the offsets in one mapped file.

use std::cell::{Cell, OnceCell};
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::lacks::Lack;
use super::{ElfFiles, FileSearch, Naming, Need, fits};
use crate::model::{
    Address, CodeSegment, FileOffset, Mapping, Origin, Reason, SignalReturns, SourceFrame, Symbol,
    SymbolFile,
};
use crate::profile::functions::SignalReturn;
use crate::profile::{CodeKind, ForeignFile, Module, NamedFrame};
use crate::symbols::{Object, SourceLines, has_other_code};
use crate::sys::Text;

/// Most offsets are met once, so what is found for one serves its neighbours in the same function.
const BLOCK_BYTES: u64 = 64;

/// What has been looked up for one offset.
pub struct Resolution {
    /// Innermost first.
    pub frames: Vec<NamedFrame>,
    /// The offsets that have the same frames. `None` if no symbol covers it.
    extent: Option<Range<FileOffset>>,
}

pub struct FileView {
    pub module: Arc<Module>,
    /// The symbols in the stream.
    recorded: Result<Arc<dyn SymbolFile>, Reason>,
    /// Which recording those are from. Each has only the ones that its own samples need.
    recording: u32,
    /// One of its mappings, which a file that is found later must fit.
    mapping: Option<Mapping>,
    /// The whole file's symbols, where they can be had at report time.
    found: OnceCell<Option<Arc<Object>>>,
    lines: OnceCell<Option<Arc<Mutex<SourceLines>>>>,
    is_out_of_store: Cell<bool>,
    /// What to add to an offset to look it up in `found`.
    shift: u64,
    /// Innermost first. Their addresses and offsets are left to be filled in.
    frames: Vec<NamedFrame>,
    /// For an offset with no symbol, also the last recording that had none: the next one may.
    frames_at: FxHashMap<FileOffset, (Range<u32>, Option<u32>)>,
    /// By block: a part of it, counted in bytes, and the one frame of that part.
    blocks: FxHashMap<u64, (Range<u8>, u32)>,
}

impl FileView {
    pub fn recorded(
        mut module: Module,
        recorded: Result<(Origin, Arc<dyn SymbolFile>), Reason>,
        mapping: Option<&Mapping>,
    ) -> Self {
        if let Ok((origin, symbols)) = &recorded {
            module.build_id = symbols.description().build_id;
            module.interprets = symbols.description().interprets.clone();
            module.foreign_code = symbols.description().foreign_code.clone();
            module.stored = if let Origin::Stored(stored) = origin { Some(*stored) } else { None };
        }
        let (found, lines, frames, frames_at, blocks) = Default::default();
        Self {
            module: Arc::new(module),
            recorded: recorded.map(|(_, symbols)| symbols),
            recording: 0,
            mapping: mapping.cloned(),
            found,
            lines,
            is_out_of_store: Cell::new(false),
            shift: 0,
            frames,
            frames_at,
            blocks,
        }
    }

    /// For a file of stock perf's, which holds no symbols.
    pub fn foreign(mut module: Module, file: &ForeignFile) -> Self {
        let reason = match &file.object {
            Ok(object) => {
                module.build_id = object.description.build_id.or(module.build_id);
                unnamed_in(module.kind, object.description.is_stripped)
            }
            Err(reason) => *reason,
        };
        Self {
            found: file.object.clone().ok().into(),
            lines: file.lines.clone().map(Some).map(OnceCell::from).unwrap_or_default(),
            shift: file.shift,
            ..Self::recorded(module, Err(reason), None)
        }
    }

    /// Takes another recording's symbols of the same content.
    pub fn go_on_with(&mut self, symbols: Arc<dyn SymbolFile>, recording: u32) {
        (self.recorded, self.recording) = (Ok(symbols), recording);
    }

    pub fn has_failed(&self) -> bool {
        self.recorded.is_err()
    }

    fn object(&self) -> Option<&Arc<Object>> {
        self.found.get()?.as_ref()
    }

    pub fn frames(&mut self, offset: FileOffset, naming: &mut Naming) -> &[NamedFrame] {
        let (block, within) = (offset.0 / BLOCK_BYTES, (offset.0 % BLOCK_BYTES) as u8);
        if let Some(&(_, index)) =
            self.blocks.get(&block).filter(|(part, _)| part.contains(&within))
        {
            return std::slice::from_ref(&self.frames[index as usize]);
        }
        let has_symbol_now =
            || self.recorded.as_ref().is_ok_and(|symbols| symbols.find(offset).is_some());
        let known = self.frames_at.get_mut(&offset).and_then(|(range, lacking_in)| {
            let is_news = lacking_in
                .as_mut()
                .is_some_and(|last| std::mem::replace(last, self.recording) != self.recording);
            (!is_news || !has_symbol_now()).then(|| range.clone())
        });
        let range = known.unwrap_or_else(|| {
            let (first, Resolution { frames, extent }) =
                (self.frames.len() as u32, self.resolve(offset, naming));
            self.frames.extend(frames);
            let range = first..self.frames.len() as u32;
            let in_block =
                |at: FileOffset| at.0.saturating_sub(block * BLOCK_BYTES).min(BLOCK_BYTES) as u8;
            match (extent, self.blocks.entry(block)) {
                (Some(extent), Entry::Vacant(entry)) if extent.end.0 - extent.start.0 > 1 => {
                    entry.insert((in_block(extent.start)..in_block(extent.end), first));
                }
                (extent, _) => {
                    self.frames_at.insert(
                        offset,
                        (range.clone(), extent.is_none().then_some(self.recording)),
                    );
                }
            }
            range
        });
        &self.frames[range.start as usize..range.end as usize]
    }

    pub fn resolve(&self, offset: FileOffset, naming: &mut Naming) -> Resolution {
        let Naming { functions, search, options } = naming;
        let symbol = self.symbol(offset, (!options.is_quick).then_some(search));
        let extent = symbol.as_ref().map(|symbol| symbol.start..symbol.end);
        let reason = self.recorded.as_ref().map_or_else(
            |reason| *reason,
            |object| unnamed_in(self.module.kind, object.description().is_stripped),
        );
        // The kernel's unnamed code comes and goes, so its addresses are not told apart.
        let bare = if self.module.kind == CodeKind::Kernel { FileOffset(0) } else { offset };
        let (entry, end) =
            symbol.as_ref().map_or((bare, bare), |symbol| (symbol.entry, symbol.end));
        let (module, name) = self.split_kernel_module(symbol.and_then(|symbol| symbol.name));
        let function = functions.intern(&module, name.ok_or(reason), entry);
        let outer = NamedFrame {
            function,
            address: Address(0),
            offset,
            symbol_start: entry,
            symbol_end: end,
            line: None,
            column: 0,
            is_inlined: false,
            is_return: false,
            signal_return: self.signal_return(offset),
        };

        let wants_source = (options.inline || options.source_lines)
            && !options.is_quick
            && self.module.kind == CodeKind::User;
        let mut sources =
            wants_source.then(|| self.sources(offset, search)).flatten().unwrap_or_default();
        if options.lines_are_unasked && !sources.is_empty() {
            functions.set_first_line(function, || self.sources(entry, search)?.pop()?.line);
        }
        let line = if options.inline { sources.pop() } else { sources.drain(..).next() }
            .and_then(|source| source.line);
        let inlined = sources.into_iter().filter_map(|source| {
            let function = functions.intern(&module, Ok(source.function?), FileOffset(0));
            Some(NamedFrame { function, line: source.line, is_inlined: true, ..outer.clone() })
        });
        let frames = inlined.chain([NamedFrame { line, ..outer.clone() }]).collect();
        // Lines, a second source of symbols and signal trampolines each tell neighbours apart.
        let is_uniform = !wants_source
            && (self.recorded.is_err() || self.object().is_none())
            && !self.has_signal_return_near(offset);
        let alone = offset..FileOffset(offset.0.saturating_add(1));
        Resolution {
            frames,
            extent: extent
                .map(|extent| if is_uniform && extent.contains(&offset) { extent } else { alone }),
        }
    }

    fn signal_returns(&self) -> Option<&SignalReturns> {
        let recorded = self.recorded.as_ref().ok().map(|object| object.signal_returns());
        recorded.or_else(|| Some(&self.object()?.signal_returns))
    }

    fn has_signal_return_near(&self, offset: FileOffset) -> bool {
        self.signal_returns().is_some_and(|returns| {
            returns
                .starts()
                .any(|start| start.0.abs_diff(offset.0) <= BLOCK_BYTES + SignalReturns::LEN)
        })
    }

    fn signal_return(&self, offset: FileOffset) -> Option<SignalReturn> {
        let returns = self.signal_returns()?;
        let just_before = returns.just_after(offset).map(|_| SignalReturn::JustBefore);
        just_before.or_else(|| returns.contain(offset).then_some(SignalReturn::Within))
    }

    fn symbol(&self, offset: FileOffset, search: Option<&mut FileSearch>) -> Option<Symbol> {
        let recorded = self.recorded.as_ref().ok().and_then(|object| object.find(offset));
        let is_named = recorded.as_ref().is_some_and(|symbol| symbol.name.is_some());
        let Some(search) = search.filter(|_| !is_named) else { return recorded };
        let object = self.found.get_or_init(|| self.find_object(search).map(Arc::new));
        let back = |offset: FileOffset| FileOffset(offset.0.wrapping_sub(self.shift));
        let found = object
            .as_ref()
            .and_then(|object| object.find(FileOffset(offset.0.wrapping_add(self.shift))));
        let found = found.map(|found| Symbol {
            start: back(found.start),
            end: back(found.end),
            entry: back(found.entry),
            ..found
        });
        // The unwind tables of the file that ran say where its functions begin and end.
        let straddles = |found: &Symbol, own: &Symbol| {
            (found.entry < own.entry && found.end < own.end)
                || (own.entry < found.entry && own.end < found.end)
        };
        found
            .filter(|found| {
                recorded.as_ref().is_none_or(|own| found.name.is_some() && !straddles(found, own))
            })
            .or(recorded)
    }

    /// A build id only leads to a file. Tools that rewrite a program keep it, and builds can share it.
    fn find_object(&self, search: &mut FileSearch) -> Option<Object> {
        // The store has nothing to add: the recording's symbols came from there.
        let mut sources = ElfFiles::default();
        self.look_up(&mut sources, search, Need::Symbols);
        let ElfFiles { program, debug_file } = sources;
        let Ok(description) = self.recorded.as_ref().map(|object| object.description()) else {
            let object = Object::parse(program.as_ref()?, debug_file.as_ref()).ok()?;
            return fits(&object.description.segments, self.mapping.as_ref()?).then_some(object);
        };
        let ran = || search.stored(self.module.stored?.content);
        if program
            .as_ref()
            .is_some_and(|found| ran().is_some_and(|ran| has_other_code(found, &ran)))
        {
            return None;
        }
        let found = program.as_ref().or(debug_file.as_ref())?;
        Object::parse_as(description, found, debug_file.as_ref()).ok()
    }

    fn sources(&self, offset: FileOffset, search: &mut FileSearch) -> Option<Vec<SourceFrame>> {
        if let Some(carried) = self.recorded.as_ref().ok().and_then(|file| file.sources(offset)) {
            return Some(carried.into());
        }
        Some(self.lines(search)?.lock().ok()?.at(CodeSegment::address_of(self.segments(), offset)?))
    }

    /// Why it has no lines or no inlined functions, if they have been looked for.
    pub fn lack(&self) -> Option<Lack> {
        match self.lines.get()? {
            Some(lines) => (!lines.lock().ok()?.is_whole()).then_some(Lack::Companion),
            None if self.is_out_of_store.get() => Some(Lack::Copy),
            None => self.module.path.as_path().is_absolute().then_some(Lack::DebugInformation),
        }
    }

    fn lines(&self, search: &mut FileSearch) -> Option<&Arc<Mutex<SourceLines>>> {
        let find = || {
            let mut sources =
                self.module.stored.map(|stored| search.in_store(stored)).unwrap_or_default();
            self.look_up(&mut sources, search, Need::Lines);
            let Module { path, stored, .. } = &*self.module;
            self.is_out_of_store.set(stored.is_some() && sources.program.is_none());
            search.lines(&sources, path.as_path(), *stored).map(|lines| Arc::new(Mutex::new(lines)))
        };
        self.lines.get_or_init(find).as_ref()
    }

    fn look_up(&self, sources: &mut ElfFiles, search: &mut FileSearch, need: Need) {
        if let Some(id) = self.module.build_id.filter(|_| self.module.kind == CodeKind::User) {
            let hex =
                self.recorded.as_ref().map_or("", |object| &object.description().build_id_hex);
            search.complete(
                sources,
                id,
                hex,
                need,
                self.recorded.is_err() && need == Need::Symbols,
            );
        }
    }

    fn segments(&self) -> &[CodeSegment] {
        let description = self
            .recorded
            .as_ref()
            .ok()
            .map(|object| object.description())
            .or_else(|| Some(&self.object()?.description));
        description.map_or(&[], |description| &description.segments)
    }

    /// A kernel module's symbol is `NAME\t[MODULE]`.
    fn split_kernel_module(&self, name: Option<Text>) -> (Arc<Module>, Option<Text>) {
        let parts = name
            .as_ref()
            .filter(|_| self.module.kind == CodeKind::Kernel)
            .and_then(|name| bstr::ByteSlice::split_once_str(name.as_bytes(), "\t"));
        match parts {
            Some((name, module)) => {
                (Arc::new(Module::named(module, CodeKind::Kernel)), Some(name.into()))
            }
            None => (self.module.clone(), name),
        }
    }
}

fn unnamed_in(kind: CodeKind, is_stripped: bool) -> Reason {
    match kind {
        CodeKind::Kernel => Reason::KernelProvided,
        _ if is_stripped => Reason::Stripped,
        _ => Reason::OutsideSymbols,
    }
}
