//! Opens the rings and the events for each CPU, thread or cgroup of the target.

use std::os::fd::{AsFd, OwnedFd};

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::doorbell::Doorbell;
use super::ring_reader::{Placement, RingReader, Role};
use super::{OpenCounter, RingKey, Sampler, Target};
use crate::model::CgroupId;
use crate::sys::{EventScope, Pid, bpf, procfs};

impl Sampler {
    /// Opens whatever a CPU-wide target lacks on this CPU.
    pub(super) fn open_cpu(&mut self, cpu: u32) -> Result<()> {
        self.add_cpu_rings(EventScope::Everyone, cpu, true)?;
        let Target::Cgroups(cgroups) = &self.target else {
            return self.attach(EventScope::Everyone, cpu, None, true);
        };
        // One that fails keeps no other from its turn.
        cgroups
            .clone()
            .iter()
            .map(|cgroup| {
                self.attach(EventScope::Cgroup(cgroup.folder.as_fd()), cpu, Some(cgroup.id), true)
            })
            .fold(Ok(()), Result::and)
    }

    pub(super) fn open_threads(&mut self, cpus: &[u32]) -> Result<()> {
        const MAX_ROUNDS: usize = 8;
        let shares_rings = self.target.inherits() || self.config.needs_an_event_per_cpu();
        for &cpu in cpus {
            let opened = self.add_cpu_rings(EventScope::Ourselves, cpu, shares_rings);
            self.failures.tolerate(cpu, opened)?;
        }
        let mut attached = FxHashSet::default();
        // A thread that starts meanwhile has no events unless its creator already had them.
        for round in 0..MAX_ROUNDS {
            let mut new = self.target_threads();
            new.retain(|(tid, _)| attached.insert(*tid));
            self.may_sample_twice |= round > 0 && !new.is_empty();
            for &(tid, is_sampled) in &new {
                for &cpu in cpus {
                    let opened =
                        self.attach(EventScope::Thread(tid), cpu, None, is_sampled && shares_rings);
                    self.failures.tolerate(cpu, opened)?;
                }
                if is_sampled && !self.target.inherits() {
                    self.open_thread_ring(tid, !shares_rings)?;
                }
            }
            if new.is_empty() {
                break;
            }
        }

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

    fn placement<'a>(&self, owner: EventScope<'a>, cpu: Option<u32>) -> Placement<'a> {
        let may_shrink = self.config.pages.is_none();
        let pages = self.ring_sizes.samples;
        Placement { owner, cpu, pages, may_shrink, wake_at_once: false }
    }

    fn add_cpu_rings(&mut self, owner: EventScope<'_>, cpu: u32, with_samples: bool) -> Result<()> {
        let samples = self.placement(owner, Some(cpu));
        let side_band = Placement {
            pages: self.ring_sizes.side_band,
            // The tracker wakes the reader for the mappings that cannot wait, which are few.
            wake_at_once: self.sample_hook.is_none(),
            ..samples
        };
        if !self.readers.contains_key(&RingKey::SideBand(cpu)) {
            let ring = RingReader::new(&self.side_band_attr, side_band, &self.waker)?;
            self.readers.extend(ring.map(|ring| (RingKey::SideBand(cpu), ring)));
        }
        if with_samples
            && self.is_chosen(cpu)
            && !self.readers.contains_key(&RingKey::CpuSamples(cpu))
        {
            let ring = RingReader::new(&self.sample_attrs[0], samples, &self.waker)?;
            self.readers.extend(ring.map(|ring| (RingKey::CpuSamples(cpu), ring)));
        }
        Ok(())
    }

    fn is_chosen(&self, cpu: u32) -> bool {
        self.config.cpus.as_ref().is_none_or(|chosen| chosen.contains(&cpu))
    }

    /// Its event is CPU-wide, but gets only what the sample program writes for the target's events.
    pub(super) fn open_unwound_ring(&mut self, cpu: u32) -> Result<()> {
        let outputs = self.sample_hook.as_ref().and_then(|hook| hook.outputs.as_ref());
        let is_wanted = self.is_chosen(cpu) && !self.readers.contains_key(&RingKey::Unwound(cpu));
        let Some(outputs) = outputs.filter(|_| is_wanted) else { return Ok(()) };
        let ring = self.open_output(outputs, cpu, self.ring_sizes.unwound)?;
        self.readers.extend(ring.map(|ring| (RingKey::Unwound(cpu), ring)));
        let for_waits = self.sample_hook.as_ref().and_then(|hook| hook.for_waits.as_ref());
        if let Some([doorbells, spares]) = for_waits {
            self.doorbells.insert(cpu, Doorbell::open(doorbells.as_fd(), cpu)?);
            if self.config.has_doorbells() {
                let ring = self.open_output(spares, cpu, self.ring_sizes.spare_waits)?;
                self.readers.extend(ring.map(|ring| (RingKey::SpareWaits(cpu), ring)));
            }
        }
        Ok(())
    }

    /// A ring that programs write to through `array`.
    fn open_output(&self, array: &OwnedFd, cpu: u32, pages: usize) -> Result<Option<RingReader>> {
        let (attr, scope) = (self.config.unwound_attr(), EventScope::Everyone);
        let place = Placement { pages, ..self.placement(scope, Some(cpu)) };
        let Some(mut ring) = RingReader::new(&attr, place, &self.waker)? else { return Ok(None) };
        if let Some(event) =
            ring.add(&attr, "bpf-output", scope, Some(cpu), Role { cgroup: None, counter: 0 })?
        {
            bpf::set_event(array.as_fd(), cpu, event.as_fd())?;
        }
        Ok(Some(ring))
    }

    /// Gives the thread a ring, whose hang-up tells of its exit even if it gets no samples.
    fn open_thread_ring(&mut self, tid: Pid, with_samples: bool) -> Result<()> {
        let mut place = self.placement(EventScope::Thread(tid), None);
        if !with_samples {
            place.pages = 1;
        }
        let Some(ring) = RingReader::new(&self.sample_attrs[0], place, &self.waker)? else {
            return Ok(());
        };
        self.readers.insert(RingKey::ThreadSamples(tid), ring);
        if with_samples {
            self.add_sample_events(
                RingKey::ThreadSamples(tid),
                EventScope::Thread(tid),
                None,
                None,
            )?;
        }
        Ok(())
    }

    fn attach(
        &mut self,
        scope: EventScope<'_>,
        cpu: u32,
        cgroup: Option<CgroupId>,
        with_samples: bool,
    ) -> Result<()> {
        let role = Role { cgroup, counter: 0 };
        if let Some(reader) = self.readers.get_mut(&RingKey::SideBand(cpu))
            && !(self.target.is_cpu_wide() && reader.has(role))
            && let Some(event) =
                reader.add(&self.side_band_attr, "dummy", scope, Some(cpu), role)?
            && self.side_band_attr.enable_on_exec() == 0
        {
            event.set_enabled(true)?;
        }
        if with_samples {
            self.add_sample_events(RingKey::CpuSamples(cpu), scope, Some(cpu), cgroup)?;
        }
        Ok(())
    }

    pub(super) fn add_sample_events(
        &mut self,
        key: RingKey,
        scope: EventScope<'_>,
        cpu: Option<u32>,
        cgroup: Option<CgroupId>,
    ) -> Result<()> {
        let Some(reader) = self.readers.get_mut(&key) else { return Ok(()) };
        for (index, (attr, counter)) in
            self.sample_attrs.iter().zip(&self.config.counters).enumerate()
        {
            let role = Role { cgroup, counter: index };
            let (mut attr, is_of_thread) = (*attr, matches!(scope, EventScope::Thread(_)));
            if !is_of_thread && reader.has(role) {
                continue;
            }
            let is_shared = !is_of_thread && !self.target.is_cpu_wide();
            if is_shared {
                attr.set_inherit(0);
                attr.set_enable_on_exec(0);
            }
            let Some(event) = reader.add(&attr, &counter.name, scope, cpu, role)? else {
                continue;
            };
            let fixed_period = (attr.freq() == 0).then_some(attr.sample_period);
            self.counter_of_id.insert(event.id()?, OpenCounter { index, fixed_period, is_shared });
            if let Some(hook) = &self.sample_hook {
                event.run_with_each_sample(hook.program.as_fd())?;
            }
            if self.is_sampling {
                event.set_enabled(true)?;
            }
        }
        Ok(())
    }
}
