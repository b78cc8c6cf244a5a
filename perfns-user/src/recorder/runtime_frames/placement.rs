//! Puts a runtime's frames among the native ones: each just above the call that runs it.

use perfns_common::runtime::SampledFrame;

use crate::model::SampledWalk;

/// A switcher may also call back into the runtime, so the first of its frames need not begin the stack.
const MAX_SWITCHERS: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum NativeFrame {
    /// The interpreter's evaluation loop.
    Loop,
    /// Anything else in its file. The loop may be inlined there, or have no symbol.
    Interpreter,
    /// Code of no file. The loop may have run it, and then be hidden by its want of a frame pointer.
    Generated,
    /// Code that the interpreter has generated, and that its loop calls.
    Jit,
    /// The same, if the loop jumps to it and so has no frame beside it.
    JitInLoop,
    /// Code that gives a thread another stack, as greenlet's does.
    StackSwitcher,
    Other,
}

impl NativeFrame {
    pub fn is_jit(self) -> bool {
        matches!(self, Self::Jit | Self::JitInLoop)
    }
}

/// A stack's native user frames, leaf first.
#[derive(Clone, Copy)]
pub struct NativeStack<'a> {
    pub frames: &'a [NativeFrame],
    /// The low half of each one's stack pointer.
    pub pointers: &'a [u32],
    /// They reach the thread's first function.
    pub is_whole: bool,
    /// The leaf is so early in the evaluation loop that its call may have no frame yet.
    pub is_starting: bool,
}

pub struct Placement<'a> {
    /// Leaf first.
    pub frames: Vec<Placed>,
    /// The native frames that are certainly their callers and callees.
    pub native: NativeStack<'a>,
}

/// Each comes after this many native user frames, counted from the leaf.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Placed {
    /// With its index among the sampled frames.
    Frame(usize, usize),
    /// Frames are missing here.
    Missing(usize),
}

impl NativeStack<'_> {
    fn up_to(self, last: usize, is_whole: bool) -> Self {
        Self { frames: &self.frames[..=last], is_whole, ..self }
    }

    /// How many calls of the loop have no frame, if all calls and all frames are in sight.
    fn spare_calls(self, sampled: &SampledWalk) -> Option<isize> {
        let calls = self.frames.iter().filter(|&&frame| frame == NativeFrame::Loop).count();
        (self.is_whole && sampled.is_whole).then(|| calls as isize - sampled.frames.len() as isize)
    }
}

/// With `has_a_call_per_frame`, frames are matched with the loop's calls by counting.
pub fn place<'a>(
    sampled: &SampledWalk,
    native: NativeStack<'a>,
    has_a_call_per_frame: bool,
) -> Placement<'a> {
    if sampled.frames.last().is_some_and(|frame| frame.anchor == SampledFrame::WITHOUT_CALL) {
        return with_compiled_frames(sampled, native);
    }
    let among =
        |native| Placement { frames: line_up(sampled, native, has_a_call_per_frame), native };
    let Some(innermost) = native.frames.iter().position(|&frame| frame == NativeFrame::Loop) else {
        return among(native);
    };
    let without_callers = || among(native.up_to(innermost, false));
    // The thread's list of frames and its stack are switched at different moments.
    if native.frames[..innermost].contains(&NativeFrame::StackSwitcher) {
        return without_callers();
    }
    // A call has no frame while it starts and ends, and then it is the leaf or the leaf's caller.
    let is_certain = |native: NativeStack<'_>| match native.spare_calls(sampled) {
        _ if !has_a_call_per_frame => true,
        Some(..=0) => true,
        Some(1) => native.is_starting,
        _ => innermost > 1,
    };
    // A greenlet begins at the switcher. Beyond it is what is left of the stack that started it.
    let switchers = (innermost..native.frames.len())
        .filter(|&at| native.frames[at] == NativeFrame::StackSwitcher);
    for first in switchers.take(MAX_SWITCHERS) {
        let placement = among(native.up_to(first, true));
        if !placement.frames.iter().any(|placed| matches!(placed, Placed::Missing(_))) {
            return if is_certain(placement.native) { placement } else { without_callers() };
        }
    }
    if is_certain(native) {
        return among(native);
    }
    // A call that is left over may run another interpreter's frames.
    let mut placement = without_callers();
    placement.frames.extend(native.spare_calls(sampled).map(|_| Placed::Missing(innermost + 1)));
    placement
}

/// Nothing says which native frames the outermost of the runtime's are of. So the native ones end with the
/// last that is certainly a callee, which is the innermost of the compiled code at the latest.
fn with_compiled_frames<'a>(sampled: &SampledWalk, native: NativeStack<'a>) -> Placement<'a> {
    let own = native.frames.iter().position(|&frame| frame == NativeFrame::Other);
    let mut frames = line_up(sampled, NativeStack { is_whole: false, ..native }, false);
    let after = |placed: &Placed| match *placed {
        Placed::Frame(after, _) | Placed::Missing(after) => after,
    };
    let last_call = frames.iter().map(after).filter(|&after| after < native.frames.len()).max();
    let kept = last_call.or(own.map(|index| index + 1)).unwrap_or(1);
    for Placed::Frame(after, _) | Placed::Missing(after) in &mut frames {
        *after = kept.min(*after);
    }
    let frames_kept = &native.frames[..kept.min(native.frames.len())];
    Placement { frames, native: NativeStack { frames: frames_kept, is_whole: false, ..native } }
}

