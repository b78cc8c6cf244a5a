//! The recorder's side: asks the fetcher to probe each process, and keeps what came of it.

use super::cost;
use super::functions::is_allocator_library;
use crate::capture::asking::protocol::{Fetcher, Request};
use crate::capture::task_proc::ThreadRef;
use crate::model::Mapping;
use crate::sys::clock::{SECOND, Time};

#[derive(Default)]
pub struct Probes {
    /// The ids of the programs, if allocators are probed.
    programs: Option<[u32; 2]>,
    cost_of_a_call: Option<Time>,
    /// The calls that it took to measure that.
    own_calls: u64,
    unanswered: usize,
    /// Why some process has no probes.
    problem: Option<String>,
}

impl Probes {
    /// `count_calls` gives how many calls the programs have seen.
    pub fn start(&mut self, programs: [u32; 2], count_calls: impl Fn() -> u64) {
        (self.programs, self.cost_of_a_call) = (Some(programs), cost::of_a_call(programs));
        self.own_calls = count_calls();
    }

    /// What the probes have cost, as part of a sentence. `None` if there are none.
    pub fn describe(&self, calls: u64) -> Option<String> {
        let calls = self.programs.map(|_| calls.saturating_sub(self.own_calls))?;
        let cost = self.cost_of_a_call.map(|cost| (cost * calls) as f64 / SECOND as f64);
        let cost = cost.map(|seconds| format!(" by at least {seconds:.2} s of CPU"));
        let problem = self.problem.as_ref().map(|reason| format!(" (some are missing: {reason})"));
        let (cost, problem) = (cost.unwrap_or_default(), problem.unwrap_or_default());
        Some(format!("uprobes slowed {calls} calls down{cost}{problem}"))
    }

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
                (0, Some("they had to be set again, and earlier blocks were given up".into()));
        }
        self.programs.is_some()
    }

    pub fn is_busy(&self) -> bool {
        self.unanswered > 0
    }
}
