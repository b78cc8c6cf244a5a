//! Parses stored files and the kernel's symbols, each once, off the event loop.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use rustc_hash::FxHashMap;

use crate::capture::kernel::kernel_symbols;
use crate::capture::kernel::modules::KernelModules;
use crate::format::store::Store;
use crate::model::{ContentHash, FileId, Reason, RuntimeGlobals, Stored};
use crate::runtimes::{Recognised, RuntimeId};
use crate::symbols::Object;
use crate::sys::clock::{self, SECOND, Time};
use crate::sys::{MappedFile, Waker, allocator};

/// How long, and how many, new copies are kept safe from eviction until they are parsed.
const HOLD_FOR: Time = 3 * SECOND;
const MAX_HELD: usize = 1024;

pub type Parsed = Result<Arc<Object>, Reason>;

struct Parse {
    result: Arc<OnceLock<Parsed>>,
    is_used: bool,
}

impl Parse {
    fn use_result(&mut self) -> Option<Parsed> {
        self.is_used = true;
        self.result.get().cloned()
    }
}

pub struct SymbolLoader {
    pub store: Arc<Store>,

    waker: Waker,
    started: FxHashMap<Stored, Parse>,
    /// The kernel's symbols, once for each set of modules.
    kernels: FxHashMap<FileId, Parse>,
    held: VecDeque<(Time, ContentHash, Arc<MappedFile>)>,
}

impl SymbolLoader {
    pub fn new(store: Store, waker: &Waker) -> Self {
        let (started, kernels, held) = Default::default();
        Self { store: Arc::new(store), kernels, waker: waker.clone(), started, held }
    }

    /// `None` while it is being parsed, which the first call starts.
    pub fn get(&mut self, stored: Stored) -> Option<Parsed> {
        if let Some(parse) = self.started.get_mut(&stored) {
            return parse.use_result();
        }
        self.started.insert(stored, self.spawn(self.parser_of(stored)));
        None
    }

    /// The same for the kernel, with those of `modules` that are still loaded.
    pub fn kernel(&mut self, file: FileId, modules: &KernelModules) -> Option<Parsed> {
        if let Some(parse) = self.kernels.get_mut(&file) {
            return parse.use_result();
        }
        let (modules, store) = (modules.clone(), self.store.clone());
        self.kernels.insert(file, self.spawn(move || kernel_symbols::load(&modules, &store)));
        None
    }

    /// Keeps a new copy readable for a while, even if the store evicts it.
    pub fn hold(&mut self, stored: Stored) {
        for hash in [Some(stored.content), stored.debug_file].into_iter().flatten() {
            self.held
                .extend(self.store.read(hash).map(|copy| (clock::now(), hash, Arc::new(copy))));
        }
    }

    pub fn release_old_copies(&mut self) {
        while self.held.len() > MAX_HELD
            || self.held.front().is_some_and(|(since, ..)| since + HOLD_FOR < clock::now())
        {
            self.held.pop_front();
        }
    }

    pub fn forget(&mut self, stored: Stored) {
        self.started.remove(&stored);
    }

    /// Forgets what has not been used since the last call.
    pub fn tidy(&mut self) {
        self.started.retain(|_, parse| std::mem::take(&mut parse.is_used));
        self.kernels.retain(|_, parse| std::mem::take(&mut parse.is_used));
    }

    fn parser_of(&self, stored: Stored) -> impl FnOnce() -> Result<Object, Reason> + use<> {
        let copy = |hash| {
            let held = self.held.iter().find(|(_, held, _)| *held == hash);
            held.map(|(.., copy)| copy.clone()).or_else(|| self.store.read(hash).map(Arc::new))
        };
        let (program, debug_file) = (copy(stored.content), stored.debug_file.and_then(copy));
        move || {
            let program = program.ok_or(Reason::StoreFailed)?;
            let parsed = Object::parse(&program, debug_file.as_deref()).map(with_runtimes);
            // Parsing has paged them in, and they may be held for a while yet.
            debug_file.iter().chain([&program]).for_each(|copy| copy.release_pages());
            parsed
        }
    }

    fn spawn(&self, parse: impl FnOnce() -> Result<Object, Reason> + Send + 'static) -> Parse {
        let result = Arc::new(OnceLock::new());
        let (slot, waker) = (result.clone(), self.waker.clone());
        tokio::task::spawn_blocking(move || {
            let parsed = catch_unwind(AssertUnwindSafe(parse)).unwrap_or(Err(Reason::NotElf));
            let _ = slot.set(parsed.map(Arc::new));
            waker.wake();
            allocator::release_free_memory();
        });
        Parse { result, is_used: true }
    }
}

fn with_runtimes(mut object: Object) -> Object {
    let found = RuntimeId::all().find_map(|runtime| runtime.recognise(&object));
    if let Some(Recognised { interpreter, names, foreign_code }) = found {
        object.description.foreign_code = foreign_code;
        object.set_interpreter(interpreter, names);
    }
    object.globals = RuntimeId::all().find_map(|runtime| {
        let description = runtime.globals(&object, object.interpreter.as_deref())?;
        let code = object.description.segments.first()?;
        let shift = code.offset.0.wrapping_sub(code.address);
        Some(Arc::new(RuntimeGlobals { language: runtime.language(), description, shift }))
    });
    object
}

impl Drop for SymbolLoader {
    /// A short run can end while the kernel's symbols are being stored.
    fn drop(&mut self) {
        self.store.remove_own_drafts();
    }
}
