//! Has the lines counted of the scripts that are too long for a sample to copy.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{Fetcher, Request, ThreadRef};
use crate::runtimes::{Lines, Script};
use crate::sys::Pid;
use crate::sys::clock::{self, SECOND, Time};

/// Samples wait no longer than this for their lines.
const PATIENCE: Time = SECOND;
const MAX_ASKED_PER_PROCESS: usize = 128;

/// By the scripts' keys.
#[derive(Default)]
pub struct Sources(FxHashMap<u64, (Arc<Script>, Pid, Time)>);

impl Sources {
    pub(super) fn ask(
        &mut self,
        fetcher: &mut dyn Fetcher,
        key: u64,
        script: &Arc<Script>,
        thread: ThreadRef,
    ) {
        let pid = thread.ids.pid;
        let asked = || self.0.values().filter(|(_, of, _)| *of == pid).count();
        if let Some(source) = script.source.filter(|_| asked() < MAX_ASKED_PER_PROCESS) {
            self.0.insert(key, (script.clone(), pid, clock::now()));
            fetcher.send(Request::Lines(key, thread, source));
        }
    }

    pub(super) fn arrived(&mut self, key: u64, lines: Option<Lines>) {
        if let Some(((script, ..), lines)) = self.0.remove(&key).zip(lines) {
            script.set_lines(lines);
        }
    }

    pub fn are_awaited(&self, pid: Pid) -> bool {
        self.0.values().any(|&(_, of, asked_at)| of == pid && clock::now() < asked_at + PATIENCE)
    }
}
