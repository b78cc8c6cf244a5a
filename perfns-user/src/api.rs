//! The library's way into a recording.

use std::path::Path;

use crate::containers::Container;
use crate::model::Thread;
use crate::replay::{Functions, Replay, Resolved};
use crate::text::Text;

/// Why a recording could not be read. Its message names the cause and the fix.
#[derive(Debug)]
pub struct Error(anyhow::Error);

impl std::error::Error for Error {}

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{:#}", self.0)
    }
}

/// A perf.data file, or an agent's folder.
pub struct Recording(Replay);

impl Recording {
    /// Opens the recording and checks its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Replay::open(path.as_ref().into(), Default::default(), Default::default())
            .map(Self)
            .map_err(Error)
    }

    /// Calls `visit` with each sample, in time order.
    pub fn for_each_sample(mut self, mut visit: impl FnMut(Sample<'_, '_>)) -> Result<(), Error> {
        let mut each = |resolved: &mut Resolved<'_>, functions: &Functions| {
            visit(Sample { resolved, functions });
            Ok(())
        };
        self.0.keep_idle();
        self.0.run(&mut each).map(drop).map_err(Error)
    }
}

/// One sample, with its thread as it was at that moment.
pub struct Sample<'a, 'b> {
    resolved: &'a mut Resolved<'b>,
    functions: &'a Functions,
}

/// One function on a sample's stack.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// Demangled. `None` if it is not known.
    pub symbol: Option<&'a Text>,
    /// The path under the thread's own root.
    pub file: &'a Text,
}

impl Sample<'_, '_> {
    /// Nanoseconds on CLOCK_MONOTONIC.
    pub fn time_ns(&self) -> u64 {
        self.resolved.time
    }

    /// How many of its event's counts the sample stands for.
    pub fn period(&self) -> u64 {
        self.resolved.period
    }

    /// `None` for the idle task, and for a task outside the recorder's pid namespace.
    pub fn thread(&mut self) -> Option<&mut Thread> {
        self.resolved.thread.as_deref_mut()
    }

    /// The container that the thread was in.
    pub fn container(&self) -> Option<&Container> {
        self.resolved.container()
    }

    /// The stack, leaf first.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        let functions = self.resolved.frames.iter().map(|frame| &self.functions[frame.function]);
        functions.map(|function| Frame {
            symbol: function.name.as_ref().ok(),
            file: &function.module.path,
        })
    }
}
