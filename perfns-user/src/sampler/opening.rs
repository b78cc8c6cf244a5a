//! Opens the rings and the events for each CPU, thread or cgroup of the target.

use std::os::fd::AsFd;

use anyhow::{Result, ensure};
use rustc_hash::FxHashSet;

use super::stream::{Placement, Stream};
use super::sys::Subject;
use super::{RingKey, Sampler, Target};
use crate::ids::{CgroupId, Pid};
use crate::procfs;

impl Sampler {
    pub(super) fn open_cpu(&mut self, cpu: u32) -> Result<()> {
        self.add_cpu_rings(Subject::Everyone, cpu, true)?;
        let Target::Cgroups(cgroups) = &self.target else {
            return self.attach(Subject::Everyone, cpu, None, true);
        };
        let cgroups: Vec<_> =
            cgroups.iter().map(|cgroup| (cgroup.id, cgroup.folder.try_clone())).collect();
        cgroups.into_iter().try_for_each(|(id, folder)| {
            self.attach(Subject::Cgroup(folder?.as_fd()), cpu, Some(id), true)
        })
    }

    pub(super) fn open_threads(&mut self, cpus: &[u32]) -> Result<()> {
        const MAX_ROUNDS: usize = 8;
        // A ring of a thread's own cannot be limited to some CPUs.
        let shares_rings = self.target.inherits() || self.config.cpus.is_some();
        cpus.iter()
            .try_for_each(|&cpu| self.add_cpu_rings(Subject::Ourselves, cpu, shares_rings))?;
        let mut attached = FxHashSet::default();
        // A thread that starts meanwhile has no events unless its creator already had them.
        for round in 0..MAX_ROUNDS {
            let mut new = self.target_threads();
            new.retain(|(tid, _)| attached.insert(*tid));
            self.may_sample_twice |= round > 0 && !new.is_empty();
            for &(tid, is_sampled) in &new {
                cpus.iter().try_for_each(|&cpu| {
                    self.attach(Subject::Thread(tid), cpu, None, is_sampled && shares_rings)
                })?;
                if is_sampled && !self.target.inherits() {
                    self.open_thread_ring(tid, !shares_rings)?;
                }
            }
            if new.is_empty() {
                break;
            }
        }
        ensure!(
            !self.counter_of_id.is_empty(),
            "the target exited before sampling began: give a running process"
        );
        Ok(())
    }

    /// The threads that need side-band events, and whether each is sampled too.
    fn target_threads(&self) -> Vec<(Pid, bool)> {
        let threads_of = |pid| procfs::threads_of(pid).unwrap_or_default();
        match &self.target {
            Target::Command { pid, .. } => vec![(*pid, true)],
            Target::Processes(pids) => {
                pids.iter().flat_map(|&pid| threads_of(pid)).map(|tid| (tid, true)).collect()
            }
            Target::Threads(chosen) => {
                let siblings = chosen.iter().flat_map(|ids| threads_of(ids.pid));
                siblings.map(|tid| (tid, chosen.iter().any(|ids| ids.tid == tid))).collect()
            }
            Target::Cgroups(_) | Target::Machine => Vec::new(),
        }
    }

    fn placement<'a>(&self, owner: Subject<'a>, cpu: Option<u32>) -> Placement<'a> {
        let may_shrink = self.config.pages.is_none();
        Placement { owner, cpu, pages: self.config.sample_pages(), may_shrink, wake_at_once: false }
    }

    fn add_cpu_rings(&mut self, owner: Subject<'_>, cpu: u32, with_samples: bool) -> Result<()> {
        let samples = self.placement(owner, Some(cpu));
        let side_band = Placement {
            pages: self.config.side_band_pages(),
            wake_at_once: self.config.prompt_side_band,
            ..samples
        };
        let ring = Stream::new(&self.side_band_attr, side_band, &self.waker)?;
        self.streams.extend(ring.map(|ring| (RingKey::SideBand(cpu), ring)));
        if with_samples && self.config.cpus.as_ref().is_none_or(|chosen| chosen.contains(&cpu)) {
            let ring = Stream::new(&self.sample_attrs[0], samples, &self.waker)?;
            self.streams.extend(ring.map(|ring| (RingKey::CpuSamples(cpu), ring)));
        }
        Ok(())
    }

    /// Gives the thread a ring, whose hang-up tells of its exit even if it gets no samples.
    fn open_thread_ring(&mut self, tid: Pid, with_samples: bool) -> Result<()> {
        let mut place = self.placement(Subject::Thread(tid), None);
        if !with_samples {
            place.pages = 1;
        }
        let Some(ring) = Stream::new(&self.sample_attrs[0], place, &self.waker)? else {
            return Ok(());
        };
        self.streams.insert(RingKey::ThreadSamples(tid), ring);
        if with_samples {
            self.add_sample_events(RingKey::ThreadSamples(tid), Subject::Thread(tid), None, None)?;
        }
        Ok(())
    }

    pub(super) fn attach(
        &mut self,
        subject: Subject<'_>,
        cpu: u32,
        cgroup: Option<CgroupId>,
        with_samples: bool,
    ) -> Result<()> {
        if let Some(stream) = self.streams.get_mut(&RingKey::SideBand(cpu))
            && let Some(event) =
                stream.add(&self.side_band_attr, "dummy", subject, Some(cpu), cgroup)?
            && self.side_band_attr.enable_on_exec() == 0
        {
            event.set_enabled(true)?;
        }
        if with_samples {
            self.add_sample_events(RingKey::CpuSamples(cpu), subject, Some(cpu), cgroup)?;
        }
        Ok(())
    }

    fn add_sample_events(
        &mut self,
        key: RingKey,
        subject: Subject<'_>,
        cpu: Option<u32>,
        cgroup: Option<CgroupId>,
    ) -> Result<()> {
        let Some(stream) = self.streams.get_mut(&key) else { return Ok(()) };
        for (index, (attr, counter)) in
            self.sample_attrs.iter().zip(&self.config.counters).enumerate()
        {
            let Some(event) = stream.add(attr, &counter.name, subject, cpu, cgroup)? else {
                continue;
            };
            self.counter_of_id.insert(event.id()?, index);
            if let Some(hook) = &self.sample_hook {
                event.run_with_each_sample(hook.as_fd())?;
            }
            if self.is_sampling {
                event.set_enabled(true)?;
            }
        }
        Ok(())
    }
}
