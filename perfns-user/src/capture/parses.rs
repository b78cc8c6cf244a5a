//! Parses stored files and the kernel's symbols, each once, off the event loop.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use memmap2::Mmap;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use super::{Store, Stored};
use crate::ids::{ContentHash, SECOND, Time};
use crate::symbols::{Object, Reason, release_pages};
use crate::wake::Waker;
use crate::{allocator, clock, procfs};

/// How long, and how many, new copies are kept safe from eviction until they are parsed.
const HOLD_FOR: Time = 3 * SECOND;
const MAX_HELD: usize = 1024;

/// What an object was parsed from. Recordings hold this.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Origin {
    Kernel,
    Stored(Stored),
}

type Parsed = Result<Arc<Object>, Reason>;

struct Parse {
    result: Arc<OnceLock<Parsed>>,
    is_used: bool,
}

pub struct Parses {
    pub store: Store,
    loaded_modules: String,
    waker: Waker,
    for_unwinding: bool,
    started: FxHashMap<Origin, Parse>,
    held: VecDeque<(Time, ContentHash, Arc<Mmap>)>,
}

impl Parses {
    pub fn new(store: Store, for_unwinding: bool, waker: &Waker) -> Self {
        let (started, held) = Default::default();
        Self {
            store,
            loaded_modules: loaded_modules(),
            waker: waker.clone(),
            for_unwinding,
            started,
            held,
        }
    }

    /// `None` while it is being parsed, which the first call starts.
    pub fn get(&mut self, origin: Origin) -> Option<Parsed> {
        if let Some(parse) = self.started.get_mut(&origin) {
            parse.is_used = true;
            return parse.result.get().cloned();
        }
        let result = match origin {
            Origin::Kernel => self.spawn(Object::running_kernel),
            Origin::Stored(stored) => self.spawn(self.parser_of(stored)),
        };
        self.started.insert(origin, Parse { result, is_used: true });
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

    /// Has the kernel's symbols read again if its modules have changed, as they do when the first
    /// container on a host loads the overlay module.
    pub fn check_kernel_modules(&mut self) {
        if std::mem::replace(&mut self.loaded_modules, loaded_modules()) != self.loaded_modules {
            self.forget(Origin::Kernel);
        }
    }

    pub fn forget(&mut self, origin: Origin) {
        self.started.remove(&origin);
    }

    /// Forgets what has not been used since the last call.
    pub fn tidy(&mut self) {
        self.started.retain(|_, parse| std::mem::take(&mut parse.is_used));
    }

    fn parser_of(&self, stored: Stored) -> impl FnOnce() -> Result<Object, Reason> + use<> {
        let copy = |hash| {
            let held = self.held.iter().find(|(_, held, _)| *held == hash);
            held.map(|(.., copy)| copy.clone()).or_else(|| self.store.read(hash).map(Arc::new))
        };
        let (program, debug_file) = (copy(stored.content), stored.debug_file.and_then(copy));
        let for_unwinding = self.for_unwinding;
        move || {
            let program = program.ok_or(Reason::StoreFailed)?;
            let parsed =
                Object::parse(&program, debug_file.as_ref().map(|file| &file[..]), for_unwinding);
            // Parsing has paged them in, and they may be held for a while yet.
            debug_file.iter().chain([&program]).for_each(|copy| release_pages(copy));
            parsed
        }
    }

    fn spawn(
        &self,
        parse: impl FnOnce() -> Result<Object, Reason> + Send + 'static,
    ) -> Arc<OnceLock<Parsed>> {
        let result = Arc::new(OnceLock::new());
        let (slot, waker) = (result.clone(), self.waker.clone());
        tokio::task::spawn_blocking(move || {
            let parsed = catch_unwind(AssertUnwindSafe(parse)).unwrap_or(Err(Reason::NotElf));
            let _ = slot.set(parsed.map(Arc::new));
            waker.wake();
            allocator::release_free_memory();
        });
        result
    }
}

/// Their names and addresses, without the counts that change all the time.
fn loaded_modules() -> String {
    let modules = procfs::read_text("modules").unwrap_or_default();
    modules.lines().flat_map(|line| line.split(' ').step_by(5)).collect()
}
