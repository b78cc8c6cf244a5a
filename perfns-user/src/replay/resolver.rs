//! Turns the addresses in one recording's samples into frames.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::SymbolOptions;
use super::file_view::FileView;
use super::finder::{Finder, Sources};
use super::foreign::Foreign;
use super::functions::{CodeKind, Frame, FunctionId, Functions, Module, Runtime};
use crate::capture::Files;
use crate::event::Sample;
use crate::ids::{Address, FileId, FileOffset, JitId, Time};
use crate::model::{Backing, Claim, Mapping, Process};
use crate::recording::{Catalog, KERNEL_NAME, Reader};
use crate::symbols::{Object, Reason};
use crate::text::Text;
use crate::unwind::{Lookup, Unwinder};

const MAX_REMEMBERED_MAPPINGS: usize = 1 << 16;

/// What is shared by all the recordings that are read together.
pub struct Naming {
    pub functions: Functions,
    pub finder: Finder,
    pub options: SymbolOptions,
}

pub struct Resolver<'a> {
    catalog: &'a Catalog,
    foreign: Option<Foreign>,
    kernel: Option<FileView<'a>>,
    views: Vec<FileView<'a>>,
    view_of_file: FxHashMap<(Text, Option<FileId>, Claim), usize>,
    /// By the mapping's address in our memory, which is unique while it is kept here.
    view_of_mapping: FxHashMap<usize, (Arc<Mapping>, Option<usize>)>,
    generated: FxHashMap<(JitId, u32), FunctionId>,
    unmapped: FxHashMap<Reason, FunctionId>,
    unwinder: Unwinder,
}

impl<'a> Resolver<'a> {
    pub fn new(reader: &'a Reader) -> Result<Self> {
        let foreign = reader.catalog.start.is_none().then(|| Foreign::new(reader)).transpose()?;
        let (views, view_of_file, view_of_mapping, generated, unmapped, unwinder) =
            Default::default();
        Ok(Self {
            catalog: &reader.catalog,
            foreign,
            kernel: None,
            views,
            view_of_file,
            view_of_mapping,
            generated,
            unmapped,
            unwinder,
        })
    }

    /// Unwinds a sample of stock perf's that has a copy of its stack.
    pub fn unwind(&mut self, naming: &mut Naming, sample: &mut Sample, process: &Process) {
        if sample.user_stack.is_some() {
            let mut unwinder = std::mem::take(&mut self.unwinder);
            unwinder.unwind(sample, &process.space, &mut |mapping| {
                let view = self.view(naming, mapping);
                view.and_then(|view| self.views[view].object().cloned())
                    .map_or(Lookup::Unavailable, Lookup::Ready)
            });
            self.unwinder = unwinder;
        }
    }

    /// `owner` is the thread's process and its innermost pid, or why there is none.
    pub fn resolve(
        &mut self,
        naming: &mut Naming,
        time: Time,
        sample: &Sample,
        owner: Result<(&Process, u32), Reason>,
        frames: &mut Vec<Frame>,
    ) {
        frames.clear();
        for (index, &address) in sample.frames.iter().enumerate() {
            let (lookup, first) = (sample.lookup_address(index), frames.len());
            let offset = if index < sample.kernel_frames {
                let was_interrupted = (frames.last())
                    .is_some_and(|inner| naming.functions[inner.function].is_interrupt_entry);
                let lookup = if was_interrupted { address } else { lookup };
                frames.extend_from_slice(self.kernel().frames(FileOffset(lookup.0), naming));
                None
            } else {
                let mapping = self.add_user_frames(naming, time, lookup, owner, frames);
                mapping.map(|mapping| mapping.offset_of(address))
            };
            let offset = offset.unwrap_or(FileOffset(address.0));
            frames[first..]
                .iter_mut()
                .for_each(|frame| (frame.address, frame.offset) = (address, offset));
        }
    }

