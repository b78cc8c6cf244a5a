//! Follows a thread's PHP frames.
//!
//! A request's code is freed at its end, and the next request's takes the same addresses. So each
//! sample reads the names anew, and a key is a hash of them.

use bytemuck::{Pod, Zeroable};

use super::{Layout, offset, shape};
use crate::runtime::object::{value_at, word_at};
use crate::runtime::recent::Recent;
use crate::runtime::thread_keys::Search;
use crate::runtime::window::Window;
use crate::runtime::{
    self, CodeRecord, MAX_FRAMES, Placement, Records, Sampled, SampledFrame, Start, arm,
};

/// `ZEND_CALL_TOP`: native code has made the call.
const IS_CALLED_NATIVELY: u32 = 1 << 17;
/// `IS_OBJECT`
const OBJECT_TYPE: u8 = 8;
const INSTRUCTION_BYTES: u64 = 32;
/// Where the interpreter keeps `opline` on x86-64: r15, which is the first word of `pt_regs`.
const R15: usize = 0;
/// The longest chain of `yield from` that is followed.
const MAX_DELEGATIONS: u32 = 64;

/// Working memory. It starts as zeros.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walker {
    /// The next frame of the thread's list.
    frame: u64,
    /// The outermost generator of a chain of `yield from` that is being passed, or 0.
    outermost: u64,
    /// The generator of that chain whose frame was added last, or 0 for the one that runs.
    delegate: u64,
    /// The value that a search is at.
    candidate: u64,
    next_to_hash: u32,
    steps: u32,
    search: Search,
    recent: Recent,
    object: Window,
    function: Window,
    /// For the name, the file and the class, which come from different places.
    texts: [Window; 3],
}

impl runtime::Walker for Walker {
    const PLACEMENT: Placement = Placement::InHeap;
    const NEEDS_REGISTERS: bool = true;

    #[inline(always)]
    fn walk<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>) {
        records.begin_in_heap();
        self.recent.forget();
        self.object.forget();
        self.function.forget();
        self.texts.iter_mut().for_each(Window::forget);
        (self.frame, self.outermost) = (self.current_frame(sampled, &records.walk.start), 0);
        S::repeat(2 * MAX_FRAMES as u32, || self.step(sampled, records));
    }
}

impl Walker {
    #[inline(never)]
    fn current_frame<S: Sampled>(&mut self, sampled: &S, start: &Start) -> u64 {
        let layout: &Layout = start.layout();
        let variable = start.variable(layout.globals);
        if layout.is_thread_safe == 0 {
            return word_at(sampled, variable, layout.current_frame);
        }
        let thread = self.search.pthread(sampled, start.thread_pointer);
        let has_globals = self.search.find(sampled, thread, |value| {
            self.candidate = value;
            word_at(sampled, value, offset::THREAD_ID) == thread
        });
        let globals = self.candidate.wrapping_add(word_at(sampled, variable, 0));
        if has_globals { word_at(sampled, globals, layout.current_frame) } else { 0 }
    }

