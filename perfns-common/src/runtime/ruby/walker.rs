//! Follows the control frames of the fiber that a thread runs.

use bytemuck::{Pod, Zeroable};

use super::code::{CodeReader, Subject, shape};
use super::context::ContextFinder;
use super::{Layout, offset};
use crate::runtime::object::Object;
use crate::runtime::recent::Recent;
use crate::runtime::window::Window;
use crate::runtime::{self, MAX_FRAMES, Placement, Records, Sampled, SampledFrame};

/// The kinds of frame, as an environment's flags have them.
mod magic {
    pub const MASK: u32 = 0x7fff_0001;
    pub const METHOD: u32 = 0x1111_0001;
    pub const BLOCK: u32 = 0x2222_0001;
    pub const CLASS: u32 = 0x3333_0001;
    pub const TOP: u32 = 0x4444_0001;
    pub const C_METHOD: u32 = 0x5555_0001;
    pub const C_BLOCK: u32 = 0x6666_0001;
    pub const EVAL: u32 = 0x7777_0001;
    pub const RESCUE: u32 = 0x7888_0001;
    pub const DUMMY: u32 = 0x7999_0001;
}

/// `VM_ENV_FLAG_LOCAL`: the environment is in no other.
const IS_OUTERMOST: u32 = 0x2;
/// `VM_FRAME_FLAG_FINISH`: `vm_exec` was called for this frame, and returns with it.
const IS_FIRST_OF_CALL: u32 = 0x20;
/// `VM_FRAME_FLAG_BMETHOD`: a block that `define_method` has made a method.
const IS_BLOCK_METHOD: u32 = 0x40;
/// `VM_FRAME_FLAG_CFRAME`
const IS_NATIVE: u32 = 0x80;
// The flags of an internal object say that it is one, and of which kind.
const KIND_MASK: u64 = 0xf01f;
const SPECIAL_VARIABLES: u64 = 0x201a;
const METHOD_ENTRY: u64 = 0x601a;
const MAX_NESTING: u32 = 64;

/// Working memory. It starts as zeros.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walker {
    frame: u64,
    end: u64,
    /// The environment that the search for a frame's method is at.
    environment: u64,
    /// The code of the method that it has found.
    method_code: u64,
    /// Nonzero if the last frame is a method in C, whose caller is yet to be seen.
    follows_c_method: u64,
    contexts: ContextFinder,
    codes: CodeReader,
    recent: Recent,
    object: Object<2>,
    frames: Window,
    environments: Window,
}

impl runtime::Walker for Walker {
    const PLACEMENT: Placement = Placement::InHeap;

    #[inline(always)]
    fn walk<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>) {
        records.begin_in_heap();
        let context = self.contexts.find(sampled, &records.walk.start);
        if !self.object.load(sampled, context, offset::CONTEXT_FRAME) {
            return;
        }
        let bytes = self.object.word(offset::CONTEXT_STACK_WORDS).wrapping_mul(8);
        self.end = self.object.word(offset::CONTEXT_STACK).wrapping_add(bytes);
        (self.frame, self.follows_c_method) = (self.object.word(offset::CONTEXT_FRAME), 0);
        self.recent.forget();
        self.frames.forget();
        self.environments.forget();
        S::repeat(2 * MAX_FRAMES as u32, || self.step(sampled, records));
        if S::opaque(&records.frames.head.len) != 0 {
            self.contexts.confirm(&records.walk.start);
        }
    }
}

