//! A stack as an interned value, so that whatever is done with it is done once.

use std::cell::LazyCell;
use std::hash::{Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use indexmap::IndexSet;
use perfns_common::unwind::{StackMemory, mark};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::SampleInfo;
use crate::model::{
    Address, AddressSpace, Addresses, Channel, FileId, FramePointers, JitId, Mapping, Model,
    ProgramLabels, RawSample, Reason, RuntimeFrame, RuntimeFrames, RuntimeFunction, SHORT_STACK,
};
use crate::runtimes::RuntimeId;
use crate::unwind::{End, Files, Process, Remainder, Unwinder};

/// The table starts afresh at either limit, which bounds its memory and that of every cache.
const MAX_STACKS: usize = 1 << 14;
const MAX_WEIGHT: usize = 1 << 17;

/// A thread's frames, and all that gives their addresses a meaning.
#[derive(Clone)]
pub struct Stack {
    /// Leaf first. The first `kernel_frames` of them are the kernel's.
    pub addresses: Addresses,
    pub kernel_frames: usize,
    pub runtime_frames: Option<RuntimeFrames>,
    /// The leaf is in an interpreter, on behalf of a function that has a name.
    pub is_interpreting: bool,
    /// The unwinder reached the thread's first function.
    pub unwound_fully: bool,
    /// The kernel followed frame pointers to get it.
    pub by_frame_pointer: bool,
    /// The kernel's symbols, with the modules and the eBPF programs that it had.
    pub kernel: FileId,
    /// The process's code, or why its addresses cannot be named.
    pub code: Result<ProcessCode, Reason>,
}

/// The code that a process had at one moment.
#[derive(Clone)]
pub struct ProcessCode {
    pub space: AddressSpace,
    pub jit: Option<JitId>,
    /// The process's innermost pid, by which its perf map is named.
    pub ns_pid: u32,
}

impl ProcessCode {
    fn for_unwinder(&self) -> Process<'_> {
        Process { space: &self.space, frame_pointers: RuntimeId::frame_pointers_in }
    }
}

