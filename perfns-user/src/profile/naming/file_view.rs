//! Names the offsets in one mapped file.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::{ElfFiles, FileSearch, Naming, Need, fits};
use crate::model::{Address, CodeSegment, FileOffset, Mapping, Origin, Reason, Symbol, SymbolFile};
use crate::profile::functions::SignalReturn;
use crate::profile::{CodeKind, ForeignFile, Module, NamedFrame};
use crate::symbols::{Object, SourceLines, has_other_code};
use crate::sys::Text;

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
    /// What to add to an offset to look it up in `found`.
    shift: u64,
    /// Innermost first. Their addresses and offsets are left to be filled in.
    frames: Vec<NamedFrame>,
    /// With the recording, for an offset that it had no symbol for: another may.
    frames_at: FxHashMap<FileOffset, (Range<u32>, Option<u32>)>,
}

impl FileView {
    pub fn recorded(
        mut module: Module,
        recorded: Result<(Origin, Arc<dyn SymbolFile>), Reason>,
        mapping: Option<&Mapping>,
    ) -> Self {
        if let Ok((origin, symbols)) = &recorded {
            module.build_id = symbols.description().build_id;
            module.stored = if let Origin::Stored(stored) = origin { Some(*stored) } else { None };
        }
        let (found, lines, frames, frames_at) = Default::default();
        Self {
            module: Arc::new(module),
            recorded: recorded.map(|(_, symbols)| symbols),
            recording: 0,
            mapping: mapping.cloned(),
            found,
            lines,
            shift: 0,
            frames,
            frames_at,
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
        let range = match self.frames_at.get(&offset) {
            Some((range, only_in)) if only_in.is_none_or(|only_in| only_in == self.recording) => {
                range.clone()
            }
            _ => {
                let (first, (frames, has_symbol)) =
                    (self.frames.len() as u32, self.resolve(offset, naming));
                self.frames.extend(frames);
                let range = first..self.frames.len() as u32;
                self.frames_at
                    .insert(offset, (range.clone(), (!has_symbol).then_some(self.recording)));
                range
            }
        };
        &self.frames[range.start as usize..range.end as usize]
    }

    /// Also returns whether a symbol covers the offset.
    pub fn resolve(&self, offset: FileOffset, naming: &mut Naming) -> (Vec<NamedFrame>, bool) {
        let Naming { functions, search, options } = naming;
        let symbol = self.symbol(offset, (!options.is_quick).then_some(search));
        let has_symbol = symbol.is_some();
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
            is_inlined: false,
            is_return: false,
            signal_return: self.signal_return(offset),
        };

        let wants_source = (options.inline || options.source_lines)
            && !options.is_quick
            && self.module.kind == CodeKind::User;
        let mut sources = wants_source
            .then(|| {
                Some(
                    self.lines(search)?
                        .lock()
                        .ok()?
                        .at(CodeSegment::address_of(self.segments(), offset)?),
                )
            })
            .flatten()
            .unwrap_or_default();
        let line = if options.inline { sources.pop() } else { sources.drain(..).next() }
            .and_then(|source| source.line);
        let inlined = sources.into_iter().filter_map(|source| {
            let function = functions.intern(&module, Ok(source.function?), FileOffset(0));
            Some(NamedFrame { function, line: source.line, is_inlined: true, ..outer.clone() })
        });
        (inlined.chain([NamedFrame { line, ..outer.clone() }]).collect(), has_symbol)
    }

    fn signal_return(&self, offset: FileOffset) -> Option<SignalReturn> {
        let recorded = self.recorded.as_ref().ok().map(|object| object.signal_returns());
        let returns = recorded.or_else(|| Some(&self.object()?.signal_returns))?;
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
            let object = Object::parse(program.as_ref()?, debug_file.as_ref(), false).ok()?;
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

    fn lines(&self, search: &mut FileSearch) -> Option<&Arc<Mutex<SourceLines>>> {
        let find = || {
            let mut sources =
                self.module.stored.map(|stored| search.in_store(stored)).unwrap_or_default();
            self.look_up(&mut sources, search, Need::Lines);
            sources.lines().map(|lines| Arc::new(Mutex::new(lines)))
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