    /// Returns the mapping, if the frames are of its file and not of generated code.
    fn add_user_frames<'p>(
        &mut self,
        naming: &mut Naming,
        time: Time,
        address: Address,
        owner: Result<(&'p Process, u32), Reason>,
        frames: &mut Vec<Frame>,
    ) -> Option<&'p Mapping> {
        let is_known =
            |mapping: &&Arc<Mapping>| mapping.path.as_bytes() != Mapping::UNKNOWN_PATH.as_bytes();
        let mapping =
            owner.ok().and_then(|(process, _)| process.space.find(address).filter(is_known));
        let (Ok((process, ns_pid)), Some(mapping)) = (owner, mapping) else {
            frames.push(self.unmapped(naming, owner.err().unwrap_or(Reason::NoMapping)));
            return None;
        };
        let first = frames.len();
        if let Some(view) = self.view(naming, mapping) {
            frames.extend_from_slice(self.views[view].frames(mapping.offset_of(address), naming));
        }
        let in_file = frames[first..].last().map(|frame| &naming.functions[frame.function].name);
        if in_file.is_some_and(|name| name.is_ok() || mapping.build_id().is_some()) {
            return Some(mapping);
        }
        let must_be_generated = in_file
            .is_none_or(|name| *name == Err(Reason::NotElf) && mapping.may_hold_generated_code());
        let generated = self.generated(naming, process, ns_pid, address, time);
        if !must_be_generated && naming.functions[generated.function].name.is_err() {
            return Some(mapping);
        }
        frames.splice(first.., [generated]);
        None
    }

    fn unmapped(&mut self, naming: &mut Naming, reason: Reason) -> Frame {
        bare(*self.unmapped.entry(reason).or_insert_with(|| {
            let module = Arc::new(Module::named(Mapping::UNKNOWN_PATH, CodeKind::User));
            naming.functions.intern(&module, Err(reason), FileOffset(0))
        }))
    }

    fn kernel(&mut self) -> &mut FileView<'a> {
        self.kernel.get_or_insert_with(|| {
            let module = Module::named(KERNEL_NAME, CodeKind::Kernel);
            match &self.foreign {
                Some(foreign) => FileView::found(module, foreign.kernel()),
                None => FileView::recorded(module, self.catalog.object_of(Files::KERNEL)),
            }
        })
    }

    /// `None` for anonymous memory.
    fn view(&mut self, naming: &mut Naming, mapping: &Arc<Mapping>) -> Option<usize> {
        if let Some((_, view)) = self.view_of_mapping.get(&Arc::as_ptr(mapping).addr()) {
            return *view;
        }
        let key = (mapping.path.clone(), mapping.file, mapping.claim);
        let view = (mapping.backing() != Backing::Anonymous).then(|| {
            *self.view_of_file.entry(key).or_insert_with(|| {
                self.views.push(open_view(self.catalog, self.foreign.as_ref(), naming, mapping));
                self.views.len() - 1
            })
        });
        if self.view_of_mapping.len() >= MAX_REMEMBERED_MAPPINGS {
            self.view_of_mapping.clear();
        }
        self.view_of_mapping.insert(Arc::as_ptr(mapping).addr(), (mapping.clone(), view));
        view
    }

    fn generated(
        &mut self,
        naming: &mut Naming,
        process: &Process,
        ns_pid: u32,
        address: Address,
        time: Time,
    ) -> Frame {
        let module = || {
            let runtime = process
                .space
                .mappings()
                .iter()
                .filter(|mapping| mapping.backing() == Backing::File)
                .find_map(|mapping| Runtime::of_file(&mapping.path.file_name()));
            Arc::new(Module {
                runtime,
                ..Module::named(format!("/tmp/perf-{ns_pid}.map"), CodeKind::Jit)
            })
        };
        let no_map = if self.foreign.is_some() { Reason::Unverifiable } else { Reason::NoJitMap };
        let code =
            process.jit.and_then(|jit| Some((jit, self.catalog.jits.get(&jit)?))).ok_or(no_map);
        match code.and_then(|(jit, code)| Ok((jit, code.find(address, time)?))) {
            Ok((jit, entry)) => {
                let intern =
                    || naming.functions.intern(&module(), Ok(entry.name.clone()), FileOffset(0));
                let function = *self.generated.entry((jit, entry.serial)).or_insert_with(intern);
                Frame {
                    symbol_start: FileOffset(entry.start.0),
                    symbol_end: FileOffset(entry.end().0),
                    ..bare(function)
                }
            }
            Err(reason) => bare(naming.functions.intern(&module(), Err(reason), FileOffset(0))),
        }
    }
}

fn open_view<'a>(
    catalog: &'a Catalog,
    foreign: Option<&Foreign>,
    naming: &mut Naming,
    mapping: &Mapping,
) -> FileView<'a> {
    let module = Module {
        build_id: mapping.build_id(),
        ..Module::named(mapping.path.clone(), CodeKind::User)
    };
    let Some(foreign) = foreign else {
        let is_file = mapping.backing() == Backing::File;
        let file =
            mapping.file.ok_or(if is_file { Reason::NotRecorded } else { Reason::KernelProvided });
        return FileView::recorded(module, file.and_then(|file| catalog.object_of(file)));
    };
    let sources = foreign.sources(&mut naming.finder, mapping);
    let wants_lines = naming.options.inline || naming.options.source_lines;
    let lines = sources.as_ref().ok().filter(|_| wants_lines).and_then(|sources| sources.lines());
    let object = sources.and_then(|Sources { program, debug_file }| {
        Object::parse(program.as_deref().unwrap_or_default(), debug_file.as_deref(), true)
    });
    FileView::found(module, object.map(|object| (object, 0))).with_lines(lines)
}

fn bare(function: FunctionId) -> Frame {
    let none = FileOffset(0);
    Frame {
        function,
        address: Address(0),
        offset: none,
        symbol_start: none,
        symbol_end: none,
        line: None,
        is_inlined: false,
    }
}
