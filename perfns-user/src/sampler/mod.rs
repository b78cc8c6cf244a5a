//! Opens perf events on the target, and reads their rings.
//!
//! Side-band records have a ring of their own on each CPU. Samples have one on each CPU too, or one
//! for each thread where events are not inherited. A sample program that unwinds has a third.

mod config;
mod doorbell;
mod failures;
mod hotplug;
mod opening;
mod parallel;
mod ring;
mod ring_reader;
mod ring_sizes;
mod shared_events;
mod target;
mod unwound;

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;

use anyhow::Result;
use rustc_hash::FxHashMap;

pub use self::config::{Config, DEFAULT_STACK_BYTES, explain, probe};
use self::doorbell::Doorbell;
use self::failures::Failures;
use self::hotplug::Hotplug;
pub use self::parallel::{SampleRing, read_rings};
use self::ring_reader::RingReader;
use self::ring_sizes::{LARGEST_SIDE_BAND_RECORD, RingSizes};
pub use self::target::{Cgroup, SharedScope, Target};
use crate::model::{CgroupId, Channel, Event};
use crate::sys::clock::{self, Time};
use crate::sys::{Attr, PerfEvent, Pid, Waker, cpus};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum RingKey {
    ThreadSamples(Pid),
    CpuSamples(u32),
    Unwound(u32),
    /// For the waits that did not fit there, without their user stacks.
    SpareWaits(u32),
    SideBand(u32),
}

/// The tracker's part in sampling.
pub struct SampleHook {
    pub program: OwnedFd,
    /// If it unwinds: the array in which it finds the event to write to on each CPU.
    pub outputs: Option<OwnedFd>,
    /// If hooks can have threads unwound: the arrays for each CPU's [`Doorbell`], and for its spare ring.
    pub for_waits: Option<[OwnedFd; 2]>,
}

/// What a sample does not say of the event that took it.
#[derive(Clone, Copy, Default)]
struct OpenCounter {
    /// Its place among the counters.
    index: usize,
    fixed_period: Option<u64>,
    /// It is one of the `shared_events`.
    is_shared: bool,
}

pub struct Sampler {
    config: Config,
    target: Target,
    waker: Waker,
    sample_hook: Option<SampleHook>,
    sample_attrs: Vec<Attr>,
    side_band_attr: Attr,
    readers: BTreeMap<RingKey, RingReader>,
    doorbells: FxHashMap<u32, Doorbell>,
    counter_of_id: FxHashMap<u64, OpenCounter>,
    /// Of events that were closed, whose last samples may still be in a ring.
    closed_ids: Vec<u64>,
    failures: Failures,
    is_sampling: bool,
    may_sample_twice: bool,
    lost_side_band: u64,
    ring_sizes: RingSizes,
    hotplug: Hotplug,
    shared_scope: Option<SharedScope>,
    /// How many may read rings at once.
    threads: usize,
}

