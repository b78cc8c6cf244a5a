//! Names the offsets in one mapped file.

use std::cell::OnceCell;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::finder::{Finder, Need, Sources, fits};
use super::functions::{CodeKind, Frame, Module, SignalReturn};
use super::resolver::Naming;
use crate::capture::Origin;
use crate::ids::{Address, FileOffset};
use crate::model::Mapping;
use crate::recording::CatalogObject;
use crate::symbols::{Object, Reason, Segment, SourceLines, Symbol, has_other_code};
use crate::text::Text;

pub struct FileView<'a> {
    module: Arc<Module>,
    /// The symbols in the recording.
    recorded: Result<&'a CatalogObject, Reason>,
    /// One of its mappings, which a file that is found later must fit.
    mapping: Option<Mapping>,
    /// The whole file's symbols, where they can be had at report time.
    found: OnceCell<Option<Arc<Object>>>,
    lines: OnceCell<Option<SourceLines>>,
    /// What to add to an offset to look it up in `found`.
    shift: u64,
    /// Innermost first. Their addresses and offsets are left to be filled in.
    frames: Vec<Frame>,
    frames_at: FxHashMap<FileOffset, Range<u32>>,
}

impl<'a> FileView<'a> {
    pub fn recorded(mut module: Module, recorded: Result<&'a CatalogObject, Reason>) -> Self {
        if let Ok(object) = recorded {
            module.build_id = object.description.build_id;
            module.stored =
                if let Origin::Stored(stored) = object.origin { Some(stored) } else { None };
        }
        let (found, lines, frames, frames_at) = Default::default();
        Self {
            module: Arc::new(module),
            recorded,
            mapping: None,
            found,
            lines,
            shift: 0,
            frames,
            frames_at,
        }
    }

    pub fn mapped_as(self, mapping: &Mapping) -> Self {
        Self { mapping: Some(mapping.clone()), ..self }
    }

    /// For a file of stock perf's, which holds no symbols.
    pub fn found(mut module: Module, object: Result<(Object, u64), Reason>) -> Self {
        module.build_id = object
            .as_ref()
            .ok()
            .and_then(|(object, _)| object.description.build_id)
            .or(module.build_id);
        let reason = match &object {
            Ok((object, _)) => unnamed_in(module.kind, object.description.is_stripped),
            Err(reason) => *reason,
        };
        let shift = object.as_ref().map_or(0, |(_, shift)| *shift);
        let found = OnceCell::from(object.ok().map(|(object, _)| Arc::new(object)));
        Self { found, shift, ..Self::recorded(module, Err(reason)) }
    }

    pub fn with_lines(self, lines: Option<SourceLines>) -> Self {
        Self { lines: lines.map(Some).map(OnceCell::from).unwrap_or_default(), ..self }
    }

    pub fn object(&self) -> Option<&Arc<Object>> {
        self.found.get()?.as_ref()
    }

    pub fn frames(&mut self, offset: FileOffset, naming: &mut Naming) -> &[Frame] {
        let range = self.frames_at.get(&offset).cloned().unwrap_or_else(|| {
            let first = self.frames.len() as u32;
            self.frames.extend(self.resolve(offset, naming));
            let range = first..self.frames.len() as u32;
            self.frames_at.insert(offset, range.clone());
            range
        });
        &self.frames[range.start as usize..range.end as usize]
    }

