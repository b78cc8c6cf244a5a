//! Makes the live stream: takes events out of the merge, advances the model, and tells the sink.

use std::sync::Arc;

use anyhow::Result;

use super::lives::Lives;
use super::memory::Memory;
use super::waits::{Inspections, Waits};
use super::{LiveMetadata, Samples, changes};
use crate::capture::Finding;
use crate::containers::open_cgroup;
use crate::model::{Address, Channel, Event, Fact, MemoryFact, Merge, Model, RawSample};
use crate::profile::{Item, Sink};
use crate::sys::clock::{self, Time};

pub struct Stream {
    pub merge: Merge<Event>,
    pub model: Model,
    pub samples: Samples,
    pub waits: Option<Waits>,
    /// Of tasks, and of heaps.
    pub inspections: Vec<Inspections>,
    pub memory: Memory,
    /// Only where all threads of a container are seen.
    pub lives: Option<Lives>,
    pub metadata: LiveMetadata,
}

impl Stream {
    /// Takes in what the fetcher and the reader of containers' files have finished.
    pub fn collect(&mut self) -> Result<()> {
        let LiveMetadata { cgroups, capture, thread_names, reached, .. } = &mut self.metadata;
        cgroups.collect();
        for (id, time, usage) in cgroups.take_memory_readings() {
            if let (Some(capture), Some(_)) = (&mut *capture, usage.limit) {
                capture.descriptions.expect_kills();
            }
            self.merge.push(time, MemoryFact::Usage(id, usage).into());
        }
        let Some(capture) = capture else { return Ok(()) };
        while let Some(finding) = capture.next_finding()? {
            match finding {
                Finding::Event(time, event) => self.merge.push(time, event),
                Finding::ProbesLost => {
                    let now = clock::now();
                    self.memory.forget_blocks(now, &mut self.merge);
                    for thread in self.model.threads().filter(|thread| thread.ids.is_leader()) {
                        let access =
                            capture.access_rules.for_thread_in(&self.model, thread.ids, now);
                        access.thread.into_iter().for_each(|thread| capture.probe(thread));
                    }
                }
                Finding::ProcessName(ids, name) => self.model.entry(ids).1.name = Some(name),
                Finding::Stack(tid, since, stack) => {
                    let Some(waits) = &mut self.waits else { continue };
                    for sent in waits.read((tid, since), stack) {
                        let access =
                            capture.access_rules.for_thread_in(&self.model, sent.ids, clock::now());
                        self.samples.stacks.runtime_code.take(&sent, capture, access);
                    }
                }
                Finding::Inspected(outcome) => {
                    let is_its = |all: &&mut Inspections| all.reads_heaps() == outcome.is_of_heap;
                    if let Some(all) = self.inspections.iter_mut().find(is_its) {
                        all.answered(outcome, &self.model, *reached, &mut self.merge, thread_names);
                    }
                }
                Finding::Thread(time, ids, (comm, mut nsinfo, cgroup)) => {
                    if let Some(path) = cgroup
                        && let Ok((id, _)) = open_cgroup(path.as_path())
                    {
                        nsinfo.cgroup = id;
                        cgroups.add(id, path);
                    }
                    self.merge
                        .push(time, Event::Fact(Fact::thread(ids, None, comm, Arc::new(nsinfo))));
                }
            }
        }
        Ok(())
    }

    /// Has samples after a change of the kernel's modules named by the new ones.
    pub fn check_kernel_modules(&mut self) {
        let samples_kernel =
            self.metadata.header.events.iter().any(|event| event.counter.counts_kernel);
        if let Some(capture) = self.metadata.capture.as_mut().filter(|_| samples_kernel) {
            capture.files.check_kernel_modules(|time, file| {
                self.merge.push(
                    time,
                    Event::Fact(Fact::Bind { pid: Fact::KERNEL, address: Address(0), file }),
                )
            });
        }
    }

    pub fn has_events(&self) -> bool {
        self.merge.waiting().len() > 0
    }

