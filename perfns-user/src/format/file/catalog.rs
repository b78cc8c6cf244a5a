//! The notes that hold for a whole recording, gathered before its samples are read.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::format::notes::{FrameDetails, Note};
use crate::model::{
    CgroupId, CgroupInfo, Description, FileId, FileOffset, FileStatus, JitCode, JitId, Losses,
    Origin, Reason, RunInfo, RuntimeFrame, RuntimeFrames, RuntimeFunction, SignalReturns,
    SourceFrame, Symbol, SymbolFile, ThreadNames, Usage,
};
use crate::sys::clock::Time;

#[derive(Default)]
pub struct Catalog {
    /// `None` for a file that perfns did not write.
    pub run: Option<RunInfo>,
    pub format_version: Option<u16>,
    pub has_ended: bool,
    pub losses: Losses,
    pub recorded: Option<Range<Time>>,
    pub jits: FxHashMap<JitId, JitCode>,
    pub cgroups: FxHashMap<CgroupId, Arc<CgroupInfo>>,
    pub thread_names: ThreadNames,
    pub usage: Vec<(CgroupId, Time, Usage)>,
    /// Where each record with lists of runtime frames is, by the number of its first list.
    pub(super) frame_list_records: BTreeMap<u32, u64>,
    runtime_functions: FxHashMap<u32, Arc<RuntimeFunction>>,
    /// A writer that has forgotten a function writes it again under a new number.
    distinct_functions: FxHashSet<Arc<RuntimeFunction>>,
    files: FxHashMap<FileId, Result<u32, Reason>>,
    objects: FxHashMap<u32, Arc<CatalogObject>>,
}

struct CatalogObject {
    origin: Origin,
    description: Description,
    symbols: BTreeMap<FileOffset, Symbol>,
    sources: FxHashMap<FileOffset, Vec<SourceFrame>>,
    signal_returns: SignalReturns,
}

impl SymbolFile for CatalogObject {
    fn description(&self) -> &Description {
        &self.description
    }

    fn signal_returns(&self) -> &SignalReturns {
        &self.signal_returns
    }

    fn find(&self, offset: FileOffset) -> Option<Symbol> {
        let (_, symbol) = self.symbols.range(..=offset).next_back()?;
        (offset < symbol.end).then(|| symbol.clone())
    }

    fn sources(&self, offset: FileOffset) -> Option<&[SourceFrame]> {
        self.sources.get(&offset).map(Vec::as_slice)
    }
}

impl Catalog {
    pub fn file(&self, file: FileId) -> FileStatus {
        let index = self.files.get(&file).copied().unwrap_or(Err(Reason::NotRecorded));
        match index.and_then(|index| self.objects.get(&index).ok_or(Reason::NotRecorded)) {
            Ok(object) => FileStatus::Ready(object.origin, object.clone()),
            Err(reason) => FileStatus::Failed(reason),
        }
    }

    /// `None` if the list refers to a function that the file lacks.
    pub(super) fn runtime_frames(
        &self,
        frames: Vec<(u32, u32, u32)>,
        FrameDetails { replacing, inlined, columns }: &FrameDetails,
    ) -> Option<RuntimeFrames> {
        let frame = |(index, (position, function, line))| {
            Some(RuntimeFrame {
                position,
                function: self.runtime_functions.get(&function)?.clone(),
                line,
                column: columns.get(index as usize).copied().unwrap_or(0),
                replaces_address: replacing.binary_search(&index).is_ok(),
                is_inlined: inlined.binary_search(&index).is_ok(),
            })
        };
        (0..).zip(frames).map(frame).collect()
    }

    /// `position` is that of the note's record.
    pub(super) fn add(&mut self, note: Note, position: u64) {
        match note {
            Note::Start(run) => self.run = Some(run),
            Note::Fact(..) => {}
            Note::File(file, outcome) => drop(self.files.insert(file, outcome)),
            Note::Object(index, origin, description) => {
                let (symbols, sources, signal_returns) = Default::default();
                self.objects.insert(
                    index,
                    Arc::new(CatalogObject {
                        origin,
                        description,
                        symbols,
                        sources,
                        signal_returns,
                    }),
                );
            }
            Note::Symbol(index, symbol) => {
                if let Some(object) = self.object_mut(index) {
                    object.symbols.insert(symbol.start, symbol);
                }
            }
            Note::Sources(index, offset, frames) => {
                if let Some(object) = self.object_mut(index) {
                    object.sources.insert(offset, frames);
                }
            }
            Note::SignalReturn(index, start) => {
                if let Some(object) = self.object_mut(index) {
                    object.signal_returns.add(start);
                }
            }
            Note::JitFound(jit) => self.jits.entry(jit).or_default().has_source = true,
            Note::Jit(jit, entry) => self.jits.entry(jit).or_default().entries.add(entry),
            Note::JitChange(jit, change) => self.jits.entry(jit).or_default().change(change),
            Note::RuntimeFunction(number, function) => {
                let function = self.distinct_functions.get(&function).cloned().unwrap_or(function);
                self.distinct_functions.insert(function.clone());
                self.runtime_functions.insert(number, function);
            }
            Note::RuntimeFrames(number, ..) => {
                if self.frame_list_records.values().next_back() != Some(&position) {
                    self.frame_list_records.insert(number, position);
                }
            }
            Note::ThreadName(thread, time, name) => self.thread_names.add(thread, time, name),
            Note::Cgroup(id, info) => drop(self.cgroups.insert(id, Arc::new(info))),
            Note::Usage(id, time, usage) => self.usage.push((id, time, usage)),
            Note::Losses(losses) => self.losses = losses,
            Note::Recorded(time) => self.recorded = Some(time),
            Note::End => self.has_ended = true,
        }
    }

    /// Nothing else has an object while notes are being added.
    fn object_mut(&mut self, index: u32) -> Option<&mut CatalogObject> {
        Arc::get_mut(self.objects.get_mut(&index)?)
    }
}
