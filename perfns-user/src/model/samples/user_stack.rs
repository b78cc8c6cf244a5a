//! The part of a thread's stack that has yet to be unwound. It is never written to disk.

use std::ops::Range;
use std::sync::Arc;

use perfns_common::unwind::{Cursor, StackMemory};

#[derive(Clone, Debug, PartialEq)]
pub struct UserStack {
    /// At the sample's last frame.
    pub cursor: Cursor,
    pub memory: StackCopy,
    /// The rule that the sample program lacked there: the key of the code, and the offset in it.
    pub lacking: Option<(u64, u64)>,
    /// The instructions there, if they were generated and the sample program had no rule for them.
    pub code: Option<SampledCode>,
}

impl UserStack {
    pub fn new(cursor: Cursor, memory: StackCopy) -> Self {
        Self { cursor, memory, lacking: None, code: None }
    }
}

/// A copy of generated code around one place.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SampledCode {
    /// The key under which the sample program looks for that place's rule.
    pub key: u64,
    pub start: u64,
    pub bytes: Vec<u8>,
}

/// Where a runtime's generated functions have a frame pointer of their own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FramePointers {
    /// Except in their prologues and epilogues.
    Everywhere,
    /// In those that call another.
    AtCalls,
    /// Nowhere: it is the code of PCRE's JIT, whose register points to the arguments in its caller's frame.
    IntoCaller,
    Unknown,
}

/// Stretches of a stack, each with its address, in the order of those.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StackCopy(Vec<(u64, Arc<[u8]>)>);

impl StackCopy {
    pub fn new(start: u64, bytes: &[u8]) -> Self {
        Self(vec![(start, bytes.into())])
    }

    /// `start` must not be below what is there.
    pub fn push(&mut self, start: u64, bytes: Arc<[u8]>) {
        self.0.push((start, bytes));
    }

    pub fn stretches(&self) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().map(|(start, bytes)| *start..start.saturating_add(bytes.len() as u64))
    }

    /// From this address to the end of its stretch.
    pub fn bytes_at(&self, address: u64) -> &[u8] {
        let before = &self.0[..self.0.partition_point(|(start, _)| *start <= address)];
        let rest = before.last().and_then(|(start, bytes)| bytes.get((address - start) as usize..));
        rest.unwrap_or_default()
    }
}

impl StackMemory for StackCopy {
    fn word(&mut self, address: u64) -> u64 {
        self.bytes_at(address & !7).first_chunk().map_or(0, |word| u64::from_le_bytes(*word))
    }
}
