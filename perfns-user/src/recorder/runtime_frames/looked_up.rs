//! Gives native frames in generated code the functions that their runtime's tables have there.

use std::sync::Arc;

use perfns_common::unwind::mark;

use crate::capture::{Capture, Lookups, Program, Source, ThreadRef};
use crate::model::{Address, Mapping, RuntimeFrame};
use crate::profile::{Frame, Stack};
use crate::runtimes::{FoundCode, Line};
use crate::sys::clock::Time;

/// Whose a stack is, if its process may have such a runtime.
#[derive(Clone, Copy)]
pub struct Origin {
    pub program: Program,
    pub time: Time,
    /// `None` once its code has been asked for, or if the thread has gone.
    pub thread: Option<ThreadRef>,
}

impl Origin {
    /// Returns the number of the request that the stack should wait for. It asks only once.
    pub fn ask(&mut self, stack: &Stack, capture: &mut Capture) -> Option<u64> {
        let (thread, space) = (self.thread.take()?, &stack.code.as_ref().ok()?.space);
        let source = space.mappings().iter().find_map(|mapping| {
            let described = capture.descriptions.in_file(mapping.file?)?;
            described.looked_up_as.is_some().then_some(Source { thread, described, mapping })
        })?;
        let want = |(_, mapping, address)| {
            capture.lookups.want(self.program, &source, (mapping, address), self.time)
        };
        generated(stack).filter_map(want).max()
    }

    /// The stack must have no runtime's frames yet.
    pub fn frames(&self, stack: &mut Stack, lookups: &Lookups) -> Vec<RuntimeFrame> {
        let find = |(index, _, address)| {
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
fn generated(stack: &Stack) -> impl Iterator<Item = (usize, &Arc<Mapping>, Address)> {
    stack.frames().enumerate().filter_map(|(index, frame)| match frame {
        Frame::Native(place, Some(mapping))
            if mapping.may_hold_generated_code() || mapping.is_portable_executable() =>
        {
            Some((index, mapping, place.lookup_address()))
        }
        _ => None,
    })
}