    /// Returns whether the walk goes on.
    #[inline(always)]
    fn step<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>) -> bool {
        let is_delegating = S::opaque(&self.outermost) != 0;
        let frame = if is_delegating { self.next_delegator(sampled) } else { self.frame };
        if !self.object.load(sampled, frame, offset::FRAME_CALLER) {
            records.frames.head.is_whole = (frame == 0 && !is_delegating).into();
            return false;
        }
        let (function, flags) =
            (self.object.word(offset::FRAME_FUNCTION), self.object.number(offset::FRAME_FLAGS));
        if !is_delegating {
            self.frame = self.object.word(offset::FRAME_CALLER);
        }
        if function == 0 {
            // Such a frame only links others, or stands for the generators that wait for the last.
            if flags as u8 == OBJECT_TYPE {
                (self.outermost, self.delegate) = (self.object.word(offset::FRAME_THIS), 0);
            }
            return true;
        }
        let layout: &Layout = records.walk.start.layout();
        if !self.function.load(sampled, function, offset::FUNCTION_CLASS) {
            return false;
        }
        let (mut instruction, mut anchor) =
            (SampledFrame::NO_INSTRUCTION, SampledFrame::FIRST_OF_CALL);
        if self.function.number(offset::FUNCTION_TYPE) as u8 == shape::INTERNAL {
            // A fiber's first frame has no name, and leads on to whatever has resumed the fiber.
            if self.function.word(offset::FUNCTION_NAME) == 0 {
                self.frame = if records.frames.head.len == 0 { self.frame } else { 0 };
                return true;
            }
            anchor = SampledFrame::CALLED_NATIVELY;
        } else if self.function.load(sampled, function, layout.first_line) {
            instruction = self.line(sampled, records);
        } else {
            return false;
        }
        if is_delegating || flags & IS_CALLED_NATIVELY == 0 {
            anchor = SampledFrame::OF_PROGRAM;
        }
        if self.recent.get(function) == 0 {
            let key = self.publish(sampled, records);
            self.recent.insert(function, key);
        }
        let code = self.recent.get(function);
        code != 0 && records.add_from_heap::<S>(SampledFrame { code, instruction, anchor })
    }

    /// The frame of the next generator in a chain of `yield from`. Each points only to its delegate,
    /// so the search begins at the outermost.
    #[inline(never)]
    fn next_delegator<S: Sampled>(&mut self, sampled: &S) -> u64 {
        (self.candidate, self.steps) = (self.outermost, 0);
        S::repeat(MAX_DELEGATIONS, || {
            let next = word_at(sampled, self.candidate, offset::GENERATOR_DELEGATE);
            let is_last = match self.delegate {
                0 => word_at(sampled, next, offset::GENERATOR_DELEGATE) == 0,
                added => next == added,
            };
            if !is_last {
                (self.candidate, self.steps) = (next, self.steps + 1);
            }
            !is_last
        });
        self.delegate = self.candidate;
        if self.candidate == self.outermost {
            self.outermost = 0;
        }
        if self.steps < MAX_DELEGATIONS {
            word_at(sampled, self.candidate, offset::GENERATOR_FRAME)
        } else {
            0
        }
    }

    /// The interpreter stores its place in the frame only before it calls something.
    #[inline(never)]
    fn line<S: Sampled>(&self, sampled: &S, records: &Records<'_>) -> i32 {
        let start = &records.walk.start;
        let layout: &Layout = start.layout();
        let first = self.function.word(layout.instructions);
        let len = INSTRUCTION_BYTES * u64::from(self.function.number(layout.instruction_count));
        let is_its = |place: u64| {
            let offset = place.wrapping_sub(first);
            offset < len && offset.is_multiple_of(INSTRUCTION_BYTES)
        };
        let in_register = if sampled.is_arm() {
            start.registers[arm::register::X28]
        } else {
            start.registers[R15]
        };
        let is_running = records.frames.head.len == 0 && is_its(in_register);
        let place =
            if is_running { in_register } else { self.object.word(offset::FRAME_INSTRUCTION) };
        if !is_its(place) {
            return SampledFrame::NO_INSTRUCTION;
        }
        value_at(sampled, place.wrapping_add(offset::INSTRUCTION_LINE.into()))
    }

    /// Returns the function's key, or 0.
    #[inline(never)]
    fn publish<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>) -> u64 {
        let Records { walk, code: record, .. } = records;
        let (layout, kind): (&Layout, _) =
            (walk.start.layout(), self.function.number(offset::FUNCTION_TYPE) as u8);
        if !walk.may_read_more() || !matches!(kind, shape::INTERNAL | shape::USER | shape::EVAL) {
            return 0;
        }
        record.begin(kind, 0);
        let mut file = 0;
        if kind != shape::INTERNAL {
            (file, record.head.first_line) =
                (self.function.word(layout.file), self.function.number(layout.first_line));
        }
        let class =
            word_at(sampled, self.function.word(offset::FUNCTION_CLASS), offset::CLASS_NAME);
        if !self.add_text::<S, 0>(sampled, self.function.word(offset::FUNCTION_NAME), record)
            || !self.add_text::<S, 1>(sampled, file, record)
            || !self.add_text::<S, 2>(sampled, class, record)
        {
            return 0;
        }
        record.seal::<S>(walk.start.text_seed, &mut self.next_to_hash);
        walk.charge(record);
        if record.publish(sampled) { record.head.key } else { 0 }
    }

    /// Adds a `zend_string`, if there is one. Returns false if it could not be read.
    #[inline(never)]
    fn add_text<S: Sampled, const PART: usize>(
        &mut self,
        sampled: &S,
        string: u64,
        record: &mut CodeRecord,
    ) -> bool {
        let text = &mut self.texts[PART];
        string == 0
            || (text.load(sampled, string, offset::STRING_LENGTH) && {
                let len = text.word(offset::STRING_LENGTH).min(runtime::TEXT_LIMITS[0] as u64);
                record.append::<S, PART>(
                    sampled,
                    text,
                    string.wrapping_add(offset::STRING_DATA.into()),
                    len,
                )
            })
    }
}
