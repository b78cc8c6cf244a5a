//! Turns the addresses in one recording's samples into frames.

use std::sync::Arc;

use anyhow::Result;
use rustc_hash::FxHashMap;

use super::SymbolOptions;
use super::file_view::FileView;
use super::finder::Finder;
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
    view_of_mapping: FxHashMap<usize, (Arc<Mapping>, usize)>,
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
                let view =
                    (mapping.backing() != Backing::Anonymous).then(|| self.view(naming, mapping));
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
            let mapped = owner.and_then(|(process, ns_pid)| {
                let mapping = process
                    .space
                    .find(lookup)
                    .filter(|mapping| mapping.path.as_bytes() != Mapping::UNKNOWN_PATH.as_bytes());
                Ok((process, ns_pid, mapping.ok_or(Reason::NoMapping)?))
            });
            let mut offset = FileOffset(address.0);
            match mapped {
                _ if index < sample.kernel_frames => {
                    let Naming { functions, finder, options } = naming;
                    frames.extend_from_slice(self.kernel().frames(
                        FileOffset(lookup.0),
                        finder,
                        functions,
                        options,
                    ));
                }
                Ok((process, ns_pid, mapping)) => {
                    if mapping.backing() != Backing::Anonymous {
                        let view = self.view(naming, mapping);
                        let Naming { functions, finder, options } = naming;
                        frames.extend_from_slice(self.views[view].frames(
                            mapping.offset_of(lookup),
                            finder,
                            functions,
                            options,
                        ));
                    }
                    let in_file = frames[first..].last().map(|frame| {
                        naming.functions[frame.function]
                            .name
                            .as_ref()
                            .map(drop)
                            .map_err(|reason| *reason)
                    });
                    let must_be_generated = in_file.is_none_or(|named| {
                        named == Err(Reason::NotElf) && mapping.may_hold_generated_code()
                    });
                    let may_be_generated = in_file != Some(Ok(())) && mapping.build_id().is_none();
                    let generated = may_be_generated
                        .then(|| self.generated(naming, process, ns_pid, lookup, time));
                    match generated.filter(|frame| {
                        must_be_generated || naming.functions[frame.function].name.is_ok()
                    }) {
                        Some(frame) => drop(frames.splice(first.., [frame])),
                        None => offset = mapping.offset_of(address),
                    }
                }
                Err(reason) => {
                    let module = || Arc::new(Module::named(Mapping::UNKNOWN_PATH, CodeKind::User));
                    frames.push(bare(*self.unmapped.entry(reason).or_insert_with(|| {
                        naming.functions.intern(&module(), Err(reason), FileOffset(0))
                    })));
                }
            }
            frames[first..]
                .iter_mut()
                .for_each(|frame| (frame.address, frame.offset) = (address, offset));
        }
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

    fn view(&mut self, naming: &mut Naming, mapping: &Arc<Mapping>) -> usize {
        if let Some((_, view)) = self.view_of_mapping.get(&Arc::as_ptr(mapping).addr()) {
            return *view;
        }
        let view = *self
            .view_of_file
            .entry((mapping.path.clone(), mapping.file, mapping.claim))
            .or_insert_with(|| {
                let module = Module {
                    build_id: mapping.build_id(),
                    ..Module::named(mapping.path.clone(), CodeKind::User)
                };
                let no_file = if mapping.backing() == Backing::File {
                    Reason::NotRecorded
                } else {
                    Reason::KernelProvided
                };
                self.views.push(match &self.foreign {
                    Some(foreign) => {
                        let sources = foreign.sources(&mut naming.finder, mapping);
                        let wants_lines = naming.options.inline || naming.options.source_lines;
                        let lines = sources
                            .as_ref()
                            .ok()
                            .filter(|_| wants_lines)
                            .and_then(|sources| sources.lines());
                        let object = sources.and_then(|sources| {
                            Object::parse(
                                sources.program.as_deref().unwrap_or_default(),
                                sources.debug_file.as_deref(),
                                true,
                            )
                        });
                        FileView::found(module, object.map(|object| (object, 0))).with_lines(lines)
                    }
                    None => FileView::recorded(
                        module,
                        mapping.file.ok_or(no_file).and_then(|file| self.catalog.object_of(file)),
                    ),
                });
                self.views.len() - 1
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
