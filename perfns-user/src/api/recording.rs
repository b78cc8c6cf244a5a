//! The library's way into a recording.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::ensure;

use super::{Error, Sample};
use crate::containers::relative_path;
use crate::profile::{self, Functions, NamedSample, SymbolOptions};
use crate::replay::Replay;
use crate::sys::Pid;

/// A perf.data file, or an agent's folder.
pub struct Recording(Replay);

/// Which samples to read. A sample must match one value of each kind that is given.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Filter(profile::Filter);

/// How reading went.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Summary {
    /// The samples that were visited.
    pub samples: u64,
    /// Samples that the recorder lost.
    pub lost_samples: u64,
    /// Other records that it lost. Samples near those have fewer names.
    pub lost_records: u64,
    /// How often the kernel paused sampling, because it came too fast.
    pub throttles: u64,
    /// Why a file could be read only in part, as when it is cut short. One sentence for each.
    pub damage: Vec<String>,
    /// The visitor stopped the reading, so the rest says nothing of what came after.
    pub was_stopped: bool,
}

impl Summary {
    /// Whether all was read, and nothing was lost or damaged.
    pub fn is_complete(&self) -> bool {
        (self.lost_samples, self.lost_records, self.throttles) == (0, 0, 0)
            && self.damage.is_empty()
            && !self.was_stopped
    }
}

impl Filter {
    /// From this time on.
    pub fn since(mut self, time: SystemTime) -> Self {
        self.0.since = Some(nanoseconds(time));
        self
    }

    /// Before this time.
    pub fn until(mut self, time: SystemTime) -> Self {
        self.0.until = Some(nanoseconds(time));
        self
    }

    /// A container, by its name, its id or the start of its id.
    pub fn container(mut self, name: &str) -> Self {
        self.0.containers.push(name.into());
        self
    }

    /// A Kubernetes pod, as `NAME` or `NAMESPACE/NAME`.
    pub fn pod(mut self, name: &str) -> Self {
        self.0.pods.push(name.into());
        self
    }

    /// A cgroup and those below it.
    pub fn cgroup(mut self, path: impl AsRef<Path>) -> Self {
        self.0.cgroups.push(relative_path(path.as_ref()));
        self
    }

    /// Threads of this name.
    pub fn comm(mut self, name: &str) -> Self {
        self.0.comms.push(name.into());
        self
    }

    /// A process.
    pub fn pid(mut self, pid: Pid) -> Self {
        self.0.pids.push(pid);
        self
    }

    /// A thread.
    pub fn tid(mut self, tid: Pid) -> Self {
        self.0.tids.push(tid);
        self
    }
}

fn nanoseconds(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_nanos().try_into().unwrap_or(i64::MAX))
}

impl Recording {
    /// Opens the recording and checks its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::open_filtered(path, Filter::default())
    }

    /// The same, for only some samples. A folder's segments from other times are not even opened.
    pub fn open_filtered(path: impl AsRef<Path>, filter: Filter) -> Result<Self, Error> {
        let filter = profile::Filter { keeps_idle: true, ..filter.0 };
        Replay::open(path.as_ref().into(), filter, SymbolOptions::default())
            .map(Self)
            .map_err(Error)
    }

    /// Calls `visit` with each sample, in time order. Of a damaged file it visits the sound part,
    /// and succeeds: [`Self::read`] says whether that happened.
    pub fn for_each_sample(self, mut visit: impl FnMut(Sample<'_, '_>)) -> Result<(), Error> {
        self.read(|sample| {
            visit(sample);
            ControlFlow::Continue(())
        })
        .map(drop)
    }

    /// Calls `visit` with each sample, in time order, until it breaks.
    pub fn read(
        self,
        mut visit: impl FnMut(Sample<'_, '_>) -> ControlFlow<()>,
    ) -> Result<Summary, Error> {
        let mut was_stopped = false;
        let mut sink = self.0.naming_sink(|named: &mut NamedSample<'_>, functions: &Functions| {
            was_stopped = visit(Sample { named, functions }).is_break();
            ensure!(!was_stopped, "the visitor has stopped");
            Ok(())
        });
        let damage = self.0.feed(&mut sink).and_then(|damage| sink.conclude().map(|()| damage));
        let profile::Summary { samples, lost_samples, throttles, losses, .. } = sink.summary;
        let damage = if was_stopped { Vec::new() } else { damage.map_err(Error)? };
        let lost_records = losses.side_band.saturating_add(losses.tracker_records());
        Ok(Summary { samples, lost_samples, lost_records, throttles, damage, was_stopped })
    }
}
