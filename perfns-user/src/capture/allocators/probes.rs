//! The recorder's side: asks the fetcher to probe each process, and keeps what came of it.

use super::functions::is_allocator_library;
use crate::capture::asking::protocol::{Fetcher, Request};
use crate::capture::task_proc::ThreadRef;
use crate::model::Mapping;

#[derive(Default)]
pub struct Probes {
    /// The ids of the programs, if allocators are probed.
    pub programs: Option<[u32; 2]>,
    unanswered: usize,
    /// Why some process has no probes.
    pub problem: Option<String>,
}

impl Probes {
    /// Asking again does no harm.
    pub(in crate::capture) fn ask(&mut self, fetcher: &mut dyn Fetcher, thread: ThreadRef) {
        if let Some(programs) = self.programs {
            self.unanswered += 1;
            fetcher.send(Request::Probe { thread, programs });
        }
    }

    pub(in crate::capture) fn wants(&self, mapping: &Mapping) -> bool {
        self.programs.is_some() && is_allocator_library(mapping)
    }

    pub(in crate::capture) fn answered(&mut self, problem: Option<String>) {
        self.unanswered = self.unanswered.saturating_sub(1);
        self.problem = self.problem.take().or(problem);
    }

    /// The probes end with the fetcher that holds them. Returns whether there were any.
    pub(in crate::capture) fn lose(&mut self) -> bool {
        if self.programs.is_some() {
            (self.unanswered, self.problem) =
                (0, Some("the fetcher, which held them, was lost".into()));
        }
        self.programs.is_some()
    }

    pub fn is_busy(&self) -> bool {
        self.unanswered > 0
    }
}
