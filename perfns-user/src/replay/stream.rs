//! Reads recordings that are open, and sends their stream to a sink.

use std::sync::mpsc;

use anyhow::Result;

use super::file_stream::FileStream;
use super::inputs::{Damage, Inputs};
use super::read_ahead::{Parsed, read_ahead};
use crate::format::file::{Header, Reader};
use crate::profile::{
    Cover, Filter, Functions, NamedSample, Namer, NamingSink, Sink, Summary, SymbolOptions, Visitor,
};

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
        let Damage { sentences: damage, unread } = self.stream_to(&mut sink)?;
        sink.conclude()?;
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
        let ((out, parsed), (give_back, used)) = (mpsc::sync_channel(READ_AHEAD), mpsc::channel());
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new()
                .spawn_scoped(scope, move || read_ahead(first, inputs, damage, out, used))?;
            let mut stream = None;
            for parsed in parsed {
                match (parsed, &mut stream) {
                    (Parsed::Begin(reader, foreign), _) => {
                        stream = Some(FileStream::begin(reader, foreign, &options, sink)?)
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
}
