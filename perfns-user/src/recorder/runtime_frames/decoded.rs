//! The walks of one sample, with their code as of then. Its keys may be forgotten while the sample waits.

use std::ops::Range;
use std::sync::Arc;

use perfns_common::runtime::{SampledFrame, WalkerId};
use perfns_common::unwind::Span;

use crate::model::{Address, RuntimeFunction, SampledWalk, SampledWalks};
use crate::runtimes::{Call, CallSite, Described, KnownCode};

#[derive(Default)]
pub struct DecodedWalks {
    pub(super) all: Vec<DecodedWalk>,
    /// The one frame of the walk of labels.
    labels: Option<Frame>,
    /// The low half of each native user frame's, if a walk has frames from the heap.
    pub stack_pointers: Vec<u32>,
}

pub(super) struct DecodedWalk {
    pub sampled: SampledWalk,
    /// A sampled frame can stand for several of them, or for none.
    frames: Vec<Frame>,
    /// Where those of each sampled frame begin, and where the last end.
    starts: Vec<u32>,
}

pub(super) enum Frame {
    Native(Address),
    Call { call: Call, is_inlined: bool },
}

impl DecodedWalks {
    pub fn new(sampled: SampledWalks, known: &dyn KnownCode, described: &[Arc<Described>]) -> Self {
        let decode = |walk: SampledWalk| {
            let own = described.iter().find(|described| described.walker == walk.walker);
            DecodedWalk::new(walk, known, own.map_or(&[], |described| &described.tables))
        };
        let mut all = Vec::from_iter(sampled.walks.into_iter().map(decode));
        let labels = all
            .pop_if(|walk| walk.sampled.walker == WalkerId::Labels as u8)
            .and_then(|mut it| it.frames.pop());
        Self { all, labels, stack_pointers: sampled.stack_pointers }
    }

    pub fn bytes(&self) -> usize {
        let of_walk = |walk: &DecodedWalk| {
            size_of_val(&walk.sampled.frames[..]) + size_of_val(&walk.frames[..])
        };
        self.all.iter().map(of_walk).sum()
    }

    /// The stretches of the stack that the unwinder must step over.
    pub fn spans(&self) -> &[Span] {
        self.on_stack().map_or(&[], |walk| &walk.sampled.spans)
    }

    /// Whether a call can be told only once the fetcher has read what its code lacks.
    pub fn awaits_later_reads(&self) -> bool {
        let mut frames = self.all.iter().flat_map(|walk| &walk.frames).chain(&self.labels);
        frames.any(|frame| matches!(frame, Frame::Call { call, .. } if call.is_for_later()))
    }

    pub(super) fn labels(&self) -> Option<RuntimeFunction> {
        let Some(Frame::Call { call, .. }) = &self.labels else { return None };
        Some(Arc::unwrap_or_clone(call.function()?.function))
    }

    pub(super) fn on_stack(&self) -> Option<&DecodedWalk> {
        self.all.iter().find(|walk| !walk.sampled.spans.is_empty())
    }
}

impl DecodedWalk {
    fn new(sampled: SampledWalk, known: &dyn KnownCode, tables: &[u8]) -> Self {
        let count = sampled.frames.len();
        let (mut frames, mut starts) = (Vec::with_capacity(count), Vec::with_capacity(count + 1));
        let (mut calls, mut has_callee) = (Vec::new(), false);
        for &SampledFrame { code, instruction, anchor } in &sampled.frames {
            starts.push(frames.len() as u32);
            if anchor == SampledFrame::NATIVE {
                frames.push(Frame::Native(Address(code)));
                continue;
            }
            match known.get(code) {
                Some(code) => {
                    code.add_calls(&CallSite { instruction, has_callee, known, tables }, &mut calls)
                }
                None => calls.push(Call::Unknown),
            }
            has_callee |= !calls.is_empty();
            let inlined = calls.len().saturating_sub(1);
            let frame = |(index, call)| Frame::Call { call, is_inlined: index < inlined };
            frames.extend(calls.drain(..).enumerate().map(frame));
        }
        starts.push(frames.len() as u32);
        Self { sampled, frames, starts }
    }

    /// What these of the sampled frames stand for.
    pub fn frames_of(&self, sampled: Range<usize>) -> &[Frame] {
        let range = self.starts.get(sampled.start).zip(self.starts.get(sampled.end));
        let frames = range.and_then(|(&start, &end)| self.frames.get(start as usize..end as usize));
        frames.unwrap_or_default()
    }
}
