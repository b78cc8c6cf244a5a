//! Loads the runtimes' walkers when they are needed, and gives them their descriptions.
//!
//! The kernel takes up to a quarter of a second to verify one. So a recording of a native program
//! loads none but those that need no description, and the others are loaded beside the recorder's loop.

use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use aya::Ebpf;
use aya::maps::{HashMap, MapData, ProgramArray};
use perfns_common::runtime::{Description, WalkerId};

use super::maps::{Plain, take};
use super::options::Options;
use super::programs::{self, RESUME_PROGRAM, SAMPLE_PROGRAM};
use crate::model::WalkerUpdate;
use crate::sys::Waker;

const WAIT_ARRAY: &str = "WAIT_PROGRAMS";

pub struct Walkers {
    object: Arc<Mutex<Ebpf>>,
    has_doorbells: bool,
    /// The programs for waits are loaded late, and only if a kill may need them.
    awaits_doorbells: bool,
    late_doorbells: State,
    states: [State; WalkerId::COUNT],
    descriptions: HashMap<MapData, u64, Plain<Description>>,
    /// Those that wait for a walker. The unwinder would stop for it, and nothing would go on.
    held: Vec<WalkerUpdate>,
}

enum State {
    Unloaded,
    Loading(JoinHandle<()>, Arc<OnceLock<Result<()>>>),
    Loaded,
    Refused,
}

impl Walkers {
    /// Takes an object whose first programs have been loaded.
    pub fn new(mut object: Ebpf, options: &Options) -> Result<Self> {
        let has_doorbells = options.has_doorbells();
        let mut states = WalkerId::ALL.map(|_| State::Unloaded);
        if options.reads_runtimes() {
            let unwinders = [SAMPLE_PROGRAM, RESUME_PROGRAM].map(String::from);
            link(&mut object, WalkerId::COUNT as u32, &unwinders, has_doorbells)?;
            for id in options.walkers_at_start() {
                link(&mut object, id as u32, &programs::of_walker(id), has_doorbells)?;
                states[id as usize] = State::Loaded;
            }
        }
        let descriptions = take(&mut object, "DESCRIPTIONS")?;
        Ok(Self {
            object: Arc::new(Mutex::new(object)),
            has_doorbells,
            awaits_doorbells: options.reads_kills && !has_doorbells,
            late_doorbells: State::Unloaded,
            states,
            descriptions,
            held: Vec::new(),
        })
    }

    /// It waits for a walker that is being loaded, so it is for the start alone.
    pub fn object(&self) -> MutexGuard<'_, Ebpf> {
        self.object.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whether a file has been described for the first time.
    pub fn update(&mut self, updates: Vec<WalkerUpdate>, waker: &Waker) -> bool {
        let mut has_new_file = false;
        for update in std::mem::take(&mut self.held).into_iter().chain(updates) {
            match update {
                WalkerUpdate::Load(id) => _ = self.load(id, waker),
                WalkerUpdate::LoadForKills => self.load_for_kills(waker),
                WalkerUpdate::Describe { key, ref description, is_new_file } => {
                    match WalkerId::from_number(description.walker).map(|id| self.load(id, waker)) {
                        Some(State::Loading(..)) => self.held.push(update),
                        Some(State::Loaded) => {
                            has_new_file |= is_new_file;
                            if let Err(error) =
                                self.descriptions.insert(key, Plain(**description), 0)
                            {
                                tracing::debug!("cannot describe a runtime to the kernel: {error}");
                            }
                        }
                        _ => {}
                    }
                }
                WalkerUpdate::Forget { key } => {
                    let is_its = |held: &_| matches!(held, WalkerUpdate::Describe { key: of, .. } if *of == key);
                    self.held.retain(|held| !is_its(held));
                    let _ = self.descriptions.remove(&key);
                }
            }
        }
        has_new_file
    }

    pub fn finish_loading(&mut self) {
        for state in self
            .states
            .iter_mut()
            .chain([&mut self.late_doorbells])
            .filter(|state| matches!(state, State::Loading(..)))
        {
            state.join();
        }
    }

