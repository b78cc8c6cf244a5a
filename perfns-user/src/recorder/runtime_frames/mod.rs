//! Puts the runtimes' frames among a stack's native ones, or else marks where they are missing.
//!
//! A thread can be in several runtimes. Each walk is decoded as its sample arrives, and placed once
//! the native frames are final: first those from the heap, and then those from the stack.

mod code_by_key;
mod context;
mod counting;
mod decoded;
mod in_heap;
mod looked_up;
mod on_stack;
mod placement;
mod tally;

use std::sync::Arc;

pub use self::code_by_key::CodeByKey;
pub use self::context::Context;
pub use self::decoded::DecodedWalks;
pub use self::looked_up::Origin;
use self::on_stack::Splice;
pub use self::tally::Tally;
use crate::capture::Capture;
use crate::model::{Mapping, ProgramLabels, RuntimeFrame};
use crate::profile::Stack;
use crate::runtimes::{Described, RuntimeId};

/// The stack's native frames must be final.
pub fn complete(
    stack: &mut Stack,
    walks: &DecodedWalks,
    context: &Context<'_>,
    capture: &mut Capture,
    tally: &mut Tally,
) {
    let on_stack = walks.on_stack();
    let mut frames: Vec<RuntimeFrame> = Vec::new();
    // A leaf in generated code is not that of an interpreter further up the stack.
    if !(context.is_for_leaf && on_stack.is_some()) {
        for runtime in RuntimeId::all().filter(|it| it.has_frames_in_heap()) {
            frames.extend(in_heap::place(stack, runtime, walks, &mut capture.files, tally));
        }
        frames.sort_by_key(|frame| frame.position);
    }
    let is_on_stack = |described: &&Arc<Described>| {
        RuntimeId::of_walker(described.walker).is_some_and(RuntimeId::has_frames_on_stack)
    };
    let described = context.described.iter().find(is_on_stack);
    if described.is_some() || on_stack.is_some() {
        let is_its_file = |mapping: &Mapping| {
            mapping.file.is_some_and(|file| {
                capture.descriptions.in_file(file).is_some_and(|it| it.has_frames())
            })
        };
        let splice = Splice::new(described.map(|it| &**it), &is_its_file, context);
        frames = splice.apply(stack, on_stack, frames, tally);
    }
    if let Some(origin) = context.origin.filter(|_| on_stack.is_none()) {
        frames.splice(..0, origin.frames(stack, &capture.lookups));
        frames.sort_by_key(|frame| frame.position);
    }
    frames.splice(..0, context.origin.and_then(|origin| origin.type_frame(&capture.lookups)));
    tally.note(stack, &frames, context.has_perf_map);
    frames.extend(walks.labels().map(|it| ProgramLabels::frame(it, stack.addresses.len())));
    stack.runtime_frames = (!frames.is_empty()).then(|| frames.into());
}