    /// Passes on all that is up to `limit`.
    pub fn advance_to(&mut self, limit: Time, sink: &mut dyn Sink) -> Result<()> {
        self.samples.retry(true, &mut self.metadata, sink)?;
        let held_from = self.metadata.capture.as_ref().and_then(|it| it.checks.held_from());
        let limit = held_from.map_or(limit, |time| limit.min(time.saturating_sub(1)));
        while !self
            .metadata
            .capture
            .as_mut()
            .is_some_and(|capture| capture.comparisons.are_awaited())
        {
            let Some((time, event)) = self.merge.pop(limit) else {
                self.metadata.reached = self.metadata.reached.max(limit.min(clock::now()));
                break;
            };
            self.metadata.reached = self.metadata.reached.max(time);
            self.advance(time, event, sink)?;
        }
        let reached = self.metadata.reached;
        self.metadata.capture.iter_mut().for_each(|capture| capture.reach(reached));
        Ok(())
    }

    /// Passes on the parts of long waits, as samples at the time that the stream has reached, and asks
    /// for the looks at processes that are due.
    pub fn count_long_waits(&mut self, sink: &mut dyn Sink) -> Result<()> {
        let Some(capture) = self.metadata.capture.as_mut().filter(|_| !self.inspections.is_empty())
        else {
            return Ok(());
        };
        let time = self.metadata.reached;
        if let Some(waits) = &mut self.waits {
            self.samples.kept_stacks.drain(..).for_each(|(id, stack)| waits.unwound(id, stack));
            waits.ask_for_stacks(&mut self.model, &self.merge, time, capture);
            waits.count(time, &mut self.merge);
        }
        self.inspections.iter_mut().for_each(|all| all.ask(&self.model, time, capture));
        self.advance_to(time, sink)
    }

    pub fn has_uncounted_waits(&self) -> bool {
        let is_busy = |capture| self.inspections.iter().any(|all| all.is_busy(capture));
        self.waits.as_ref().is_some_and(Waits::is_busy)
            || self.metadata.capture.as_ref().is_some_and(is_busy)
    }

    pub fn give_up_on_waits(&mut self, sink: &mut dyn Sink) -> Result<()> {
        self.waits.iter_mut().for_each(Waits::give_up);
        self.count_long_waits(sink)
    }

    fn advance(&mut self, time: Time, event: Event, sink: &mut dyn Sink) -> Result<()> {
        if let Some(fact) = event.memory() {
            let is_news = self.memory.is_news(time, fact);
            return if is_news {
                sink.accept(Item::Event(time, &event), &mut self.metadata)
            } else {
                Ok(())
            };
        }
        let Some(capture) = &mut self.metadata.capture else {
            return self.tell_changes(time, &event, sink);
        };
        self.memory.see(time, &event, &mut self.merge);
        capture.apply(&mut self.model, time, &event);
        if let Some(lives) = &mut self.lives {
            lives.see(time, &event, &self.model, &self.metadata.cgroups, &mut self.merge);
        }
        match event {
            Event::Sample(sample) if capture.awaits_comparison(&mut self.model, time, &sample) => {
                self.merge.push(time, Event::Sample(sample))
            }
            Event::Sample(sample) => self.samples.add(
                time,
                sample,
                &mut self.model,
                &self.merge,
                &mut self.metadata,
                sink,
            )?,
            Event::Allocated(measure, sample) => {
                let events = &self.metadata.header.events;
                if let Some(event) = events.iter().position(|it| it.counter.measure == measure) {
                    self.memory.sampled(measure, &sample);
                    self.merge.push(time, Event::Sample(RawSample { event, ..*sample }));
                }
            }
            Event::Resumed(wait) => {
                if let Some(waits) = &mut self.waits {
                    waits.ended(time, *wait, &mut self.merge);
                }
            }
            event if event.is_for_sinks() => {
                sink.accept(Item::Event(time, &event), &mut self.metadata)?
            }
            _ => {}
        }
        Ok(())
    }

    fn tell_changes(&mut self, time: Time, event: &Event, sink: &mut dyn Sink) -> Result<()> {
        if let Event::Fact(Fact::Thread(report)) = event {
            let changes = changes::apply(&mut self.model, time, report);
            return changes.iter().try_for_each(|change| {
                sink.accept(Item::Change(time, change), &mut self.metadata)
            });
        }
        self.model.apply(time, event);
        match event {
            Event::Gap(Channel::Tracker, true) => sink.accept(Item::Gap(time), &mut self.metadata),
            _ => Ok(()),
        }
    }
}