impl Sampler {
    /// Opens the events. Side-band records flow at once, and samples after [`Self::set_sampling`].
    pub fn open(
        config: Config,
        target: Target,
        sample_hook: Option<SampleHook>,
        waker: &Waker,
    ) -> Result<Self> {
        let has_tracker = sample_hook.is_some();
        let mut sample_attrs: Vec<_> = config
            .counters
            .iter()
            .map(|counter| config.sample_attr(counter, has_tracker))
            .collect();
        let mut side_band_attr = config::side_band_attr(has_tracker);
        for attr in sample_attrs.iter_mut().chain([&mut side_band_attr]) {
            attr.set_disabled(1);
            attr.set_inherit(target.inherits().into());
            attr.set_enable_on_exec(matches!(target, Target::Command { .. }).into());
        }
        if !target.inherits() && !target.is_cpu_wide() {
            // A sampled thread runs what its siblings map, even those that start later.
            side_band_attr.set_inherit(1);
            side_band_attr.set_inherit_thread(1);
            anyhow::ensure!(
                probe(&side_band_attr)
                    .err()
                    .is_none_or(|error| error.kind() != std::io::ErrorKind::InvalidInput),
                "sampling single threads needs Linux 5.13 or later: select whole processes with -p"
            );
        }
        let present = cpus::present();
        if let Some(absent) = config.cpus.iter().flatten().find(|cpu| !present.contains(cpu)) {
            anyhow::bail!(
                "there is no CPU {absent}: choose from 0 to {}",
                present.last().unwrap_or(&0)
            );
        }
        let mut sampler = Self {
            ring_sizes: RingSizes::new(&config, has_tracker, present.len()),
            config,
            target,
            waker: waker.clone(),
            sample_hook,
            sample_attrs,
            side_band_attr,
            readers: BTreeMap::new(),
            doorbells: FxHashMap::default(),
            counter_of_id: FxHashMap::default(),
            closed_ids: Vec::new(),
            failures: Failures::default(),
            is_sampling: false,
            may_sample_twice: false,
            lost_side_band: 0,
            hotplug: Hotplug::default(),
            shared_scope: None,
            threads: std::thread::available_parallelism().map_or(1, usize::from),
        };
        for cpu in cpus::online() {
            sampler.hotplug.may_have_restarted(cpu);
            let opened = sampler.open_unwound_ring(cpu);
            sampler.failures.tolerate(cpu, opened)?;
        }
        if sampler.target.is_cpu_wide() {
            for cpu in cpus::online() {
                let opened = sampler.open_cpu(cpu);
                sampler.failures.tolerate(cpu, opened)?;
            }
        } else {
            sampler.open_threads(&present)?;
        }
        if sampler.sample_events().next().is_none() {
            if let Some(error) = sampler.failures.take_first() {
                return Err(error);
            }
            anyhow::ensure!(
                sampler.target.is_cpu_wide(),
                "the target exited before sampling began: give a running process"
            );
        }
        Ok(sampler)
    }

    pub fn set_sampling(&mut self, on: bool) {
        self.is_sampling = on;
        if on && self.awaits_exec() {
            return;
        }
        // This fails only for a thread that has gone.
        self.sample_events().for_each(|event| drop(event.set_enabled(on)));
    }

    /// Whether a thread may have inherited events and been given its own as well.
    pub fn may_sample_twice(&self) -> bool {
        self.may_sample_twice
    }

    /// Whether the target is a set of threads, and each of them has exited.
    pub fn threads_have_exited(&self) -> bool {
        let mut own_rings = self
            .readers
            .iter()
            .filter(|(key, _)| matches!(key, RingKey::ThreadSamples(_)))
            .peekable();
        own_rings.peek().is_some() && own_rings.all(|(_, reader)| reader.watch.has_hung_up())
    }

    /// Whether sampling begins with a command's exec.
    pub fn awaits_exec(&self) -> bool {
        matches!(self.target, Target::Command { .. })
    }

    pub fn is_cpu_wide(&self) -> bool {
        self.target.is_cpu_wide()
    }

    pub fn lost_side_band(&self) -> u64 {
        self.lost_side_band
    }

    /// Samples are read first: whatever a thread did before one is then in the other rings.
    pub fn read(&mut self, samples: &mut Vec<(Time, Event)>, side_band: &mut Vec<(Time, Event)>) {
        let is_side_band = |key: &RingKey| matches!(key, RingKey::SideBand(_));
        let mut rings: Vec<_> = self
            .readers
            .iter_mut()
            .filter(|(key, _)| !is_side_band(key))
            .map(|(_, reader)| reader)
            .collect();
        let earlier = samples.len();
        read_rings(&mut rings, self.threads, samples);
        for (_, event) in &mut samples[earlier..] {
            if let Event::Sample(sample) = event {
                let OpenCounter { index, fixed_period, is_shared } =
                    self.counter_of_id.get(&sample.perf_event).copied().unwrap_or_default();
                (sample.event, sample.period) = (index, fixed_period.unwrap_or(sample.period));
                // It cannot be one of two events that a thread has been given.
                if is_shared {
                    sample.perf_event = 0;
                }
            }
        }
        for id in self.closed_ids.drain(..) {
            self.counter_of_id.remove(&id);
        }

        for (_, reader) in self.readers.iter_mut().filter(|(key, _)| is_side_band(key)) {
            let room = reader.drain(|time, event| match event {
                Event::LostSamples(count) => self.lost_side_band += count,
                event => side_band.push((time, event)),
            });
            // The kernel tells of a loss only once there is room again, which is too late.
            if room < LARGEST_SIDE_BAND_RECORD {
                side_band.push((reader.last_time, Event::Gap(Channel::SideBand, true)));
                side_band.push((clock::now(), Event::Gap(Channel::SideBand, false)));
            }
        }
    }

