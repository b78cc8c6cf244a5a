//! Makes the live stream: takes events out of the merge, advances the model, and tells the sink.

use std::sync::Arc;

use anyhow::Result;

use super::{LiveMetadata, Samples, changes};
use crate::capture::Finding;
use crate::containers::open_cgroup;
use crate::model::{Address, Channel, Event, Fact, Merge, Model};
use crate::profile::{Item, Sink};
use crate::sys::clock::{self, Time};

pub struct Stream {
    pub merge: Merge<Event>,
    pub model: Model,
    pub samples: Samples,
    pub metadata: LiveMetadata,
}

impl Stream {
    /// Takes in what the fetcher and the reader of containers' files have finished.
    pub fn collect(&mut self) -> Result<()> {
        let LiveMetadata { cgroups, capture, .. } = &mut self.metadata;
        cgroups.collect();
        let Some(capture) = capture else { return Ok(()) };
        while let Some(finding) = capture.next_finding()? {
            match finding {
                Finding::Event(time, event) => self.merge.push(time, event),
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
        Ok(())
    }

    fn advance(&mut self, time: Time, event: Event, sink: &mut dyn Sink) -> Result<()> {
        let Some(capture) = &mut self.metadata.capture else {
            return self.tell_changes(time, &event, sink);
        };
        capture.apply(&mut self.model, time, &event);
        match event {
            Event::Sample(sample) if capture.awaits_comparison(&mut self.model, time, &sample) => {
                self.merge.push(time, Event::Sample(sample))
            }
            Event::Sample(sample) => self.samples.add(
                time,
                sample,
                (&mut self.model, &self.merge),
                &mut self.metadata,
                sink,
            )?,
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
