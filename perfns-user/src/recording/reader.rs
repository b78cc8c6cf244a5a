//! Reads a perf.data file, ours or stock perf's, as events in time order.

use std::fs::File;
use std::ops::Range;
use std::sync::mpsc;

use anyhow::Result;

use super::event_list::EventList;
use super::ordering::Ordering;
use super::records::Records;
use super::survey::{Survey, survey};
use super::{Catalog, Header};
use crate::event::Event;
use crate::ids::Time;

pub struct Reader {
    file: File,
    data: Range<u64>,
    events: EventList,
    /// The files that `perf record --threads` writes its samples to.
    pub parts: Vec<File>,
    pub header: Header,
    pub catalog: Catalog,
    /// Why only a part of the file can be read.
    pub damage: Option<String>,
}

/// What a read could not pass on.
pub struct Ending {
    pub damage: Option<String>,
    pub unreadable_samples: u64,
}

impl Reader {
    pub fn open(file: File) -> Result<Self> {
        let Survey { data, events, sections, catalog, damage } = survey(&file)?;
        let header = Header::new(events.describe(), &sections, catalog.start.as_ref());
        Ok(Self { file, data, events, parts: Vec::new(), header, catalog, damage })
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Passes on every event.
    pub fn events(&self, each: &mut dyn FnMut(Time, &mut Event) -> Result<()>) -> Result<Ending> {
        const BATCH: usize = 512;
        // Parsing takes about as long as what is done with the events, so it gets a core of its own.
        let (sender, batches) = mpsc::sync_channel(4);
        // Used batches go back, because freeing another thread's memory contends for its lock.
        let (give_back, used) = mpsc::channel::<Vec<(Time, Event)>>();
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new().spawn_scoped(scope, move || {
                let mut batch = Vec::with_capacity(BATCH);
                let ending = self.parse(&mut |time, event| {
                    batch.push((time, event));
                    if batch.len() == BATCH {
                        sender.send(std::mem::replace(
                            &mut batch,
                            used.try_recv().unwrap_or_default(),
                        ))?;
                        batch.clear();
                    }
                    Ok(())
                })?;
                sender.send(batch)?;
                Ok(ending)
            })?;
            for mut batch in batches {
                batch.iter_mut().try_for_each(|(time, event)| each(*time, event))?;
                let _ = give_back.send(batch);
            }
            parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn parse(&self, each: &mut dyn FnMut(Time, Event) -> Result<()>) -> Result<Ending> {
        let (mut ordering, mut damage) = (Ordering::new(&self.events, &self.header.events), None);
        let mut files = vec![(&self.file, self.data.clone())];
        for part in &self.parts {
            files.push((part, 0..part.metadata()?.len()));
        }
        for (file, range) in files {
            let mut records = Records::new(file, range)?;
            while let Some(record) = records.next().unwrap_or_else(|error| {
                damage = Some(format!("it is damaged: {error:#}"));
                None
            }) {
                // One file's rounds say nothing of another's records.
                if let Some(until) = ordering.add(&record).filter(|_| self.parts.is_empty()) {
                    ordering.pass_on(until, each)?;
                }
            }
        }
        ordering.pass_on(Time::MAX, each)?;
        Ok(Ending { damage, unreadable_samples: ordering.unreadable_samples })
    }
}
