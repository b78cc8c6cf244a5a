//! Gives native frames in generated code the functions that their runtime's tables have there.

use perfns_common::unwind::{Cursor, StackMemory, mark};

use crate::capture::{Capture, Lookups, Program, Source, ThreadRef};
use crate::model::{Address, RuntimeFrame};
use crate::profile::{Frame, Stack};
use crate::runtimes::{FoundCode, Line};
use crate::sys::clock::Time;

const SEARCHED_BYTES: u64 = 32 << 10;

/// Whose a stack is, if its process may have such a runtime.
#[derive(Clone, Copy)]
pub struct Origin {
    pub program: Program,
    pub time: Time,
    /// `None` once its frames have been asked for, or if the thread has gone.
    thread: Option<ThreadRef>,
    has_asked_for_callers: bool,
    /// Of the object that the sample has allocated.
    object_type: Option<Address>,
}

impl Origin {
    pub fn new(
        program: Program,
        time: Time,
        thread: Option<ThreadRef>,
        object_type: Option<Address>,
    ) -> Self {
        Self { program, time, thread, has_asked_for_callers: false, object_type }
    }

    /// Returns the number of the request that the stack's names should wait for. It asks only once.
    pub fn ask_for_frames(&mut self, stack: &Stack, capture: &mut Capture) -> Option<u64> {
        let number = self.ask(stack, generated(stack).map(|(_, address)| address), capture);
        let number = number.or_else(|| self.ask_for_type(stack, capture));
        self.thread = None;
        number
    }

    fn ask_for_type(&self, stack: &Stack, capture: &mut Capture) -> Option<u64> {
        let (address, thread) = self.object_type.zip(self.thread)?;
        let mapping = stack.mappings().next()?;
        let source =
            Source { thread, described: capture.descriptions.in_file(mapping.file?)?, mapping };
        capture.lookups.want(self.program, &source, (mapping, address), self.time)
    }

    /// The leaf that stands for the type of the sample's object.
    pub fn type_frame(&self, lookups: &Lookups) -> Option<RuntimeFrame> {
        let function =
            lookups.find(self.program, self.object_type?, self.time)?.function.clone()?;
        Some(Line::somewhere_in(function).into_frame(false))
    }

    /// Whether the unwinder should stop at code that has yet to be looked up.
    pub fn may_ask_for_callers(&self) -> bool {
        self.thread.is_some() && !self.has_asked_for_callers
    }

    /// Asks for all that may be a return address in the rest of the stack, so that one answer is enough.
    pub fn ask_for_callers(
        &mut self,
        stack: &Stack,
        cursor: &Cursor,
        memory: &mut impl StackMemory,
        capture: &mut Capture,
    ) -> Option<u64> {
        self.has_asked_for_callers = true;
        let words = (cursor.sp()..cursor.sp().saturating_add(SEARCHED_BYTES))
            .step_by(8)
            .map(|slot| memory.word(slot));
        let calls = words.filter_map(|word| word.checked_sub(1));
        self.ask(stack, calls.chain([cursor.place]).map(Address), capture)
    }

    fn ask(
        &self,
        stack: &Stack,
        addresses: impl Iterator<Item = Address>,
        capture: &mut Capture,
    ) -> Option<u64> {
        let (thread, space) = (self.thread?, &stack.code.as_ref().ok()?.space);
        let source = space.mappings().iter().find_map(|mapping| {
            let described = capture.descriptions.in_file(mapping.file?)?;
            described.looked_up_as.is_some().then_some(Source { thread, described, mapping })
        })?;
        let want = |address| {
            let mapping = space.find(address).filter(|it| it.lacks_tables())?;
            capture.lookups.want(self.program, &source, (mapping, address), self.time)
        };
        addresses.filter_map(want).max()
    }

    /// The stack must have no runtime's frames yet.
    pub fn frames(&self, stack: &mut Stack, lookups: &Lookups) -> Vec<RuntimeFrame> {
        let find = |(index, address)| {
            Some((index, address, lookups.find(self.program, address, self.time)?))
        };
        let found = Vec::from_iter(generated(stack).filter_map(find));
        let mut frames = Vec::with_capacity(found.len());
        let mut callee: Option<(usize, &FoundCode)> = None;
        for (index, address, code) in found {
            let Some(function) = &code.function else { continue };
            let has_replaced = |(at, new): (usize, &FoundCode)| {
                at + 1 == index && new.function == code.function && new.range != code.range
            };
            // A frame pointer leads from the new version to the old, and from that past its caller.
            if code.is_replaceable && callee.is_some_and(has_replaced) {
                stack.addresses[index] = Address(mark::GAP);
                continue;
            }
            callee = Some((index, code));
            let line =
                Line { number: code.line_at(address), ..Line::somewhere_in(function.clone()) };
            frames.push(RuntimeFrame {
                position: index as u32 + 1,
                replaces_address: true,
                ..line.into_frame(false)
            });
        }
        frames
    }
}

/// The frames that are in no ELF file, each with its place among the stack's addresses.
fn generated(stack: &Stack) -> impl Iterator<Item = (usize, Address)> {
    stack.frames().enumerate().filter_map(|(index, frame)| match frame {
        Frame::Native(place, Some(mapping)) if mapping.lacks_tables() => {
            Some((index, place.lookup_address()))
        }
        _ => None,
    })
}
