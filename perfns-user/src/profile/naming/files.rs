//! Finds the view of each mapped file. A view outlasts its recording, so that a file which is in
//! every segment of a folder is searched for, hashed and parsed once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::file_view::FileView;
use crate::format::records::KERNEL_NAME;
use crate::model::{
    Address, Backing, Claim, FileId, FileStatus, Mapping, Origin, Reason, SymbolFile,
};
use crate::profile::{CodeKind, ForeignCode, Metadata, Module};
use crate::sys::Text;

const MAX_REMEMBERED_MAPPINGS: usize = 1 << 16;

/// Files of one path are one if they have the same content, or else the same claim to be a file.
type Key = (Text, Result<Origin, (Option<Reason>, Claim)>);

#[derive(Default)]
pub struct FileViews {
    views: Vec<FileView>,
    by_key: FxHashMap<Key, usize>,
    by_module: FxHashMap<Arc<Module>, usize>,
    /// By the mapping's address in our memory, which is unique while it is kept here.
    by_mapping: FxHashMap<usize, (Arc<Mapping>, Option<usize>)>,
    /// By its modules, or by its name in a recording of stock perf's.
    kernels: FxHashMap<Result<FileId, Text>, FileView>,
    /// Counts the recordings.
    recording: u32,
}

impl FileViews {
    pub fn begin(&mut self) {
        self.by_mapping.clear();
        self.kernels.clear();
        self.recording += 1;
    }

    pub fn of_kernel(
        &mut self,
        kernel: FileId,
        address: Address,
        metadata: &mut dyn Metadata,
    ) -> &mut FileView {
        let module = |name: Text| Module::named(name, CodeKind::Kernel);
        match metadata.foreign_file(ForeignCode::Kernel(address)) {
            Some(file) => self
                .kernels
                .entry(Err(file.path.clone()))
                .or_insert_with(|| FileView::foreign(module(file.path.clone()), &file)),
            None => self.kernels.entry(Ok(kernel)).or_insert_with(|| {
                FileView::recorded(module(KERNEL_NAME.into()), ready(metadata.file(kernel)), None)
            }),
        }
    }

    /// `None` for anonymous memory.
    pub fn of_mapping(
        &mut self,
        mapping: &Arc<Mapping>,
        metadata: &mut dyn Metadata,
    ) -> Option<&mut FileView> {
        let address = Arc::as_ptr(mapping).addr();
        if let Some(&(_, view)) = self.by_mapping.get(&address) {
            return Some(&mut self.views[view?]);
        }
        let view = (mapping.backing() != Backing::Anonymous).then(|| self.open(mapping, metadata));
        if self.by_mapping.len() >= MAX_REMEMBERED_MAPPINGS {
            self.by_mapping.clear();
        }
        // A live run may get a file at a later attempt.
        let may_come = view.is_some_and(|view| self.views[view].has_failed()) && metadata.is_live();
        if !may_come {
            self.by_mapping.insert(address, (mapping.clone(), view));
        }
        Some(&mut self.views[view?])
    }

    pub fn all(&self) -> &[FileView] {
        &self.views
    }

    pub fn of_module(&self, module: &Arc<Module>) -> Option<&FileView> {
        Some(&self.views[*self.by_module.get(module)?])
    }

    fn open(&mut self, mapping: &Mapping, metadata: &mut dyn Metadata) -> usize {
        let foreign = metadata.foreign_file(ForeignCode::Mapped(mapping));
        let recorded = match (mapping.file, mapping.backing()) {
            (Some(file), _) => ready(metadata.file(file)),
            (None, Backing::File) => Err(Reason::NotRecorded),
            (None, _) => Err(Reason::KernelProvided),
        };
        let identity = match &recorded {
            Ok((origin, _)) => Ok(*origin),
            Err(reason) => Err((foreign.is_none().then_some(*reason), mapping.claim)),
        };
        let index = *self.by_key.entry((mapping.path.clone(), identity)).or_insert_with(|| {
            let module = Module {
                build_id: mapping.build_id(),
                ..Module::named(mapping.path.clone(), CodeKind::User)
            };
            let view = match &foreign {
                Some(file) => FileView::foreign(module, file),
                None => FileView::recorded(module, recorded.clone(), Some(mapping)),
            };
            self.by_module.insert(view.module.clone(), self.views.len());
            self.views.push(view);
            self.views.len() - 1
        });
        if let Ok((_, symbols)) = recorded {
            self.views[index].go_on_with(symbols, self.recording);
        }
        index
    }
}

fn ready(status: FileStatus) -> Result<(Origin, Arc<dyn SymbolFile>), Reason> {
    match status {
        FileStatus::Ready(origin, symbols) => Ok((origin, symbols)),
        FileStatus::Failed(reason) => Err(reason),
        FileStatus::Pending => Err(Reason::TimedOut),
    }
}
