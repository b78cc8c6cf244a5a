//! The agent. Every one here samples only a cgroup that its test made.

mod config;
mod crashes;
mod fetcher;
mod history;
mod many_stacks;
mod monitoring;
mod profiles;
mod push;
mod recovery;
mod retention;
mod rollups;
mod service;
mod stores;
mod timeline;

use perfns_tests::{Agent, Cgroup, Fixture, Run, Running, Scratch};

/// Enough samples from little work, and a rotation that a test can wait for.
const QUICK: &str = "-F 499 --rotate 1s";
/// For many samples of deep stacks, in one segment.
const DEEP: &str = "-F 3999";
const ENOUGH: usize = 20;

/// A folder and a cgroup to sample.
struct Site {
    cgroup: Cgroup,
    scratch: Scratch,
}

impl Site {
    fn new() -> Self {
        let scratch = Scratch::new();
        Self { cgroup: Cgroup::new(&scratch), scratch }
    }

    #[track_caller]
    fn agent(&self, flags: &str) -> Agent<'_> {
        self.scratch.start_agent(&self.cgroup, flags)
    }

    #[track_caller]
    fn run(&self, script: &str) {
        self.scratch.sh(&format!("{}\n{script}", self.cgroup.enter()));
    }

    /// Runs the chain of `tag` once, in a container whose program is `/app`.
    #[track_caller]
    fn burn(&self, tag: &str) {
        self.scratch.install_runtime();
        self.scratch.burner(&format!("{tag}/app"), tag);
        self.run(&format!("./contain {tag} /app 200"));
    }

    /// Runs the chain of `tag` in `cgroup` now and then, until the result is dropped.
    fn keep_burning(&self, cgroup: &Cgroup, tag: &str) -> Running {
        self.scratch.burner(tag, tag);
        let script = format!("{}; while ./{tag} 20; do sleep 0.1; done", cgroup.enter());
        self.scratch.shell(&script).start()
    }

    /// Makes deep stacks that are all distinct, until the result is dropped.
    fn start_thicket(&self, cgroup: &Cgroup) -> Running {
        self.scratch.install("thicket", &Fixture::c("thicket.c"));
        self.scratch.shell(&format!("{}; exec ./thicket", cgroup.enter())).start()
    }

    /// Has the agent take at least so many samples of such stacks.
    #[track_caller]
    fn grow_thicket(&self, agent: &Agent, samples: u32) {
        let _workload = self.start_thicket(&self.cgroup);
        let taken = || agent.metrics().value("perfns_samples_total");
        agent.wait_until("enough samples", || taken() >= samples.into());
    }

    /// Waits until the folder shows named samples of `tag`.
    #[track_caller]
    fn wait_for_names(&self, agent: &Agent, tag: &str) {
        agent.wait_until("named samples", || {
            let samples = self.scratch.history().samples_so_far().tagged(tag);
            samples.matching(|sample| sample.leaf().symbol.is_some()).len() >= ENOUGH
        });
    }

    /// Waits until the segment that is open now has been finished.
    #[track_caller]
    fn wait_for_rotation(&self, agent: &Agent) {
        agent.wait_for_segments(self.scratch.segments().len());
    }
}