fn line_up(
    sampled: &SampledWalk,
    stack: NativeStack<'_>,
    has_a_call_per_frame: bool,
) -> Vec<Placed> {
    let NativeStack { frames: native, is_whole, .. } = stack;
    let next_loop = |from: usize| (from..native.len()).find(|&at| native[at] == NativeFrame::Loop);
    let innermost = next_loop(0);
    let holds = |index: usize, anchor: u32| match stack.pointers.get(index..index + 2) {
        Some(&[own, callers]) => anchor.wrapping_sub(own) < callers.wrapping_sub(own),
        _ => false,
    };
    // The innermost call has no frame while it starts and ends, and its anchor comes and goes at
    // another moment. So where all calls are in sight, counting is safer.
    let spare_calls =
        stack.spare_calls(sampled).filter(|spare| has_a_call_per_frame && matches!(spare, 0 | 1));
    let mut next = innermost.filter(|_| spare_calls == Some(1)).map_or(0, |index| index + 1);

    let (mut placed, mut indices) = (Vec::with_capacity(sampled.frames.len()), 0..);
    for call in sampled.frames.split_inclusive(|frame| has_a_call_per_frame || frame.anchor != 0) {
        let outermost = call.last().filter(|_| spare_calls.is_none());
        let runner = match outermost.map_or(0, |frame| frame.anchor) {
            0 => next_loop(next),
            SampledFrame::WITHOUT_CALL => None,
            anchor => (next..native.len()).find(|&index| {
                !matches!(native[index], NativeFrame::Other | NativeFrame::StackSwitcher)
                    && holds(index, anchor)
            }),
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
    use super::Placed::{Frame, Missing};
    use super::*;

    fn placed(native: &str, anchors: &[u32], are_whole: [bool; 2]) -> Vec<Placed> {
        placement(native, anchors, are_whole).0
    }

    /// `native` has a letter for each frame, and each frame is 100 bytes. `S` is a loop that is
    /// starting. Also returns how many native frames stay, and whether they are whole.
    fn placement(
        native: &str,
        anchors: &[u32],
        [native_whole, is_whole]: [bool; 2],
    ) -> (Vec<Placed>, usize, bool) {
        let kind = |letter| match letter {
            'L' | 'S' => NativeFrame::Loop,
            'g' => NativeFrame::StackSwitcher,
            'i' => NativeFrame::Interpreter,
            _ => NativeFrame::Other,
        };
        let frame = |&anchor| SampledFrame { code: 1, instruction: 0, anchor };
        let sampled = SampledWalk {
            is_whole,
            frames: anchors.iter().map(frame).collect(),
            ..SampledWalk::default()
        };
        let frames: Vec<_> = native.chars().map(kind).collect();
        let native = NativeStack {
            frames: &frames,
            pointers: &Vec::from_iter((0..native.len() as u32).map(|index| 100 * index)),
            is_whole: native_whole,
            is_starting: native.starts_with('S'),
        };
        let Placement { frames, native } =
            place(&sampled, native, anchors.iter().all(|&anchor| anchor == 0));
        (frames, native.frames.len(), native.is_whole)
    }

    #[test]
    fn a_calls_frames_go_above_the_native_frame_that_has_their_anchor() {
        let expected = [Frame(3, 0), Frame(3, 1), Frame(5, 2)];
        assert_eq!(placed("LiLxix", &[0, 251, 451], [true; 2]), expected);
    }

    #[test]
    fn frames_without_anchors_pass_over_a_call_that_is_starting() {
        assert_eq!(placed("SiLiLx", &[0, 0], [true; 2]), [Frame(3, 0), Frame(5, 1)]);
    }

    #[test]
    fn a_greenlets_stack_ends_where_it_began() {
        let own = vec![Frame(1, 0), Frame(3, 1)];
        assert_eq!(placement("LxLggiLx", &[0, 0], [true; 2]), (own.clone(), 4, true));
        assert_eq!(placement("LxLgx", &[51, 251], [false, true]), (own.clone(), 4, true));
        // Here the switcher has only called back.
        assert_eq!(placement("LgLx", &[0, 0], [true; 2]), (own, 4, true));
    }

    #[test]
    fn native_callers_go_where_counting_cannot_place_the_frames() {
        let at = |after| (vec![Frame(after, 0), Frame(after, 1)], after, false);
        let marked = vec![Frame(1, 0), Frame(1, 1), Missing(1)];
        assert_eq!(placement("LxLxLx", &[0, 0], [true; 2]), (marked, 1, false));
        assert_eq!(placement("iLxLx", &[0, 0], [false, true]), at(2));
        assert_eq!(placement("xgLxLgx", &[0, 0], [true; 2]), at(3));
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
    fn compiled_frames_follow_the_last_native_frame_that_is_certainly_their_callee() {
        const LAST: u32 = SampledFrame::WITHOUT_CALL;
        assert_eq!(
            placement("iixixx", &[0, LAST], [true; 2]),
            (vec![Frame(3, 0), Frame(3, 1)], 3, false)
        );
        assert_eq!(
            placement("xLixx", &[151, LAST], [true; 2]),
            (vec![Frame(2, 0), Frame(2, 1)], 2, false)
        );
    }

    #[test]
    fn a_torn_list_and_a_call_with_no_frames_are_marked() {
        assert_eq!(placed("LxLx", &[51], [true, false]), [Frame(1, 0), Missing(1)]);
        assert_eq!(placed("LLLx", &[251], [true; 2]), [Missing(2), Frame(3, 0)]);
        assert_eq!(placed("LxLx", &[51], [true; 2]), [Frame(1, 0), Missing(3)]);
    }
}