pub enum Frame<'a> {
    Kernel(Place),
    /// With no mapping if none is known there.
    Native(Place, Option<&'a Arc<Mapping>>),
    Runtime(&'a RuntimeFrame),
    /// A function may be missing here.
    Gap,
}

#[derive(Clone, Copy)]
pub struct Place {
    pub address: Address,
    pub is_return: bool,
}

impl Place {
    /// The address to name it by. A return address can lie just past its call's function.
    pub fn lookup_address(self) -> Address {
        Address(self.address.0.saturating_sub(self.is_return.into()))
    }
}

impl Stack {
    /// Takes the frames out of `sample`. `model` is as of the sample's time.
    pub fn take_from(sample: &mut RawSample, info: &SampleInfo, model: &Model) -> Self {
        let is_known = !sample.user_frames().is_empty()
            && info.ids.is_thread()
            && !model.is_in_gap(Channel::SideBand);
        let process = model.process(info.ids.pid).filter(|_| is_known);
        let ns_pid = info.nsinfo.as_ref().map(|nsinfo| nsinfo.ns_pid.0).filter(|&pid| pid != 0);
        let code = process.map(|process| ProcessCode {
            space: process.space.clone(),
            jit: process.jit,
            ns_pid: ns_pid.unwrap_or(info.ids.pid.0 as u32),
        });
        Self {
            addresses: std::mem::take(&mut sample.frames),
            kernel_frames: sample.kernel_frames,
            runtime_frames: sample.runtime_frames.take(),
            is_interpreting: false,
            unwound_fully: sample.unwound_fully,
            by_frame_pointer: sample.user_stack.is_none(),
            kernel: model.kernel,
            code: code.ok_or(if info.is_outside { Reason::Outsider } else { Reason::NoMapping }),
        }
    }

    /// Leaf first.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        let (mut index, mut of_runtime) = (0, self.parts_of_runtimes().0);
        std::iter::from_fn(move || {
            let replaces = |frame: &RuntimeFrame| {
                frame.replaces_address && frame.position as usize == index + 1
            };
            index += usize::from(of_runtime.first().is_some_and(replaces));
            let is_next =
                |frame: &RuntimeFrame| index >= self.addresses.len().min(frame.position as usize);
            if of_runtime.first().is_some_and(is_next) {
                return of_runtime.split_off_first().map(Frame::Runtime);
            }
            let place = Place {
                address: *self.addresses.get(index)?,
                is_return: index != 0 && index != self.kernel_frames,
            };
            index += 1;
            Some(match index <= self.kernel_frames {
                true => Frame::Kernel(place),
                false if place.is_return && place.address.0 == mark::GAP => Frame::Gap,
                false => Frame::Native(place, self.mapping_at(place.lookup_address())),
            })
        })
    }

    fn parts_of_runtimes(&self) -> (&[RuntimeFrame], Option<&RuntimeFunction>) {
        ProgramLabels::split(self.runtime_frames.as_deref().unwrap_or_default())
    }

    pub fn has_runtime_frames(&self) -> bool {
        !self.parts_of_runtimes().0.is_empty()
    }

    pub fn labels(&self) -> Option<ProgramLabels> {
        self.parts_of_runtimes().1.map(ProgramLabels::of_function)
    }

    pub fn mapping_at(&self, address: Address) -> Option<&Arc<Mapping>> {
        let mapping = self.code.as_ref().ok()?.space.find(address)?;
        (mapping.path.as_bytes() != Mapping::UNKNOWN_PATH.as_bytes()).then_some(mapping)
    }

    /// Those of its native frames, leaf first.
    pub fn mappings(&self) -> impl Iterator<Item = &Arc<Mapping>> {
        self.frames()
            .filter_map(|it| if let Frame::Native(_, mapping) = it { mapping } else { None })
    }

    pub fn jit(&self) -> Option<JitId> {
        self.code.as_ref().ok()?.jit
    }

    pub fn has_user_frames(&self) -> bool {
        self.addresses.len() > self.kernel_frames
    }

    /// Adds the remaining callers. Returns false if that can go on only once a file has come.
    pub fn unwind(
        &mut self,
        mut rest: Remainder<'_, impl StackMemory>,
        unwinder: &mut Unwinder,
        files: &mut impl Files,
    ) -> bool {
        let Ok(code) = &self.code else { return true };
        let passed = self.addresses.iter().filter(|address| address.0 == mark::SPAN).count();
        rest.spans = rest.spans.get(passed..).unwrap_or_default();
        let end = unwinder.unwind(
            &mut self.addresses,
            self.kernel_frames,
            rest,
            code.for_unwinder(),
            files,
        );
        self.unwound_fully = end == End::Whole;
        end != End::Pending
    }

    /// For a stack from frame pointers. Returns false if that can be done only once a file has come.
    pub fn mark_skipped_callers(
        &mut self,
        unwinder: &mut Unwinder,
        files: &mut impl Files,
    ) -> bool {
        let Self { addresses, kernel_frames, code: Ok(code), .. } = self else { return true };
        unwinder.mark_skipped_callers(addresses, *kernel_frames, code.for_unwinder(), files)
    }

    /// Turns each of the unwinder's doubts into a gap, or into nothing. They are stack memory, so
    /// this comes before the stack is passed on.
    pub fn settle_marks(&mut self) {
        let (space, leaf) = (self.code.as_ref().ok().map(|code| &code.space), self.kernel_frames);
        let is_doubt = |address: &Address| address.0 & mark::DOUBT != 0;
        let callers = self.addresses.get(leaf + 1..).unwrap_or_default();
        if !callers.iter().any(|address| is_doubt(address) || address.0 == mark::GAP) {
            return;
        }
        // Their frames have old return addresses in them all the time.
        let always_calls_with_a_frame = LazyCell::new(|| {
            space.is_some_and(|space| {
                matches!(
                    RuntimeId::frame_pointers_in(space),
                    FramePointers::Everywhere | FramePointers::AtCalls
                )
            })
        });
        let mut next = 0..;
        self.addresses.retain(|address| {
            let index = next.next().unwrap_or_default();
            if index <= leaf || !is_doubt(address) {
                return true;
            }
            let word = Address(std::mem::replace(address, Address(mark::GAP)).0 & !mark::DOUBT);
            space.is_none_or(|space| space.find(word).is_some())
                && (index == leaf + 1 || !*always_calls_with_a_frame)
        });
        if self.addresses.last() == Some(&Address(mark::GAP)) {
            self.addresses.pop();
        }
    }

    fn key(&self) -> impl Hash + Eq {
        let code = self.code.as_ref().map(|code| (code.space.epoch(), code.jit, code.ns_pid));
        (
            &self.addresses,
            self.kernel_frames,
            &self.runtime_frames,
            (self.unwound_fully, self.by_frame_pointer),
            self.kernel,
            code,
        )
    }
}

