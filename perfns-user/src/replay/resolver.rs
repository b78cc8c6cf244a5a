//! Turns the addresses in one recording's samples into frames.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::SymbolOptions;
use super::file_view::FileView;
use super::finder::{Finder, Sources};
use super::foreign::Foreign;
use super::functions::{CodeKind, Frame, FunctionId, Functions, Module, Runtime};

use crate::event::Sample;
use crate::ids::{Address, FileId, FileOffset, JitId, Time};
use crate::model::{Backing, Claim, Mapping, Process};
use crate::recording::{Catalog, KERNEL_NAME, Reader};
use crate::symbols::{JitCode, Object, Reason};
use crate::text::Text;
use crate::unwind::{Lookup, Unwinder};

const MAX_REMEMBERED_MAPPINGS: usize = 1 << 16;

/// What is shared by all the recordings that are read together.
pub struct Naming {
    pub functions: Functions,
    pub finder: Finder,
    pub options: SymbolOptions,
}

/// What a sample's addresses meant at its time.
#[derive(Clone, Copy)]
pub struct Context<'p> {
    pub time: Time,
    /// The thread's process and its innermost pid, or why there is none.
    pub owner: Result<(&'p Process, u32), Reason>,
    pub kernel: FileId,
    pub by_frame_pointer: bool,
}

pub struct Resolver<'a> {
    catalog: &'a Catalog,
    foreign: Option<Foreign>,
    kernels: FxHashMap<FileId, FileView<'a>>,
    /// Of a file of stock perf's.
    kernel_modules: FxHashMap<Text, FileView<'a>>,
    views: Vec<FileView<'a>>,
    view_of_file: FxHashMap<(Text, Option<FileId>, Claim), usize>,
    /// By the mapping's address in our memory, which is unique while it is kept here.
    view_of_mapping: FxHashMap<usize, (Arc<Mapping>, Option<usize>)>,
    generated: FxHashMap<(JitId, JitId, u32), FunctionId>,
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
            kernels: FxHashMap::default(),
            kernel_modules: FxHashMap::default(),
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

    /// Returns whether a frame is known to be missing from the stack.
    pub fn resolve(
        &mut self,
        naming: &mut Naming,
        sample: &Sample,
        context: Context<'_>,
        frames: &mut Vec<Frame>,
    ) -> bool {
        let Context { time, owner, kernel, by_frame_pointer } = context;
        let mut lacks_a_frame = false;
        frames.clear();
        for (index, &address) in sample.frames.iter().enumerate() {
            let (lookup, first) = (sample.lookup_address(index), frames.len());
            let mut is_signal_return = false;
            let offset = if index < sample.kernel_frames {
                let was_interrupted = (frames.last())
                    .is_some_and(|inner| naming.functions[inner.function].is_interrupt_entry);
                let lookup = if was_interrupted { address } else { lookup };
                frames.extend_from_slice(
                    self.kernel_view(kernel, lookup).frames(FileOffset(lookup.0), naming),
                );
                None
            } else {
                let mapping = self.add_user_frames(naming, time, lookup, owner, frames);
                is_signal_return = frames[first..]
                    .last()
                    .is_some_and(|frame| frame.is_in_signal_return(lookup != address));
                // A handler returns to the first byte of that code, not to the byte after a call.
                if is_signal_return && lookup != address {
                    frames.truncate(first);
                    self.add_user_frames(naming, time, address, owner, frames);
                }
                mapping.map(|mapping| mapping.offset_of(address))
            };
            let offset = offset.unwrap_or(FileOffset(address.0));
            frames[first..]
                .iter_mut()
                .for_each(|frame| (frame.address, frame.offset) = (address, offset));
            // The next frame pointer is the interrupted function's, and leads to its caller.
            if is_signal_return && by_frame_pointer && index + 1 < sample.frames.len() {
                frames.push(self.unmapped(naming, Reason::Interrupted));
                lacks_a_frame = true;
            }
        }
        lacks_a_frame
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

    fn kernel_view(&mut self, kernel: FileId, address: Address) -> &mut FileView<'a> {
        let named = |name: Text| Module::named(name, CodeKind::Kernel);
        let Some(Foreign { kernel: foreign, .. }) = &self.foreign else {
            let open =
                || FileView::recorded(named(KERNEL_NAME.into()), self.catalog.object_of(kernel));
            return self.kernels.entry(kernel).or_insert_with(open);
        };
        match foreign.module_at(address) {
            Some(name) => self
                .kernel_modules
                .entry(name.clone())
                .or_insert_with(|| FileView::found(named(name.clone()), Err(Reason::Unverifiable))),
            None => self
                .kernels
                .entry(kernel)
                .or_insert_with(|| FileView::found(named(KERNEL_NAME.into()), foreign.symbols())),
        }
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
        let find =
            |jit| Ok((jit, JitCode::find(|jit| self.catalog.jits.get(&jit), jit, address, time)?));
        match process.jit.ok_or(no_map).and_then(find) {
            Ok((jit, (owner, entry))) => {
                let intern =
                    || naming.functions.intern(&module(), Ok(entry.name.clone()), FileOffset(0));
                let function =
                    *self.generated.entry((jit, owner, entry.serial)).or_insert_with(intern);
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
        return FileView::recorded(module, file.and_then(|file| catalog.object_of(file)))
            .mapped_as(mapping);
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
        signal_return: None,
    }
}
