//! Queues the questions to /proc about processes and threads whose start was not seen.

use std::collections::VecDeque;

use crate::capture::{Fetcher, Request};
use crate::clock;
use crate::ids::Ids;
use crate::procfs::{self, Proof, Subject};
use crate::sampler::Target;

/// More at once would only have the fetcher start more threads.
const MAX_UNDER_WAY: usize = 8;

pub struct Listings {
    queued: VecDeque<Request>,
    under_way: usize,
    /// The command's mappings go at its exec, before it is sampled.
    awaits_command: bool,
}

impl Listings {
    /// Without the tracker, this starts with every thread of the target.
    pub fn new(target: &Target, has_tracker: bool) -> Self {
        let existing = if has_tracker { Vec::new() } else { existing_threads(target) };
        let proof = Proof::AliveAt(clock::since_boot());
        let mut queued = VecDeque::new();
        for process in existing.chunk_by(|a, b| a.pid == b.pid) {
            // The last thread, because a leader that has exited lists no mappings.
            queued.extend(process.last().map(|&ids| Request::Listing(Subject::new(ids, proof))));
            queued.extend(process.iter().map(|&ids| Request::Describe(Subject::new(ids, proof))));
        }
        Self { queued, under_way: 0, awaits_command: matches!(target, Target::Command { .. }) }
    }

    pub fn begin(&mut self) {
        self.awaits_command = false;
    }

    pub fn ask_for_mappings(&mut self, subject: Subject) {
        if !self.awaits_command {
            self.queued.push_back(Request::Listing(subject));
        }
    }

    pub fn ask_for_description(&mut self, subject: Subject) {
        self.queued.push_back(Request::Describe(subject));
    }

    pub fn send_some(&mut self, fetcher: &mut Fetcher) {
        while self.under_way < MAX_UNDER_WAY
            && let Some(request) = self.queued.pop_front()
        {
            self.under_way += 1;
            fetcher.send(&request);
        }
    }

    pub fn answered(&mut self) {
        self.under_way -= 1;
    }

    pub fn is_busy(&self) -> bool {
        self.under_way > 0 || !self.queued.is_empty()
    }
}

fn existing_threads(target: &Target) -> Vec<Ids> {
    let threads = |pid| {
        procfs::threads_of(pid).unwrap_or_default().into_iter().map(move |tid| Ids { pid, tid })
    };
    match target {
        Target::Processes(pids) => pids.iter().copied().flat_map(threads).collect(),
        Target::Threads(ids) => ids.clone(),
        Target::Machine => {
            procfs::processes().unwrap_or_default().into_iter().flat_map(threads).collect()
        }
        // Each is looked up at its first sample.
        Target::Command { .. } | Target::Cgroups(_) => Vec::new(),
    }
}
