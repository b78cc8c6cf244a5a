//! Places frames by counting, for a runtime whose walker only marks the first frame of each call of its loop.
//!
//! The two stacks change at different moments, but only at their inner ends. So calls are matched from
//! the outermost, which takes both stacks whole.

use perfns_common::runtime::SampledFrame;

use super::placement::{NativeFrame, NativeStack, Placed, Placement};
use crate::model::SampledWalk;

pub fn place<'a>(sampled: &SampledWalk, native: NativeStack<'a>) -> Placement<'a> {
    let is_loop =
        |&at: &usize| matches!(native.frames[at], NativeFrame::Loop | NativeFrame::JitInLoop);
    let loops = Vec::from_iter((0..native.frames.len()).filter(is_loop));
    let is_first = |frame: &SampledFrame| frame.anchor == SampledFrame::FIRST_OF_CALL;
    let calls = sampled.frames.iter().filter(|frame| is_first(frame)).count();
    // A fiber's first function has no return address, which is also how a stack that was cut ends.
    let is_fiber = native.frames.last() == Some(&NativeFrame::Interpreter)
        && (1..=loops.len()).contains(&calls);
    if !sampled.is_whole || !(native.is_whole || is_fiber) || loops.len().abs_diff(calls) > 1 {
        return without_callers(sampled, native, loops.first().copied());
    }
    // The innermost call of the loop may have lost its frames, or the innermost frame may await its call.
    let (mut ends, mut start) = (loops[loops.len().saturating_sub(calls)..].iter().copied(), 0);
    let (mut frames, mut first) = (Vec::with_capacity(sampled.frames.len()), 0);
    for call in sampled.frames.split_inclusive(is_first) {
        let has_loop = call.last().is_some_and(is_first) && (first > 0 || calls <= loops.len());
        let end = has_loop.then(|| ends.next()).flatten();
        let stretch = &native.frames[start..end.map_or(native.frames.len(), |end| end + 1)];
        let runner = match end {
            Some(_) => stretch.iter().position(|frame| frame.is_jit()).unwrap_or(stretch.len() - 1),
            None => stretch.iter().position(|&frame| frame != NativeFrame::Other).unwrap_or(0),
        };
        // Nothing says whether such a frame is a caller or a callee of an extension's native ones.
        let has_extension = end.is_some()
            && stretch
                .windows(2)
                .any(|pair| pair == [NativeFrame::Interpreter, NativeFrame::Other]);
        let certain = (first..)
            .zip(call)
            .filter(|(_, frame)| !has_extension || frame.anchor != SampledFrame::CALLED_NATIVELY);
        frames.extend(certain.map(|(index, _)| Placed::Frame(start + runner + 1, index)));
        (start, first) = (end.map_or(start, |end| end + 1), first + call.len());
    }
    Placement { frames, native: NativeStack { is_whole: true, ..native } }
}

/// Keeps only the native frames that are certainly callees of all the runtime's.
fn without_callers<'a>(
    sampled: &SampledWalk,
    native: NativeStack<'a>,
    innermost_loop: Option<usize>,
) -> Placement<'a> {
    let jit = native.frames.iter().position(|frame| frame.is_jit());
    let is_own = |frame: &NativeFrame| *frame == NativeFrame::Interpreter;
    let last = [jit, innermost_loop]
        .into_iter()
        .flatten()
        .min()
        .or_else(|| native.frames.iter().position(is_own));
    let kept = last.map_or(native.frames.len(), |last| last + 1);
    let mut frames =
        Vec::from_iter((0..sampled.frames.len()).map(|index| Placed::Frame(kept, index)));
    frames.extend((!sampled.is_whole).then_some(Placed::Missing(kept)));
    Placement {
        frames,
        native: NativeStack { frames: &native.frames[..kept], is_whole: false, ..native },
    }
}
