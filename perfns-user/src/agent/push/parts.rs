//! Cuts a segment into requests that receivers take by default.
//!
//! A part has a run of the segment's samples, and the time from its first sample to the next part's.
//! So parts never overlap, and a back end that drops profiles of equal time keeps them all.

use std::collections::VecDeque;
use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::PushTarget;
use super::protocol::{Body, Protocol};
use crate::agent::background;
use crate::agent::budget::ReplayTurn;
use crate::format::segments::Segment;
use crate::output::node::Node;
use crate::profile::{
    Awaited, Filter, FunctionId, Item, Key, Metadata, NamingSink, Profile, Set, Sink,
};
use crate::replay::Reading;

/// Before compression, which is what receivers' limits go by. Pyroscope takes bursts of 2 MB.
pub const PART_BYTES: usize = 1_000_000;
/// Pyroscope's limit on the distinct stacks of a profile, which it calls samples.
const MAX_ENTRIES: usize = 16_000;
/// What is kept in memory for sending. A segment with more is read again for the rest.
const BATCH_BYTES: usize = 8 << 20;

// What each thing takes in a request, without its text.
const FRAME_BYTES: usize = 2;
const ENTRY_BYTES: usize = 20;
const SITE_BYTES: usize = 40;
const LABELS_BYTES: usize = 400;

pub struct Part {
    pub body: Body,
    pub samples: u64,
    /// How many of the segment's samples are in this part or before it.
    pub end: u64,
    pub is_last: bool,
}

pub struct Cut<'a> {
    pub folder: &'a Path,
    pub segment: Segment,
    pub node: &'a Node,
    pub target: &'a PushTarget,
    pub skipped_samples: u64,
    pub part_bytes: usize,
}

struct Cutter<'a> {
    cut: Cut<'a>,
    sink: NamingSink<Profile>,
    parts: VecDeque<Part>,
    seen_samples: u64,
    /// Where the part that is being filled begins, in nanoseconds since 1970.
    start: i64,
    /// Its sites and its functions, each with the labels whose series has a copy of its own.
    sites: Set<(usize, u32)>,
    functions: Set<(usize, FunctionId)>,
    /// The length of those functions' names and files.
    text_bytes: usize,
}

impl Cut<'_> {
    /// The next few parts, or none if no samples are left.
    pub fn run(self) -> Result<VecDeque<Part>> {
        let turn = ReplayTurn::wait();
        let options = background::symbol_options(false, turn.ceiling).with_lines_where_known();
        let reading = Reading { input: self.folder.into(), filter: Filter::default(), options };
        let replay = reading.open_segments(vec![self.segment])?;
        ensure!(replay.header().run.is_some(), "it cannot be read");
        let labels = self.target.labels.iter().map(|name| Key::of_label(name));
        let keys = Vec::from_iter(self.target.protocol.keys().iter().copied().chain(labels));
        let mut cutter = Cutter {
            sink: replay.naming_sink(Profile::new(&keys)),
            parts: VecDeque::new(),
            seen_samples: 0,
            start: self.segment.start,
            sites: Set::default(),
            functions: Set::default(),
            text_bytes: 0,
            cut: self,
        };
        match replay.feed(&mut cutter) {
            // A real error is met again when these have been sent.
            Err(error) if cutter.parts.is_empty() => Err(error),
            _ => Ok(cutter.parts),
        }
    }
}

impl Cutter<'_> {
    fn is_full(&self) -> bool {
        let profile = &self.sink.visitor;
        let bytes = self.text_bytes
            + profile.frame_count() * FRAME_BYTES
            + profile.entry_count() * ENTRY_BYTES
            + self.sites.len() * SITE_BYTES
            + profile.labels.len() * LABELS_BYTES;
        bytes >= self.cut.part_bytes || profile.entry_count() >= MAX_ENTRIES
    }

    fn count_newest_entry(&mut self) {
        let profile = &self.sink.visitor;
        let Some(entry) = profile.newest_entry() else { return };
        // In OTLP, all profiles of a request share one dictionary.
        let series = if self.cut.target.protocol == Protocol::Otlp { 0 } else { entry.labels };
        for &site in entry.stack {
            if self.sites.insert((series, site))
                && self.functions.insert((series, profile.function(site)))
            {
                let function = &self.sink.namer.functions()[profile.function(site)];
                self.text_bytes += function.name.as_ref().map_or(0, |name| name.as_bytes().len())
                    + function.module.path.as_bytes().len();
            }
        }
    }

    fn end_part(&mut self, time: i64, is_last: bool) -> Result<()> {
        let (mut profile, end) = (self.sink.visitor.take_sums(), time.max(self.start + 1));
        profile.summary.events.clone_from(&self.sink.summary.events);
        profile.summary.cover.add(self.start..end, &Filter::default());
        let Cut { target, node, .. } = self.cut;
        let body =
            target.protocol.body(&profile, self.sink.namer.functions(), node, &target.labels)?;
        self.parts.push_back(Part {
            body,
            samples: profile.entries().map(|entry| entry.weight.samples).sum(),
            end: self.seen_samples,
            is_last,
        });
        (self.sites, self.functions, self.text_bytes) = Default::default();
        self.start = end;
        Ok(())
    }
}

impl Sink for Cutter<'_> {
    fn accept(&mut self, item: Item<'_>, metadata: &mut dyn Metadata) -> Result<()> {
        if let Item::Sample(sample) = &item {
            let offset = metadata.header().wall_offset.unwrap_or(0);
            let time = offset.wrapping_add_unsigned(sample.info.time);
            if self.is_full() {
                self.end_part(time, false)?;
                if self.parts.iter().map(|part| part.body.bytes.len()).sum::<usize>() >= BATCH_BYTES
                {
                    bail!("there are enough parts for now");
                }
            }
            let place = self.seen_samples;
            self.seen_samples += 1;
            if place < self.cut.skipped_samples {
                return Ok(());
            } else if place > 0 && place == self.cut.skipped_samples {
                self.start = time;
            }
        }
        let known_entries = self.sink.visitor.entry_count();
        self.sink.accept(item, metadata)?;
        if self.sink.visitor.entry_count() > known_entries {
            self.count_newest_entry();
        }
        Ok(())
    }

    fn awaited(&mut self, metadata: &mut dyn Metadata) -> Result<Awaited> {
        self.sink.awaited(metadata)
    }

    fn finish(&mut self, metadata: &mut dyn Metadata) -> Result<()> {
        self.sink.finish(metadata)?;
        if self.sink.visitor.is_empty() {
            return Ok(());
        }
        self.end_part(self.cut.segment.end.unwrap_or(self.start), true)
    }
}
