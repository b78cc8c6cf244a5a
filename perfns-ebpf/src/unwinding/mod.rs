//! Unwinds the sampled thread's user stack, by the rules that the recorder has put in the kernel.
//!
//! At a frame that has no rule yet, the rest of the stack is copied for the recorder to finish. So
//! no sample waits for its process or its files to be known.

mod copy;
mod regions;
mod rules;

use core::mem::offset_of;

use bytemuck::Zeroable;
use perfns_common::runtime::PointersRecord;
use perfns_common::unwind::{
    ChainHead, ChainRecord, FALLBACK_STACK_BYTES, MAX_CHAIN, StackMemory, Step, stack_kind, store,
    taken_by,
};

use self::regions::Found;
use crate::kernel::{self, Address, Trigger, at, opaque, setting, verified_once};
use crate::maps::scratch::{Handover, Unwinding, WINDOW_WORDS, Window, stage};
use crate::maps::{self, batch};
use crate::tracking::task::KernelTask;

/// Goes to the current thread's innermost user frame. Returns whether it has one.
#[inline(never)]
pub fn begin() -> bool {
    let (Some(state), Some(pointers)) = (maps::unwinding(), maps::stack_pointers()) else {
        return false;
    };
    let has_stack = state.begin(KernelTask(kernel::current_task()));
    state.end_of_fallback = state.resume.cursor.sp().wrapping_add(FALLBACK_STACK_BYTES.into());
    (pointers.len, pointers.pointers[0]) = (1, state.resume.cursor.sp() as u32);
    has_stack
}

/// Goes as far as it can. Returns whether a runtime's walker is to go on from there.
#[inline(never)]
pub fn unwind(handover: &mut Handover) -> bool {
    let unwinds = setting!(unwinds) != 0;
    let Some(state) = maps::unwinding() else { return false };
    (state.chain.head.kind, handover.walk.start.has_arrived) = (stack_kind::CUT, 0);
    if unwinds || opaque(&handover.stage) != stage::NO_SPANS {
        let limit = if unwinds { MAX_CHAIN as u32 } else { 1 };
        kernel::repeat((&mut *state, &mut *handover), limit, || unwind_frames());
    }
    let lacks_rule = unwinds && opaque(&state.chain.head.kind) == stack_kind::UNFINISHED;
    if opaque(&handover.stage) != stage::BEFORE_SPANS
        || !(lacks_rule || opaque(&handover.walk.start.has_arrived) != 0)
    {
        return false;
    }
    handover.start_from(&state.resume.cursor);
    true
}

/// Returns whether the sample has been written. If not, perf must write it.
#[inline(never)]
pub fn write_sample(trigger: Trigger, handover: &Handover) -> bool {
    let unwinds = setting!(unwinds) != 0;
    let (Some(state), Some(pointers)) = (maps::unwinding(), maps::stack_pointers()) else {
        return false;
    };
    // The recorder places frames from the heap by the native frames' stack pointers.
    if handover.heap_walks != 0 {
        pointers.kind = stack_kind::POINTERS;
        let count = (opaque(&pointers.len) as usize).min(MAX_CHAIN);
        let len = offset_of!(PointersRecord, pointers) + 4 * count;
        batch::add(trigger, &bytemuck::bytes_of(pointers)[..len]);
    }
    state.chain.head.walks = if batch::has_failed() { 0 } else { handover.walks };
    if !unwinds && state.chain.head.walks == 0 {
        return false;
    }
    if unwinds && opaque(&state.chain.head.kind) == stack_kind::UNFINISHED {
        if !copy::send(state, trigger) {
            state.chain.head.kind = stack_kind::CUT;
        }
        // In a ring that is nearly full the chain may still fit, but perf's copy leads further.
        let has_fallback = state.chain.head.taken_by == taken_by::PERF_EVENT;
        if has_fallback && copy::has_stopped_before(state, state.end_of_fallback) {
            return false;
        }
    }
    let len = size_of::<ChainHead>() + 8 * opaque(&state.chain.head.len) as usize;
    let record = bytemuck::bytes_of(&state.chain).get(..len);
    record.is_some_and(|record| batch::end_with(trigger, record))
}

impl Unwinding {
    /// Returns false if the task has no user stack that could be followed.
    #[inline(never)]
    fn begin(&mut self, task: KernelTask) -> bool {
        let (mm, saved) = (task.0.follow(at!(task_mm)), kernel::user_registers());
        let layout = setting!(registers);
        let Some(process) = maps::current_process() else { return false };
        if mm.is_null() {
            return false;
        }
        let cursor = &mut self.resume.cursor;
        let Some(sampled) = cursor.sampled_mut().get_mut(..layout.words.into()) else {
            return false;
        };
        saved.read_words(sampled);
        cursor.begin(layout);

        let thread = &process.task;
        self.regions
            .begin(mm, store::anonymous_code(thread.start_time, thread.exec_id, thread.kernel_pid));
        self.window.start = u64::MAX;
        self.chain.head = ChainHead { kind: stack_kind::CUT, len: 1, ..ChainHead::zeroed() };
        self.chain.entries[0] = cursor.place;
        // The kernel's own workers can have a process's memory, and no place in it.
        cursor.place != 0 && !task.is_kernel_thread()
    }