    fn load_for_kills(&mut self, waker: &Waker) {
        if !std::mem::take(&mut self.awaits_doorbells) {
            return;
        }
        let has_begun =
            |id: &WalkerId| matches!(self.states[*id as usize], State::Loaded | State::Loading(..));
        let walkers = WalkerId::ALL
            .into_iter()
            .filter(has_begun)
            .map(|id| (id as u32, programs::of_walker(id)));
        let mut all = Vec::from_iter(walkers.map(|(place, [_, for_waits])| (place, for_waits)));
        all.push((WalkerId::COUNT as u32, RESUME_PROGRAM.into()));
        self.has_doorbells = true;
        self.late_doorbells = State::begin(&self.object, waker, move |object| {
            for (place, name) in &all {
                load(object, name)?;
                put(object, WAIT_ARRAY, *place, name)?;
            }
            programs::attach_resume_hook(object)
        });
    }

    /// Begins to load the walker, or sees how that has gone.
    fn load(&mut self, id: WalkerId, waker: &Waker) -> &State {
        let state = &mut self.states[id as usize];
        match state {
            State::Unloaded => {
                let has_doorbells = self.has_doorbells;
                let load = move |object: &mut Ebpf| load_and_link(object, id, has_doorbells);
                *state = State::begin(&self.object, waker, load);
            }
            State::Loading(_, outcome) if outcome.get().is_some() => state.join(),
            _ => {}
        }
        state
    }
}

impl State {
    /// Runs `load` beside the recorder's loop.
    fn begin(
        object: &Arc<Mutex<Ebpf>>,
        waker: &Waker,
        load: impl FnOnce(&mut Ebpf) -> Result<()> + Send + 'static,
    ) -> Self {
        let outcome = Arc::new(OnceLock::new());
        let (object, result, waker) = (object.clone(), outcome.clone(), waker.clone());
        let thread = std::thread::Builder::new().spawn(move || {
            result.get_or_init(|| load(&mut object.lock().unwrap_or_else(PoisonError::into_inner)));
            waker.wake();
        });
        thread.map_or(Self::Unloaded, |thread| Self::Loading(thread, outcome))
    }

    fn join(&mut self) {
        let Self::Loading(thread, outcome) = std::mem::replace(self, Self::Refused) else { return };
        let _ = thread.join();
        match outcome.get() {
            Some(Ok(())) => *self = Self::Loaded,
            Some(Err(error)) => tracing::warn!("a runtime's frames will be missing: {error:#}"),
            None => {}
        }
    }
}

fn load_and_link(object: &mut Ebpf, id: WalkerId, has_doorbells: bool) -> Result<()> {
    let names = programs::of_walker(id);
    for name in names.iter().take(1 + usize::from(has_doorbells)) {
        load(object, name)?;
    }
    link(object, id as u32, &names, has_doorbells)
}

/// Puts the programs for samples and for waits at this place in their arrays.
fn link(object: &mut Ebpf, place: u32, names: &[String; 2], has_doorbells: bool) -> Result<()> {
    let arrays = ["SAMPLE_PROGRAMS", WAIT_ARRAY].into_iter().take(1 + usize::from(has_doorbells));
    arrays.zip(names).try_for_each(|(array, name)| put(object, array, place, name))
}

fn load(object: &mut Ebpf, name: &str) -> Result<()> {
    let program =
        object.program_mut(name).with_context(|| format!("there is no program {name}"))?;
    programs::load_untyped(name, program)
}

fn put(object: &mut Ebpf, array: &str, place: u32, name: &str) -> Result<()> {
    let missing = || format!("the eBPF object has no {name} for {array}");
    let program = object.program(name).with_context(missing)?.fd()?.try_clone()?;
    Ok(ProgramArray::try_from(object.map_mut(array).with_context(missing)?)?
        .set(place, &program, 0)?)
}
