//! The kinds of notes.

use std::ops::Range;
use std::sync::Arc;

use anyhow::Result;

use crate::model::{
    CgroupId, CgroupInfo, Description, Fact, FileId, FileOffset, JitChange, JitEntry, JitId,
    Losses, Origin, Reason, RunInfo, RuntimeFunction, SourceFrame, Symbol, ThreadKey, Usage,
};
use crate::sys::Text;
use crate::sys::clock::Time;

#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    Start(RunInfo),
    /// Takes its place among the kernel's records. Every other note holds for the whole file.
    Fact(Time, Fact),
    /// A later note on the same file replaces an earlier one.
    File(FileId, Result<u32, Reason>),
    Object(u32, Origin, Description),
    Symbol(u32, Symbol),
    /// The source line and the inlined functions at an offset, innermost first.
    Sources(u32, FileOffset, Vec<SourceFrame>),
    /// The code that a signal handler returns to.
    SignalReturn(u32, FileOffset),
    /// The process has a perf map or a jitdump.
    JitFound(JitId),
    Jit(JitId, JitEntry),
    JitChange(JitId, JitChange),
    RuntimeFunction(u32, Arc<RuntimeFunction>),
    /// A list that samples refer to by its number. Each frame is a position, a function and a line.
    RuntimeFrames(u32, Vec<(u32, u32, u32)>, FrameDetails),
    /// The name that a thread's runtime had for it at this time.
    ThreadName(ThreadKey, Time, Text),
    Cgroup(CgroupId, CgroupInfo),
    Usage(CgroupId, Time, Usage),
    /// Totals so far. Lost samples are in perf's own records.
    Losses(Losses),
    /// The time in which samples were being taken, as far as the file has them.
    Recorded(Range<Time>),
    /// The recorder finished the file.
    End,
}

/// What else there is to say of the frames in a list.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FrameDetails {
    /// The indices of those that replace an address.
    pub replacing: Vec<u32>,
    pub inlined: Vec<u32>,
    /// Each one's column, up to the last that has any.
    pub columns: Vec<u32>,
}
