//! Puts a runtime's frames among the native ones: each just above the call that runs it.

use crate::model::SampledFrames;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NativeFrame {
    /// The interpreter's evaluation loop.
    Loop,
    /// Anything else in its file. The loop may be inlined there, or have no symbol.
    Interpreter,
    /// Code of no file. The loop may have run it, and then be hidden by its want of a frame pointer.
    Generated,
    Other,
}

/// Each comes after this many native user frames, counted from the leaf.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placed {
    /// With its index among the sampled frames.
    Frame(usize, usize),
    /// Frames are missing here.
    Missing(usize),
}

/// Leaf first. `is_whole` says whether the native frames reach the thread's first function.
pub fn place(
    sampled: &SampledFrames,
    (native, is_whole): (&[NativeFrame], bool),
    has_a_call_per_frame: bool,
) -> Vec<Placed> {
    let loops = || (0..native.len()).filter(|&index| native[index] == NativeFrame::Loop);
    let next_loop = |from: usize| (from..native.len()).find(|&at| native[at] == NativeFrame::Loop);
    let innermost = next_loop(0);
    let holds = |index: usize, anchor: u32| match sampled.stack_pointers.get(index..index + 2) {
        Some(&[own, callers]) => anchor.wrapping_sub(own) < callers.wrapping_sub(own),
        _ => false,
    };
    // The innermost call has no frame while it starts and ends, and its anchor comes and goes at
    // another moment. So where all calls are in sight, counting is safer.
    let spare_calls = (has_a_call_per_frame && is_whole && sampled.is_whole)
        .then(|| loops().count().checked_sub(sampled.frames.len()))
        .flatten()
        .filter(|&spare| spare <= 1);
    let mut next = innermost.filter(|_| spare_calls == Some(1)).map_or(0, |index| index + 1);

    let (mut placed, mut indices) = (Vec::with_capacity(sampled.frames.len()), 0..);
    for call in sampled.frames.split_inclusive(|frame| has_a_call_per_frame || frame.anchor != 0) {
        let outermost = call.last().filter(|_| spare_calls.is_none());
        let runner = match outermost.map_or(0, |frame| frame.anchor) {
            0 => next_loop(next),
            anchor => (next..native.len())
                .find(|&index| native[index] != NativeFrame::Other && holds(index, anchor)),
        };
        let after = match runner {
            Some(index) => index + 1,
            None if !is_whole => native.len(),
            // A whole stack has no place for these, so none of the frames can be trusted.
            None => return vec![Placed::Missing(innermost.unwrap_or(0) + 1)],
        };
        // Such as a call that runs another interpreter's frames.
        let passed = (next..runner.unwrap_or(0))
            .find(|&index| native[index] == NativeFrame::Loop && Some(index) != innermost);
        placed.extend(passed.map(|index| Placed::Missing(index + 1)));
        placed.extend(call.iter().zip(&mut indices).map(|(_, index)| Placed::Frame(after, index)));
        next = after;
    }
    if !sampled.is_whole {
        placed.push(Placed::Missing(next));
    } else if is_whole {
        placed.extend(next_loop(next).map(|index| Placed::Missing(index + 1)));
    }
    placed
}

#[cfg(test)]
mod tests {
    use perfns_common::runtime::SampledFrame;

    use super::Placed::{Frame, Missing};
    use super::*;

    /// `native` has a letter for each frame, and each frame is 100 bytes.
    fn placed(native: &str, anchors: &[u32], [native_whole, is_whole]: [bool; 2]) -> Vec<Placed> {
        let kind = |letter| match letter {
            'L' => NativeFrame::Loop,
            'i' => NativeFrame::Interpreter,
            _ => NativeFrame::Other,
        };
        let frame = |&anchor| SampledFrame { code: 1, instruction: 0, anchor };
        let sampled = SampledFrames {
            is_whole,
            frames: anchors.iter().map(frame).collect(),
            stack_pointers: (0..native.len() as u32).map(|index| 100 * index).collect(),
            ..SampledFrames::default()
        };
        let native: Vec<_> = native.chars().map(kind).collect();
        place(&sampled, (&native, native_whole), anchors.iter().all(|&anchor| anchor == 0))
    }

    #[test]
    fn a_calls_frames_go_above_the_native_frame_that_has_their_anchor() {
        let expected = [Frame(3, 0), Frame(3, 1), Frame(5, 2)];
        assert_eq!(placed("LiLxix", &[0, 251, 451], [true; 2]), expected);
    }

    #[test]
    fn frames_without_anchors_pass_over_a_call_that_is_starting() {
        assert_eq!(placed("LiLiLx", &[0, 0], [true; 2]), [Frame(3, 0), Frame(5, 1)]);
        assert_eq!(placed("xiLiLx", &[0, 0], [true; 2]), [Frame(3, 0), Frame(5, 1)]);
    }

    #[test]
    fn frames_beyond_a_native_stack_that_is_cut_go_at_its_end() {
        assert_eq!(placed("Lxx", &[51, 901], [false, true]), [Frame(1, 0), Frame(3, 1)]);
    }

    #[test]
    fn frames_that_a_whole_stack_has_no_place_for_are_left_out() {
        assert_eq!(placed("LxLx", &[51, 151], [true; 2]), [Missing(1)]);
    }

    #[test]
    fn a_torn_list_and_a_call_with_no_frames_are_marked() {
        assert_eq!(placed("LxLx", &[51], [true, false]), [Frame(1, 0), Missing(1)]);
        assert_eq!(placed("LLLx", &[251], [true; 2]), [Missing(2), Frame(3, 0)]);
        assert_eq!(placed("LxLx", &[51], [true; 2]), [Frame(1, 0), Missing(3)]);
    }
}