impl Walker {
    /// Returns whether the walk goes on.
    #[inline(always)]
    fn step<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>) -> bool {
        if self.frame >= self.end
            || !self.frames.load(sampled, self.frame, offset::FRAME_ENVIRONMENT)
        {
            records.frames.head.is_whole = (self.frame == self.end).into();
            return false;
        }
        self.frame += u64::from(records.walk.start.layout::<Layout>().frame_size);
        self.environment = self.frames.word(offset::FRAME_ENVIRONMENT);
        let flags = self.load_environment(sampled);
        let (kind, place) = (flags & magic::MASK, self.frames.word(offset::FRAME_INSTRUCTION));
        if core::mem::take(&mut self.follows_c_method) != 0
            && flags & IS_NATIVE != 0
            && let Some(last) = records
                .frames
                .frames
                .get_mut(S::opaque(&records.frames.head.len).wrapping_sub(1) as usize)
        {
            last.anchor = SampledFrame::CALLED_NATIVELY;
        }
        // The innermost frame can be current a moment before it has been filled in.
        let is_innermost = records.frames.head.len == 0;
        let subject = &mut self.codes.subject;
        *subject = Subject { code: self.frames.word(offset::FRAME_CODE), ..Subject::zeroed() };
        match kind {
            magic::DUMMY | magic::C_BLOCK => return true,
            // An extension's `Init` function runs under such a frame.
            magic::TOP if place == 0 => return true,
            magic::C_METHOD => {
                (subject.code, subject.shape, self.follows_c_method) =
                    (0, shape::IS_METHOD.into(), 1)
            }
            magic::METHOD => subject.shape = shape::IS_METHOD.into(),
            magic::BLOCK if flags & IS_BLOCK_METHOD != 0 => subject.shape = shape::IS_METHOD.into(),
            magic::EVAL => subject.shape = shape::IS_EVAL.into(),
            magic::BLOCK | magic::CLASS | magic::TOP | magic::RESCUE => {}
            _ => return is_innermost,
        }
        self.find_method(sampled);
        if kind == magic::METHOD && is_innermost && self.method_code != self.codes.subject.code {
            return true;
        }
        let code = self.publish(sampled, records);
        let anchor = if flags & (IS_FIRST_OF_CALL | IS_NATIVE) == IS_FIRST_OF_CALL {
            SampledFrame::FIRST_OF_CALL
        } else {
            SampledFrame::OF_PROGRAM
        };
        code != 0
            && records.add_from_heap::<S>(SampledFrame { code, instruction: place as i32, anchor })
    }

    #[inline(never)]
    fn publish<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>) -> u64 {
        let Subject { code, serial, owner, .. } = self.codes.subject;
        let address = crate::mix(crate::mix(code, &serial), &owner);
        if self.recent.get(address) == 0 {
            let key = self.codes.publish(sampled, records);
            self.recent.insert(address, key);
        }
        self.recent.get(address)
    }

    /// Returns its flags, or 0.
    #[inline(always)]
    fn load_environment<S: Sampled>(&mut self, sampled: &S) -> u32 {
        let start = self.environment.wrapping_sub(offset::ENVIRONMENT_FLAGS.into());
        let is_read = self.environments.load(sampled, start, offset::ENVIRONMENT_FLAGS);
        if is_read { self.environments.number(offset::ENVIRONMENT_FLAGS) } else { 0 }
    }

    /// Gives the subject the method of the innermost environment that has one.
    #[inline(never)]
    fn find_method<S: Sampled>(&mut self, sampled: &S) {
        self.method_code = 0;
        S::repeat(MAX_NESTING, || {
            let flags = self.load_environment(sampled);
            self.codes.subject.is_detached |= u32::from(flags & magic::MASK == magic::EVAL);
            // The low bits of a pointer to an outer environment are a tag.
            self.environment = self.environments.word(offset::ENVIRONMENT_OUTER) & !3;
            flags != 0 && !self.take_method(sampled) && flags & IS_OUTERMOST == 0
        });
        self.codes.subject.is_detached |= u32::from(S::opaque(&self.codes.subject.name) == 0);
    }

    /// Returns whether the environment has one.
    #[inline(always)]
    fn take_method<S: Sampled>(&mut self, sampled: &S) -> bool {
        let entry = self.environments.word(offset::ENVIRONMENT_METHOD);
        let mut is_read = self.object.load(sampled, entry, offset::ENTRY_OWNER);
        if is_read && self.object.word(0) & KIND_MASK == SPECIAL_VARIABLES {
            is_read = self.object.load(
                sampled,
                self.object.word(offset::SPECIAL_METHOD),
                offset::ENTRY_OWNER,
            );
        }
        if !is_read || self.object.word(0) & KIND_MASK != METHOD_ENTRY {
            return false;
        }
        let subject = &mut self.codes.subject;
        subject.owner = self.object.word(offset::ENTRY_OWNER);
        if self.object.load(
            sampled,
            self.object.word(offset::ENTRY_DEFINITION),
            offset::DEFINITION_SERIAL,
        ) {
            (subject.serial, subject.name) = (
                self.object.word(offset::DEFINITION_SERIAL),
                self.object.word(offset::DEFINITION_NAME),
            );
            self.method_code = self.object.word(offset::DEFINITION_CODE);
        }
        true
    }
}
