//! How a runtime says what its functions wait for, and which of its tasks perfns cannot read.
//!
//! A pattern is a function's name, or `NAME in FILE`. In both, `*` stands for any text.

use crate::model::WaitsFor;

/// Rules are applied from a stack's leaf up to the program's own function, starting from `Other`.
pub struct WaitRule {
    pub kind: WaitsFor,
    /// The rule holds only if the callees have come to one of these. So a queue that is built on a
    /// lock is a queue, and a page fault in it is still a wait for the disk.
    pub over: &'static [WaitsFor],
    pub patterns: &'static [&'static str],
}

impl WaitRule {
    /// For functions whose callees tell nothing.
    pub const fn new(kind: WaitsFor, patterns: &'static [&'static str]) -> Self {
        Self { kind, over: &[WaitsFor::Other], patterns }
    }

    pub const fn over(self, over: &'static [WaitsFor]) -> Self {
        Self { over, ..self }
    }
}

/// Things that wait without a thread of their own.
pub struct TaskKind {
    /// In the plural, as part of a sentence.
    pub title: &'static str,
    /// For the functions of their scheduler.
    pub patterns: &'static [&'static str],
    /// Whether `Runtime::inspect` reads them, in the versions that it knows.
    pub is_read: bool,
}

impl TaskKind {
    pub const fn unread(title: &'static str, patterns: &'static [&'static str]) -> Self {
        Self { title, patterns, is_read: false }
    }
}
