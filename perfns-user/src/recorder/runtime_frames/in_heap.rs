//! Places the frames that a runtime keeps in the heap, if its file vouches for them.

use std::sync::Arc;

use perfns_common::unwind::mark;

use super::counting;
use super::decoded::{DecodedWalks, Frame as Decoded};
use super::placement::{self, NativeFrame, NativeStack, Placed};
use super::tally::{Tally, UNKNOWN_TITLE, missing};
use crate::capture::Files;
use crate::model::{
    Backing, FileId, FileOffset, FileStatus, Interpreter, JitFrames, Mapping, Reason, RuntimeFrame,
    RuntimeFunction, SampledWalk,
};
use crate::profile::{Frame, Stack};
use crate::runtimes::{Line, RuntimeId};

impl DecodedWalks {
    /// The file that frames from the heap must wait for, if there is one.
    pub fn awaited_file(&self, stack: &Stack, files: &mut Files) -> Option<FileId> {
        self.all.iter().filter(|walk| walk.sampled.spans.is_empty()).find_map(|walk| {
            let likely = likely_mapping(&walk.sampled, stack);
            if likely.is_some_and(|mapping| files.interpreter_in(mapping).is_some()) {
                return None;
            }
            let all = likely.into_iter().chain(stack.mappings()).chain(named_like_a_runtime(stack));
            all.filter_map(|it| it.file)
                .find(|&file| matches!(files.status(file), FileStatus::Pending))
        })
    }
}

/// Returns the runtime's frames, each with its position among the stack's addresses. Native callers
/// that are not certain are taken out of the stack.
pub fn place(
    stack: &mut Stack,
    runtime: RuntimeId,
    walks: &DecodedWalks,
    files: &mut Files,
    tally: &mut Tally,
) -> Vec<RuntimeFrame> {
    let walk =
        walks.all.iter().find(|walk| RuntimeId::of_walker(walk.sampled.walker) == Some(runtime));
    let is_its = |interpreter: &&Arc<Interpreter>| interpreter.language == runtime.language();
    if walk.is_none() && !files.interpreters().any(|found| is_its(&found)) {
        return Vec::new();
    }
    let likely = walk.and_then(|walk| likely_mapping(&walk.sampled, stack));
    let others = walk.into_iter().flat_map(|_| named_like_a_runtime(stack));
    let found = (likely.into_iter().chain(stack.mappings()).chain(others)).find_map(|mapping| {
        Some((mapping.file, files.interpreter_in(mapping).filter(is_its)?.clone()))
    });
    if walk.is_none() && found.is_none() {
        return Vec::new();
    }
    let (mut positions, native) = native_frames(stack, runtime, found.as_ref());
    let innermost = native.iter().position(|&frame| frame == NativeFrame::Loop || frame.is_jit());
    let interpreter = found.as_ref().map(|(_, interpreter)| &**interpreter);
    let is_described = runtime.walker().is_some_and(|walker| walker.needs_description());
    let (placed, reason) = match (walk, interpreter) {
        (Some(walk), Some(own)) if is_described || own.layout == Some(walk.sampled.layout) => {
            let is_starting = innermost == Some(0)
                && !own.has_counted_calls
                && leaf_offset(stack).is_some_and(|leaf| own.may_be_starting_at(leaf));
            let (pointers, is_whole) = (&walks.stack_pointers, stack.unwound_fully);
            let all = NativeStack { frames: &native, pointers, is_whole, is_starting };
            let placement = match own.has_counted_calls {
                true => counting::place(&walk.sampled, all),
                false => placement::place(&walk.sampled, all, own.has_a_call_per_frame),
            };
            let (mut placed, kept) = (placement.frames, placement.native.frames.len());
            if let Some(&last) = positions[..kept].last().filter(|_| kept < native.len()) {
                stack.addresses.truncate(last as usize + 1);
                positions.truncate(kept);
            }
            stack.unwound_fully = placement.native.is_whole;
            // What such a call leads to is left over from earlier ones, unless it all fits.
            if is_starting && placed.iter().any(|one| matches!(one, Placed::Missing(_))) {
                placed = vec![Placed::Missing(1)];
            }
            (placed, Reason::RuntimeUnread)
        }
        (None, _) if innermost.is_none() => return Vec::new(),
        _ => {
            let reason = match (interpreter, likely.and_then(|mapping| mapping.file)) {
                (Some(Interpreter { layout: Some(_), .. }), _) => Reason::RuntimeUnread,
                (None, Some(file)) if let FileStatus::Failed(reason) = files.status(file) => reason,
                _ => Reason::RuntimeUnknown,
            };
            (vec![Placed::Missing(innermost.map_or(native.len(), |index| index + 1))], reason)
        }
    };

    let title = interpreter.map_or(UNKNOWN_TITLE, |interpreter| &interpreter.title);
    let (mut stand_in, mut all) = (None, Vec::with_capacity(placed.len()));
    let mut add = |after: usize, known: Option<Line>, is_inlined| {
        let position = positions.get(after).copied().unwrap_or(stack.addresses.len() as u32);
        let unknown =
            || Line::somewhere_in(stand_in.get_or_insert_with(|| missing(title, reason)).clone());
        let mut frame =
            RuntimeFrame { position, ..known.unwrap_or_else(unknown).into_frame(is_inlined) };
        if after > 0 && native.get(after - 1).is_some_and(|it| it.is_jit()) {
            frame.replaces_address =
                all.last().is_none_or(|last: &RuntimeFrame| last.position != position);
            // Generated code stores its place only before it calls the language's own functions.
            frame.line = if all.is_empty() { 0 } else { frame.line };
        }
        all.push(frame);
    };
    for placed in placed {
        match (placed, walk) {
            (Placed::Frame(after, index), Some(walk)) => {
                for frame in walk.frames_of(index..index + 1) {
                    if let Decoded::Call { call, is_inlined } = frame {
                        add(after, call.function(), *is_inlined);
                    }
                }
            }
            (Placed::Frame(after, _) | Placed::Missing(after), _) => add(after, None, false),
        }
    }
    let generated = native.iter().take_while(|&&frame| frame == NativeFrame::Generated).count();
    if let Some(caller) = all.first().filter(|_| generated > 0).map(|frame| frame.function.clone())
        && let Some(name) = runtime.generated_under(&caller.name.inert())
    {
        let line = Line::somewhere_in(Arc::new(RuntimeFunction {
            name: name.into(),
            ..RuntimeFunction::clone(&caller)
        }));
        let frame = |&position: &u32| RuntimeFrame {
            position: position + 1,
            replaces_address: true,
            ..line.clone().into_frame(false)
        };
        all.splice(..0, positions.iter().take(generated).map(frame));
    }
    stack.is_interpreting |= stack.kernel_frames == 0
        && matches!(native.first(), Some(NativeFrame::Loop | NativeFrame::Interpreter))
        && all.first().is_some_and(|frame| frame.function.missing.is_none());
    tally.count(title, stand_in.map(|_| reason));
    all
}