    fn resolve(&self, offset: FileOffset, naming: &mut Naming) -> Vec<Frame> {
        let Naming { functions, finder, options } = naming;
        let symbol = self.symbol(offset, finder);
        let reason = self.recorded.map_or_else(
            |reason| reason,
            |object| unnamed_in(self.module.kind, object.description.is_stripped),
        );
        // The kernel's unnamed code comes and goes, so its addresses are not told apart.
        let bare = if self.module.kind == CodeKind::Kernel { FileOffset(0) } else { offset };
        let (entry, end) =
            symbol.as_ref().map_or((bare, bare), |symbol| (symbol.entry, symbol.end));
        let (module, name) = self.split_kernel_module(symbol.and_then(|symbol| symbol.name));
        let function = functions.intern(&module, name.ok_or(reason), entry);
        let outer = Frame {
            function,
            address: Address(0),
            offset,
            symbol_start: entry,
            symbol_end: end,
            line: None,
            is_inlined: false,
            signal_return: self.signal_return(offset),
        };

        let wants_source =
            (options.inline || options.source_lines) && self.module.kind == CodeKind::User;
        let mut sources = wants_source
            .then(|| Some(self.lines(finder)?.at(Segment::address_of(self.segments(), offset)?)))
            .flatten()
            .unwrap_or_default();
        let line = if options.inline { sources.pop() } else { sources.drain(..).next() }
            .and_then(|source| source.line);
        let inlined = sources.into_iter().filter_map(|source| {
            let function = functions.intern(&module, Ok(source.function?), FileOffset(0));
            Some(Frame { function, line: source.line, is_inlined: true, ..outer.clone() })
        });
        inlined.chain([Frame { line, ..outer.clone() }]).collect()
    }

    fn signal_return(&self, offset: FileOffset) -> Option<SignalReturn> {
        let recorded = self.recorded.ok().map(|object| &object.signal_returns);
        let returns = recorded.or_else(|| Some(&self.object()?.signal_returns))?;
        let just_before = returns.just_after(offset).map(|_| SignalReturn::JustBefore);
        just_before.or_else(|| returns.contain(offset).then_some(SignalReturn::Within))
    }

    fn symbol(&self, offset: FileOffset, finder: &mut Finder) -> Option<Symbol> {
        let recorded = self.recorded.ok().and_then(|object| object.find(offset));
        if recorded.is_some_and(|symbol| symbol.name.is_some()) {
            return recorded.cloned();
        }
        let object = self.found.get_or_init(|| self.find_object(finder).map(Arc::new));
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
                recorded.is_none_or(|own| found.name.is_some() && !straddles(found, own))
            })
            .or(recorded.cloned())
    }

    /// A build id only leads to a file. Tools that rewrite a program keep it, and builds can share it.
    fn find_object(&self, finder: &mut Finder) -> Option<Object> {
        // The store has nothing to add: the recording's symbols came from there.
        let mut sources = Sources::default();
        self.look_up(&mut sources, finder, Need::Symbols);
        let Sources { program, debug_file } = sources;
        let Ok(CatalogObject { description, .. }) = self.recorded else {
            let object = Object::parse(program.as_ref()?, debug_file.as_deref(), false).ok()?;
            return fits(&object.description.segments, self.mapping.as_ref()?).then_some(object);
        };
        let ran = || finder.stored(self.module.stored?.content);
        if program
            .as_ref()
            .is_some_and(|found| ran().is_some_and(|ran| has_other_code(found, &ran)))
        {
            return None;
        }
        let found = program.as_deref().or(debug_file.as_deref())?;
        Object::parse_as(description, found, debug_file.as_deref()).ok()
    }

    fn lines(&self, finder: &mut Finder) -> Option<&SourceLines> {
        let find = || {
            let mut sources =
                self.module.stored.map(|stored| finder.in_store(stored)).unwrap_or_default();
            self.look_up(&mut sources, finder, Need::Lines);
            sources.lines()
        };
        self.lines.get_or_init(find).as_ref()
    }

    fn look_up(&self, sources: &mut Sources, finder: &mut Finder, need: Need) {
        if let Some(id) = self.module.build_id.filter(|_| self.module.kind == CodeKind::User) {
            let hex = self.recorded.map_or("", |object| &object.description.build_id_hex);
            finder.complete(
                sources,
                id,
                hex,
                need,
                self.recorded.is_err() && need == Need::Symbols,
            );
        }
    }

    fn segments(&self) -> &[Segment] {
        let description = self
            .recorded
            .ok()
            .map(|object| &object.description)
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