impl Hash for Stack {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl PartialEq for Stack {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Eq for Stack {}

/// Equal ids stand for equal stacks. A stack that is met again much later may get another.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct StackId {
    slot: u32,
    version: u64,
}

impl StackId {
    /// The slot of all short stacks, whose ids never come twice.
    const SHORT: u32 = 0;

    /// Whether what is worked out for it may be of use again.
    pub fn may_recur(self) -> bool {
        self.slot != Self::SHORT
    }

    /// The first of a series of ids for stacks that do not come from a table.
    pub fn new_series() -> Self {
        Self { slot: Self::SHORT + 1, version: new_version() }
    }

    pub fn nth(self, index: usize) -> Self {
        Self { slot: self.slot + index as u32, ..self }
    }

    /// An id for something that is made from this stack, and can be made anew.
    pub fn derived(self) -> Self {
        Self { version: new_version(), ..self }
    }
}

fn new_version() -> u64 {
    static VERSIONS: AtomicU64 = AtomicU64::new(1);
    VERSIONS.fetch_add(1, Ordering::Relaxed)
}

#[derive(Default)]
pub struct StackTable {
    stacks: IndexSet<Stack, FxBuildHasher>,
    short: Option<Stack>,
    version: u64,
    /// The frames and the mappings that the stacks keep alive.
    weight: usize,
    epochs: FxHashSet<u64>,
}

impl StackTable {
    pub fn intern(&mut self, stack: Stack) -> (StackId, &Stack) {
        // Short stacks are mostly unique, because they are a leaf and garbage from a missing frame
        // pointer. Looking one up takes longer than looking up its frames.
        if stack.addresses.len() <= SHORT_STACK && stack.runtime_frames.is_none() {
            return (
                StackId { slot: StackId::SHORT, version: new_version() },
                self.short.insert(stack),
            );
        }
        if self.stacks.is_empty() || self.stacks.len() >= MAX_STACKS || self.weight >= MAX_WEIGHT {
            self.clear();
        }
        let (slot, is_new) = self.stacks.insert_full(stack);
        let stack = &self.stacks[slot];
        if is_new {
            self.weight +=
                stack.addresses.len() + stack.runtime_frames.as_deref().map_or(0, <[_]>::len);
            if let Ok(ProcessCode { space, .. }) = &stack.code
                && self.epochs.insert(space.epoch())
            {
                self.weight += space.mappings().len();
            }
        }
        (StackId { slot: slot as u32 + 1, version: self.version }, stack)
    }

    pub fn clear(&mut self) {
        self.stacks.clear();
        self.epochs.clear();
        (self.version, self.weight) = (new_version(), 0);
    }
}

/// What a sink has worked out for each stack.
pub struct StackCache<T>(Vec<Option<(u64, T)>>);

impl<T> Default for StackCache<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> StackCache<T> {
    pub fn get(&self, id: StackId) -> Option<&T> {
        let (version, value) = self.0.get(id.slot as usize)?.as_ref()?;
        (*version == id.version).then_some(value)
    }

    /// Takes out whatever is in the way of this id, so that its memory can be used again.
    pub fn evict(&mut self, id: StackId) -> Option<T> {
        Some(self.0.get_mut(id.slot as usize)?.take()?.1)
    }

    pub fn insert(&mut self, id: StackId, value: T) -> &T {
        let slot = id.slot as usize;
        if slot >= self.0.len() {
            self.0.resize_with(slot + 1, || None);
        }
        &self.0[slot].insert((id.version, value)).1
    }
}
