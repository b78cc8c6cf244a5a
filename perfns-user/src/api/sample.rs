//! A sample, as the library shows it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use crate::model::{Container, Thread, WaitReason};
use crate::profile::{CodeKind, Functions, NamedSample};
use crate::sys::Text;

/// One sample, with its thread as it was at that moment.
pub struct Sample<'a, 'b> {
    pub(super) named: &'a mut NamedSample<'b>,
    pub(super) functions: &'a Functions,
}

/// One function on a sample's stack.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Frame<'a> {
    /// Demangled. `None` if it is not known.
    pub symbol: Option<&'a Text>,
    /// The path under the thread's own root.
    pub file: &'a Text,
    /// Whose code it is.
    pub kind: FrameKind,
    /// Why there is no symbol.
    pub unnamed: Option<Unnamed>,
}

/// Whose code a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FrameKind {
    /// A program's or a library's.
    User,
    /// The kernel's.
    Kernel,
    /// A language runtime has generated it, or interprets it.
    Jit,
}

/// Why a frame has no name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Unnamed {
    /// A stable word, such as `stripped`. It is the `reason` of `script --json`.
    pub reason: &'static str,
    /// The cause, for people.
    pub explanation: &'static str,
    /// What to do about it.
    pub fix: &'static str,
}

impl Sample<'_, '_> {
    /// Nanoseconds on CLOCK_MONOTONIC.
    pub fn time_ns(&self) -> u64 {
        self.named.time
    }

    /// The time of day. Stock perf records it only with `-k`.
    pub fn wall_time(&self) -> Option<SystemTime> {
        UNIX_EPOCH.checked_add(Duration::from_nanos(self.named.wall_time?.try_into().ok()?))
    }

    /// The name of the event that took it, such as `cpu-clock`.
    pub fn event(&self) -> &str {
        &self.named.event.counter.name
    }

    /// The CPU that it was taken on, if that was recorded.
    pub fn cpu(&self) -> Option<u32> {
        self.named.cpu
    }

    /// How many of its event's counts the sample stands for.
    pub fn period(&self) -> u64 {
        self.named.period
    }

    /// For the event `offcpu-time`, why the thread did not run: `sleep`, `io`, `runqueue` or
    /// `throttled`. The period is then in nanoseconds.
    pub fn wait(&self) -> Option<&'static str> {
        self.named.wait.map(WaitReason::name)
    }

    /// For a thread that was asleep, and for the event `task-wait`: `lock`, `gil`, `condition`,
    /// `socket`, `pipe`, `poll`, `timer`, `child`, `disk` or `other`.
    pub fn waits_for(&self) -> Option<&'static str> {
        self.named.waits_for.map(|kind| kind.name())
    }

    /// The name that the thread's runtime gave it. Only a recording with waits has it.
    pub fn thread_name(&self) -> Option<&Text> {
        self.named.thread_name
    }

    /// `None` for the idle task, and for a task outside the recorder's pid namespace.
    pub fn thread(&mut self) -> Option<&mut Thread> {
        self.named.thread.as_deref_mut()
    }

    /// The container that the thread was in.
    pub fn container(&self) -> Option<&Container> {
        self.named.container()
    }

    /// Whether the stack reaches the thread's first function. `None` if there is no user stack.
    pub fn is_complete(&self) -> Option<bool> {
        self.named.is_complete
    }

    /// The stack, leaf first.
    pub fn frames(&self) -> impl Iterator<Item = Frame<'_>> {
        let functions = self.named.frames.iter().map(|frame| &self.functions[frame.function]);
        functions.map(|function| Frame {
            symbol: function.name.as_ref().ok(),
            file: &function.module.path,
            kind: match function.module.kind {
                CodeKind::User => FrameKind::User,
                CodeKind::Kernel => FrameKind::Kernel,
                CodeKind::Jit => FrameKind::Jit,
            },
            unnamed: function.name.as_ref().err().map(|reason| {
                let (reason, explanation, fix) = reason.explanation();
                Unnamed { reason, explanation, fix }
            }),
        })
    }
}