    /// Counts the losses that no later record will report. Call it after the last read.
    pub fn read_final_losses(&mut self, emit: &mut dyn FnMut(Time, Event)) {
        for (key, reader) in &mut self.readers {
            match (key, reader.take_unreported_loss()) {
                (_, 0) | (RingKey::Unwound(_) | RingKey::SpareWaits(_), _) => {}
                (RingKey::SideBand(_), count) => self.lost_side_band += count,
                (_, count) => emit(clock::now(), Event::LostSamples(count)),
            }
        }
    }

    /// Follows CPUs that came online, and tries again those that failed. Events that are tied to a
    /// thread follow by themselves.
    pub fn maintain(
        &mut self,
        samples: &mut Vec<(Time, Event)>,
        side_band: &mut Vec<(Time, Event)>,
    ) {
        let online = cpus::online();
        for &cpu in &online {
            if self.hotplug.may_have_restarted(cpu) {
                self.read(samples, side_band);
                self.close_stopped_rings(cpu);
                self.reopen_shared_events_on(cpu);
            }
            // Until this works, the CPU's samples have short stacks.
            let _ = self.open_unwound_ring(cpu);
            if self.target.is_cpu_wide() {
                self.maintain_cpu(cpu, side_band);
            }
        }
        self.failures.set_online(&online);
    }

    fn close_stopped_rings(&mut self, cpu: u32) {
        let mut keys = vec![RingKey::Unwound(cpu), RingKey::SpareWaits(cpu)];
        // The rings of threads' events belong to this process, and outlast a CPU's time offline.
        if self.target.is_cpu_wide() {
            keys.extend([RingKey::SideBand(cpu), RingKey::CpuSamples(cpu)]);
        }
        for key in keys {
            if self.readers.get(&key).is_some_and(RingReader::has_stopped) {
                self.readers.remove(&key);
            }
        }
    }

    fn maintain_cpu(&mut self, cpu: u32, records: &mut Vec<(Time, Event)>) {
        let side_band = RingKey::SideBand(cpu);
        if !self.failures.is_retry_due(cpu).unwrap_or(!self.readers.contains_key(&side_band)) {
            return;
        }
        let count = |sampler: &Self| {
            sampler.readers.get(&side_band).map_or(0, |reader| reader.events().count())
        };
        let (before, began) = (count(self), clock::now());
        let opened = self.open_cpu(cpu);
        self.failures.note(cpu, opened);
        if count(self) > before {
            // Whatever has run there so far has mapped files unseen.
            records.push((began, Event::Gap(Channel::SideBand, true)));
            records.push((clock::now(), Event::Gap(Channel::SideBand, false)));
        }
    }

    pub fn problems(&self) -> impl Iterator<Item = String> {
        self.failures.problems()
    }

    pub fn missed_cpus(&self) -> Vec<u32> {
        self.failures.missed.iter().copied().collect()
    }

    pub fn add_cgroup(&mut self, cgroup: Cgroup) {
        let Target::Cgroups(cgroups) = &mut self.target else { return };
        cgroups.push(cgroup);
        for cpu in cpus::online() {
            // Any other has just come online, which `maintain` sees to.
            if self.readers.contains_key(&RingKey::SideBand(cpu)) {
                let opened = self.open_cpu(cpu);
                self.failures.note(cpu, opened);
            }
        }
    }

    /// Closes the events on a cgroup that has been removed, which keep the kernel from freeing it.
    pub fn remove_cgroup(&mut self, id: CgroupId) {
        if let Target::Cgroups(cgroups) = &mut self.target {
            cgroups.retain(|cgroup| cgroup.id != id);
            for reader in self.readers.values_mut() {
                reader.close_events(|role| role.cgroup == Some(id), &mut self.closed_ids);
            }
        }
    }

    fn sample_events(&self) -> impl Iterator<Item = &PerfEvent> {
        let samples = self
            .readers
            .iter()
            .filter(|(key, _)| matches!(key, RingKey::ThreadSamples(_) | RingKey::CpuSamples(_)));
        samples.flat_map(|(_, reader)| reader.events())
    }
}
