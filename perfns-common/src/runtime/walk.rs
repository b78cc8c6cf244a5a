//! One walker's way through the frames of one sample: what it starts from, and what it fills.

use bytemuck::{Pod, Zeroable};

use super::object::value_at;
use super::window::Window;
use super::{CodeRecord, Description, FramesRecord, Mapped, Placement, Sampled, SampledFrame, arm};
use crate::unwind::{Cursor, Position, Span, stack_kind};

pub const MAX_SPANS: usize = 256;
/// Bounds one sample's work: the text that it reads, with a charge for each record.
const BYTES_PER_SAMPLE: u32 = 192 << 10;
const CHARGE_PER_RECORD: u32 = 256;

/// Reads one runtime's frames. A value is its working memory, which starts as zeros and is kept from
/// sample to sample on each CPU.
pub trait Walker: Pod {
    const PLACEMENT: Placement;
    /// If false, it works out the layout by itself, so that a process has frames from its first sample.
    /// The recorder then uses them only if the runtime's file turns out to have that layout.
    const NEEDS_DESCRIPTION: bool = true;

    /// Whether a walker of frames in the heap needs `Start::registers`.
    const NEEDS_REGISTERS: bool = false;

    /// Returns whether the thread with this thread pointer may have frames. It comes before `walk`.
    fn find_thread<S: Sampled>(&mut self, _sampled: &S, _thread_pointer: u64) -> bool {
        true
    }

    fn walk<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>);
}

/// What a walker starts from.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Start {
    pub description: Description,
    pub mapped: Mapped,
    /// For keys that are a hash of text. It differs between containers.
    pub text_seed: u64,
    /// For keys that hold addresses. It differs between processes.
    pub seed: u64,
    /// For keys that hold what only one thread's runtime knows. It differs between threads.
    pub thread_seed: u64,
    pub thread_pointer: u64,
    /// Where the native unwinder stopped.
    pub at: Position,
    /// Nonzero if that is in the runtime's code. Otherwise the unwinder lacked a rule.
    pub has_arrived: u32,
    /// Nonzero if that is an instruction that was interrupted, and no return address.
    pub is_interrupted: u16,
    /// Nonzero if only the innermost function is wanted.
    pub is_for_leaf: u16,
    /// Takes the signature off a return address.
    pub address_mask: u64,
    /// Some words of `pt_regs` if they hold there, or else zeros.
    pub registers: [u64; 16],
}

impl Start {
    #[inline(always)]
    pub fn go_to(&mut self, cursor: &Cursor, is_arm: bool) {
        (self.at, self.address_mask) = (cursor.position(), cursor.strip_signature(u64::MAX));
        self.is_interrupted = (cursor.has_called == 0).into();
        match cursor.sampled().and_then(|all| all[Self::first_register(is_arm)..].first_chunk()) {
            Some(registers) => self.registers = *registers,
            None => self.registers = Default::default(),
        }
    }

    /// The word of `pt_regs` at which `registers` begins.
    #[inline(always)]
    pub fn first_register(is_arm: bool) -> usize {
        if is_arm { arm::register::FIRST } else { 0 }
    }

    /// aarch64's link register, which has the return address until a function makes a call of its own.
    #[inline(always)]
    pub(super) fn link(&self) -> u64 {
        self.registers[arm::register::LINK] & self.address_mask
    }

    /// `process` and `thread` are numbers that tell each from any other.
    #[inline(always)]
    pub fn set_seeds(&mut self, text_seed: u64, process: u64, thread: u64) {
        self.text_seed = text_seed;
        self.seed = crate::mix(text_seed, &process);
        self.thread_seed = crate::mix(self.seed, &thread);
    }

    #[inline(always)]
    pub(super) fn layout<T: Pod>(&self) -> &T {
        self.description.layout()
    }

    /// The address of one of the runtime's variables.
    #[inline(always)]
    pub(super) fn variable(&self, from_landmark: i32) -> u64 {
        self.mapped.landmarks[0].wrapping_add_signed(from_landmark.into())
    }

    /// The word there, or 0 for a variable that this build does not have.
    #[inline(always)]
    pub(super) fn optional_value<S: Sampled>(&self, sampled: &S, from_landmark: i32) -> u64 {
        if from_landmark == 0 { 0 } else { value_at(sampled, self.variable(from_landmark)) }
    }

    /// The same place in the builtins that are mapped from the file, which has their names.
    #[inline(always)]
    pub(super) fn in_file(&self, address: u64) -> u64 {
        let Mapped { landmarks: [original, second], copy: [copy, _], .. } = self.mapped;
        let offset = address.wrapping_sub(second);
        let is_copied = second == copy && offset < self.description.builtin_bytes.into();
        if is_copied { original.wrapping_add(offset) } else { address }
    }

    #[inline(always)]
    pub fn is_builtin(&self, address: u64) -> bool {
        let [first, second] = self.mapped.landmarks.map(|start| address.wrapping_sub(start));
        first.min(second) < self.description.builtin_bytes.into()
    }
}

/// Innermost first. Only the spans that are in use are sent.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct SpansRecord {
    pub kind: u32,
    pub len: u32,
    pub spans: [Span; MAX_SPANS],
}

/// One sample's walk.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walk {
    pub start: Start,
    /// The frame that is next.
    pub at: Position,
    /// How many frames of the last span have been passed.
    pub depth: u32,
    bytes: u32,
    pub(super) stack: Window,
    pub spans: SpansRecord,
}

