//! Reads recordings that are open, and sends their stream to a sink.

use std::ops::Range;
use std::sync::mpsc;

use anyhow::Result;

use super::file_stream::FileStream;
use super::inputs::{Damage, Inputs};
use super::plan::{Loaded, Plan};
use super::read_ahead::{Parsed, read_ahead};
use crate::format::file::{Header, Reader};
use crate::format::segments;
use crate::format::segments::Segment;
use crate::profile::{
    Cover, Filter, Functions, Loads, NamedSample, Namer, NamingSink, RollupReader, Sink, Summary,
    SymbolOptions, Visitor,
};
use crate::symbols::Debuginfod;
use crate::sys::clock::Time;

/// Enough chunks for the next segment of a folder to be opened meanwhile.
pub(super) const READ_AHEAD: usize = 8;

pub struct Replay {
    pub(super) inputs: Inputs,
    /// The first recording, which is open already. A folder may have none in the wanted time.
    pub(super) first: Option<(String, Reader)>,
    /// What was found on the way to it.
    pub(super) damage: Damage,
    pub(super) header: Header,
    pub(super) filter: Filter,
    pub(super) options: SymbolOptions,
    /// Where it is known without reading.
    pub(super) cover: Option<Cover>,
    /// Set if rollups stand for some of the segments.
    pub(super) plan: Option<Plan>,
    pub(super) loads: Option<Loads>,
}

/// What is left once every sample has been named.
pub struct Replayed {
    pub namer: Namer,
    pub summary: Summary,
}

impl Replay {
    pub fn hides_plumbing(&self) -> bool {
        self.options.hides_plumbing
    }

    pub fn filter_mut(&mut self) -> &mut Filter {
        &mut self.filter
    }

    pub fn find_endings(&mut self) {
        self.options.finds_endings = true;
    }

    pub fn keep_plumbing(&mut self) {
        self.options.hides_plumbing = false;
    }

    /// Has the summary get the load over time, in these steps.
    pub fn keep_loads(&mut self, loads: Loads) {
        self.loads = Some(loads);
    }

    /// For an agent's folder, from the first moment to the last.
    pub fn known_span(&self) -> Option<Range<i64>> {
        self.cover.as_ref()?.span()
    }

    pub fn known_length(&self) -> Option<Time> {
        self.known_span().map(|span| span.end.abs_diff(span.start))
    }

    /// Lets rollups stand for segments, and returns whether any does. Samples then come as sums and out of
    /// order, with only the keys that [`crate::profile::Key::is_in_rollups`]. No sum reaches across one of
    /// the `edges`, which are in order.
    pub fn use_rollups(&mut self, edges: &[i64]) -> bool {
        let options = &self.options;
        let has_other_names = !options.hides_plumbing
            || options.inline
            || options.finds_endings
            || (options.source_lines && !options.lines_are_unasked)
            || !options.symbol_dirs.is_empty()
            || (!options.is_for_service && Debuginfod::from_environment().is_some());
        let left =
            self.inputs.segments_left().filter(|_| self.filter.suits_rollups() && !has_other_names);
        let plan =
            left.map(|(folder, segments)| Plan::new(folder.into(), &segments, &self.filter, edges));
        self.plan = plan.filter(Plan::has_rollups);
        // Rollups have no lines of native code, and all parts of an answer must be alike.
        self.options.source_lines &= self.plan.is_none();
        self.plan.is_some()
    }

    pub fn has_rollups(&self) -> bool {
        self.plan.is_some()
    }

    /// Those of an agent's folder whose samples will be read.
    pub fn unsummed_segments(&self) -> Vec<Segment> {
        match &self.plan {
            Some(plan) => plan.segments().collect(),
            None => self.inputs.segments_left().map(|(_, segments)| segments).unwrap_or_default(),
        }
    }

    /// Their size.
    pub fn unsummed_bytes(&self) -> u64 {
        let folder = self.inputs.segments_left().map(|(folder, _)| folder);
        folder.map_or(0, |folder| segments::bytes(folder, &self.unsummed_segments()))
    }