/// A file's data follows its code.
fn likely_mapping<'a>(walk: &SampledWalk, stack: &'a Stack) -> Option<&'a Arc<Mapping>> {
    let all = stack.code.as_ref().ok()?.space.mappings();
    all[..all.partition_point(|mapping| mapping.start <= walk.interpreter)].last()
}

/// A program that uses an interpreter's library may have been given that data itself, by a copy relocation.
fn named_like_a_runtime(stack: &Stack) -> impl Iterator<Item = &Arc<Mapping>> {
    let all = stack.code.iter().flat_map(|code| code.space.mappings());
    all.filter(|mapping| RuntimeId::of_file(&mapping.path.file_name()).is_some())
}

fn leaf_offset(stack: &Stack) -> Option<FileOffset> {
    let leaf = *stack.addresses.get(stack.kernel_frames)?;
    Some(stack.mapping_at(leaf)?.offset_of(leaf))
}

/// The positions of the native user frames in the stack, and what each is to the runtime.
fn native_frames(
    stack: &Stack,
    runtime: RuntimeId,
    found: Option<&(Option<FileId>, Arc<Interpreter>)>,
) -> (Vec<u32>, Vec<NativeFrame>) {
    let frames = (0..).zip(stack.frames()).filter_map(|(position, frame)| {
        let Frame::Native(place, mapping) = frame else { return None };
        let kind = match (mapping, found) {
            _ if place.is_return && place.address.0 == mark::SPAN => return None,
            (Some(mapping), Some((file, interpreter))) if mapping.file == *file => {
                let is_loop = interpreter.runs_frames_at(mapping.offset_of(place.lookup_address()));
                if is_loop { NativeFrame::Loop } else { NativeFrame::Interpreter }
            }
            (Some(mapping), _) if mapping.backing() == Backing::Anonymous => {
                match found.and_then(|(_, it)| it.jit_in(mapping)) {
                    Some(JitFrames::InLoop) => NativeFrame::JitInLoop,
                    Some(JitFrames::Called) => NativeFrame::Jit,
                    None => NativeFrame::Generated,
                }
            }
            (Some(mapping), _) if runtime.switches_stacks(&mapping.path) => {
                NativeFrame::StackSwitcher
            }
            _ => NativeFrame::Other,
        };
        Some((position, kind))
    });
    frames.unzip()
}