/// What a walker fills.
pub struct Records<'a> {
    pub walk: &'a mut Walk,
    pub frames: &'a mut FramesRecord,
    pub code: &'a mut CodeRecord,
    /// For compiled code, whose functions go through `code` meanwhile.
    pub compiled: &'a mut CodeRecord,
}

impl Records<'_> {
    /// Has the walker with this number fill them. Returns whether it has found any frames.
    #[inline(always)]
    pub fn fill<W: Walker, S: Sampled>(&mut self, number: u8, walker: &mut W, sampled: &S) -> bool {
        let head = &mut self.frames.head;
        (head.kind, head.len, head.walker) = (stack_kind::RUNTIME_FRAMES, 0, number.into());
        (self.code.head.walker, self.compiled.head.walker) = (number, number);
        (self.walk.spans.kind, self.walk.spans.len) = (stack_kind::SPANS, 0);
        (self.walk.at, self.walk.depth, self.walk.bytes) = (self.walk.start.at, 0, 0);
        self.walk.stack.forget();
        walker.walk(sampled, self);
        match W::PLACEMENT {
            Placement::InHeap | Placement::Labels => S::opaque(&self.frames.head.len) != 0,
            Placement::OnStack => S::opaque(&self.walk.spans.len) != 0,
        }
    }

    /// Returns whether the walk goes on.
    #[inline(always)]
    pub(super) fn add<S: Sampled>(&mut self, frame: SampledFrame) -> bool {
        let index = S::opaque(&self.frames.head.len) as usize;
        let Some(slot) = self.frames.frames.get_mut(index) else { return false };
        *slot = frame;
        self.frames.head.len += 1;
        self.walk.start.is_for_leaf == 0 || frame.anchor != SampledFrame::OF_PROGRAM
    }

    /// Begins a walk of frames in the heap, for a walker that has a description.
    #[inline(always)]
    pub(super) fn begin_in_heap(&mut self) {
        let head = &mut self.frames.head;
        (head.is_whole, head.layout, head.interpreter) =
            (0, 0, self.walk.start.mapped.landmarks[0]);
    }

    /// Adds a frame from the heap. Returns whether the walk goes on.
    #[inline(always)]
    pub(super) fn add_from_heap<S: Sampled>(&mut self, frame: SampledFrame) -> bool {
        let index = S::opaque(&self.frames.head.len) as usize;
        let Some(slot) = self.frames.frames.get_mut(index) else { return false };
        *slot = frame;
        self.frames.head.len += 1;
        self.frames.head.is_whole = self.walk.start.is_for_leaf.into();
        self.walk.start.is_for_leaf == 0
    }

    /// Begins a span at the next frame. Returns false if there are too many.
    #[inline(always)]
    pub(super) fn open_span<S: Sampled>(&mut self, slack: u32) -> bool {
        let Walk { spans, at, depth, .. } = &mut *self.walk;
        let Some(span) = spans.spans.get_mut(S::opaque(&spans.len) as usize) else { return false };
        (span.sp, span.slack, span.caller.pc) = (at.sp, slack, 0);
        spans.len += 1;
        *depth = 0;
        true
    }

    /// The next frame is the native one that called the span, unless its `pc` is 0.
    #[inline(always)]
    pub(super) fn close_span<S: Sampled>(&mut self) {
        let Walk { spans, at, .. } = &mut *self.walk;
        let last = spans.spans.get_mut(S::opaque(&spans.len).wrapping_sub(1) as usize);
        if let Some(span) = last.filter(|span| span.caller.pc == 0) {
            (span.end, span.caller) = (self.frames.head.len, *at);
        }
    }

    /// A span that is still open has been cut.
    #[inline(always)]
    pub(super) fn end<S: Sampled>(&mut self) {
        self.walk.at.pc = 0;
        self.close_span::<S>();
    }
}

impl SpansRecord {
    /// The part that is in use.
    #[inline(always)]
    pub fn bytes<S: Sampled>(&self) -> &[u8] {
        let count = (S::opaque(&self.len) as usize).min(MAX_SPANS);
        &bytemuck::bytes_of(self)[..core::mem::offset_of!(Self, spans) + size_of::<Span>() * count]
    }
}

impl Walk {
    /// Whether the next frame is the very instruction that was interrupted.
    #[inline(always)]
    pub(super) fn is_at_leaf(&self) -> bool {
        self.start.is_interrupted != 0
            && (self.at.sp, self.at.pc) == (self.start.at.sp, self.start.at.pc)
    }

    /// Goes to the caller. Returns false if that is not further up the stack.
    #[inline(always)]
    pub(super) fn go_to(&mut self, caller: Position) -> bool {
        let is_further = caller.sp > self.at.sp;
        self.at = Position { pc: caller.pc & self.start.address_mask, ..caller };
        self.depth += 1;
        is_further
    }

    #[inline(never)]
    pub(super) fn follow_frame_pointer<S: Sampled>(&mut self, sampled: &S) -> bool {
        let [fp, pc] = self.stack.pair_at(sampled, self.at.fp);
        self.go_to(Position { pc, sp: self.at.fp.wrapping_add(16), fp }) && pc != 0
    }

    #[inline(always)]
    pub(super) fn may_read_more(&self) -> bool {
        self.bytes < BYTES_PER_SAMPLE
    }

    #[inline(always)]
    pub(super) fn charge(&mut self, record: &CodeRecord) {
        self.bytes += CHARGE_PER_RECORD + record.head.len;
    }
}