    /// Of the first recording.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Passes on each sample that the filter wants, in time order and with its names. Damage and
    /// losses are reported on stderr.
    pub fn run(
        self,
        visit: impl FnMut(&mut NamedSample<'_>, &Functions) -> Result<()>,
    ) -> Result<Replayed> {
        let replayed = self.run_quietly(visit)?;
        let Replayed { namer, summary } = &replayed;
        for sentence in summary.damage.iter().chain(&namer.lacking_lines()) {
            tracing::warn!("{sentence}");
        }
        if let Some(losses) = summary.describe_losses() {
            tracing::warn!("the recording lost {losses}");
        }
        Ok(replayed)
    }

    pub fn run_quietly(
        mut self,
        visit: impl FnMut(&mut NamedSample<'_>, &Functions) -> Result<()>,
    ) -> Result<Replayed> {
        let (mut sink, cover) = (self.naming_sink(visit), self.cover.take());
        sink.summary.loads = self.loads.take();
        let Damage { sentences: damage, unread } = match self.plan.take() {
            Some(plan) => follow(plan, self.damage, &self.options, &mut sink)?,
            None => self.stream_to(&mut sink)?,
        };
        sink.conclude()?;
        sink.filter.check_matches(sink.summary.seen_containers())?;
        let NamingSink { namer, summary, .. } = sink;
        let mut cover = cover.unwrap_or(summary.cover);
        unread.iter().for_each(|time| cover.remove(time));
        Ok(Replayed { namer, summary: Summary { damage, unread, cover, ..summary } })
    }

    /// One with the filter and the options that this was opened with.
    pub fn naming_sink<V: Visitor>(&self, visitor: V) -> NamingSink<V> {
        NamingSink::new(Namer::new(self.options.clone()), self.filter.clone(), visitor)
    }

    /// Sends the stream to `sink`, and returns why some recordings could be read only in part.
    pub fn feed(self, sink: &mut dyn Sink) -> Result<Vec<String>> {
        Ok(self.stream_to(sink)?.sentences)
    }

    pub(super) fn stream_to(self, sink: &mut dyn Sink) -> Result<Damage> {
        let Self { inputs, first, damage, options, .. } = self;
        stream(first, inputs, damage, &options, sink)
    }
}

fn stream(
    first: Option<(String, Reader)>,
    inputs: Inputs,
    damage: Damage,
    options: &SymbolOptions,
    sink: &mut dyn Sink,
) -> Result<Damage> {
    let ((out, parsed), (give_back, used)) = (mpsc::sync_channel(READ_AHEAD), mpsc::channel());
    std::thread::scope(|scope| {
        let parser = std::thread::Builder::new()
            .spawn_scoped(scope, move || read_ahead(first, inputs, damage, out, used))?;
        let mut stream = None;
        for parsed in parsed {
            match (parsed, &mut stream) {
                (Parsed::Begin(reader, foreign), _) => {
                    stream = Some(FileStream::begin(reader, foreign, options, sink)?)
                }
                (Parsed::Events(mut chunk), Some(stream)) => {
                    for (time, event) in &mut chunk {
                        stream.advance(*time, event, sink)?;
                    }
                    let _ = give_back.send(chunk);
                }
                _ => stream.take().map_or(Ok(()), |stream| stream.finish(sink))?,
            }
        }
        parser.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Reads the pieces in order, since readings of memory and of usage rely on that.
fn follow<V: Visitor>(
    mut plan: Plan,
    mut damage: Damage,
    options: &SymbolOptions,
    sink: &mut NamingSink<V>,
) -> Result<Damage> {
    let (pieces, filter) = (std::mem::take(&mut plan.pieces), sink.filter.clone());
    let (plan, (out, loaded)) = (&plan, mpsc::sync_channel(1));
    std::thread::scope(|scope| {
        // Unpacking a rollup takes about as long as adding it up.
        std::thread::Builder::new()
            .spawn_scoped(scope, move || plan.load(pieces, &filter, &out))?;
        let (mut rollups, mut stretch) = (RollupReader::default(), 0);
        for piece in loaded {
            match piece {
                Loaded::Segments(segments) => {
                    let inputs = Inputs::of_segments(plan.folder.clone(), segments);
                    damage = stream(None, inputs, damage, options, sink)?;
                }
                Loaded::Rollup(start, file) => {
                    if std::mem::replace(&mut stretch, plan.stretch_of(start)) != stretch {
                        rollups.pass_on(sink)?;
                    }
                    rollups.add(*file, start, sink)?;
                    options.ceiling.check()?;
                }
            }
        }
        rollups.pass_on(sink)?;
        Ok(damage)
    })
}