    /// The chain ends with the cursor's frame. Returns how the chain ends, or 0 to go on.
    #[inline(always)]
    fn step(&mut self, pointers: &mut PointersRecord, handover: &mut Handover) -> u32 {
        let resume = &mut self.resume;
        resume.instructions = 0;
        match self.regions.find(resume.cursor.place) {
            Found::Code => {}
            Found::Uncertain => {
                resume.code = 0;
                return stack_kind::UNFINISHED;
            }
            Found::NoCode => {
                self.chain.head.len -= u32::from(self.chain.head.len > 1);
                return stack_kind::CUT;
            }
        }
        let has_spans = opaque(&handover.stage) != stage::NO_SPANS;
        let step = match if has_spans { self.step_in_runtime(handover) } else { InRuntime::No } {
            InRuntime::No => match self.step_by_rule() {
                Some(step) => step,
                None => return stack_kind::UNFINISHED,
            },
            InRuntime::SteppedOverSpan => Step::Caller,
            InRuntime::Stop => Step::Stop,
        };
        match step {
            Step::Caller => {}
            Step::First => return stack_kind::WHOLE,
            Step::Stop => return stack_kind::CUT,
        }
        let cursor = &self.resume.cursor;
        if let Some(slot) = pointers.pointers.get_mut(opaque(&pointers.len) as usize) {
            *slot = cursor.sp() as u32;
            pointers.len += 1;
        }
        let (mark, caller) = (opaque(&cursor.mark), cursor.as_caller());
        let goes_on = (mark == 0 || push(&mut self.chain, mark))
            && caller != 0
            && push(&mut self.chain, caller);
        if goes_on { 0 } else { stack_kind::CUT }
    }

    /// `None` if the rule is not in the kernel.
    #[inline(always)]
    fn step_by_rule(&mut self) -> Option<Step> {
        let resume = &mut self.resume;
        resume.code = self.regions.found.code;
        resume.offset = resume.cursor.place.saturating_sub(self.regions.found.bias);
        let has_rule = rules::find(resume.code, resume.offset, &mut self.rule);
        // Until generated code has its general rule, the recorder may need its instructions too.
        let needs_code = if has_rule {
            resume.cursor.needs_code(&self.rule)
        } else {
            store::is_anonymous(resume.code)
        };
        let has_rule =
            if needs_code { rules::find_by_instructions(resume, &mut self.rule) } else { has_rule };
        has_rule.then(|| resume.cursor.step(&self.rule, &mut self.window))
    }

    #[inline(never)]
    fn step_in_runtime(&mut self, handover: &mut Handover) -> InRuntime {
        let (cursor, stage) = (&mut self.resume.cursor, opaque(&handover.stage));
        let is_generated = store::is_anonymous(self.regions.found.code);
        if stage == stage::BEFORE_SPANS {
            let has_arrived = is_generated || handover.walk.start.is_builtin(cursor.place);
            handover.walk.start.has_arrived = has_arrived.into();
            return if has_arrived { InRuntime::Stop } else { InRuntime::No };
        }
        if handover.next_span().is_some_and(|span| cursor.step_over(span, is_generated)) {
            handover.spans_passed += 1;
            return InRuntime::SteppedOverSpan;
        }
        let is_lost = is_generated && handover.walk.start.description.has_frame_pointers == 0;
        if is_lost { InRuntime::Stop } else { InRuntime::No }
    }
}

/// Whether a frame is that of a runtime which keeps its frames on the stack.
enum InRuntime {
    No,
    SteppedOverSpan,
    /// Only its walker can go on.
    Stop,
}

#[inline(always)]
fn push(chain: &mut ChainRecord, entry: u64) -> bool {
    let Some(slot) = chain.entries.get_mut(opaque(&chain.head.len) as usize) else { return false };
    *slot = entry;
    chain.head.len += 1;
    true
}

verified_once! {
    /// Takes one step. Returns nonzero to go on.
    fn unwind_frames() -> u32 {
        let (Some(state), Some(pointers), Some(handover)) =
            (maps::unwinding(), maps::stack_pointers(), maps::handover())
        else {
            return 0;
        };
        let end = state.step(pointers, handover);
        if end != 0 {
            state.chain.head.kind = end;
        }
        (end == 0).into()
    }
}

/// A read of a few frames costs hardly more than one of a word.
impl StackMemory for Window {
    #[inline(always)]
    fn word(&mut self, address: u64) -> u64 {
        let start = address & !(8 * (WINDOW_WORDS as u64 - 1));
        if self.start != start {
            self.start = start;
            Address(start).read_user(&mut self.words);
        }
        self.words[address as usize / 8 % WINDOW_WORDS]
    }
}
