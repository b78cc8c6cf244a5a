//! The names that runtimes have given their threads, which the kernel has only in part or not at all.

use rustc_hash::FxHashMap;

use super::nsinfo::Identity;
use crate::sys::clock::Time;
use crate::sys::{Pid, Text};

/// One thread that runs one program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ThreadKey {
    pub tid: Pid,
    pub start_time: u64,
    pub exec_count: u64,
}

impl ThreadKey {
    pub fn new(tid: Pid, Identity { start_time, exec_count, .. }: Identity) -> Self {
        Self { tid, start_time, exec_count }
    }
}

/// Each thread's names in order, with the times at which they were first seen.
#[derive(Default)]
pub struct ThreadNames(FxHashMap<ThreadKey, Vec<(Time, Text)>>);

impl ThreadNames {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, thread: ThreadKey, time: Time, name: Text) {
        let names = self.0.entry(thread).or_default();
        if names.last().is_none_or(|(_, last)| *last != name) {
            names.push((time, name));
        }
    }

    /// A thread's first name holds from its start.
    pub fn at(&self, thread: ThreadKey, time: Time) -> Option<&(Time, Text)> {
        let names = self.0.get(&thread)?;
        names.get(names.partition_point(|(since, _)| *since <= time).saturating_sub(1))
    }

    /// Keeps the last name of each thread that lives.
    pub fn tidy(&mut self, lives: impl Fn(ThreadKey) -> bool) {
        self.0.retain(|&thread, names| {
            names.drain(..names.len().saturating_sub(1));
            lives(thread)
        });
    }
}
