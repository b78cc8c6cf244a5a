//! Makes the stream from recordings: a file, standard input (`-`), or an agent's folder.

mod file_stream;
mod foreign;
mod foreign_kernel;
mod inputs;
mod read_ahead;

use std::path::PathBuf;
use std::sync::mpsc;

use anyhow::{Result, bail};

use self::file_stream::FileStream;
use self::inputs::Inputs;
use self::read_ahead::{Parsed, read_ahead};
use crate::format::file::{Header, Reader};
use crate::format::store::Store;
use crate::profile::{
    Filter, Functions, NamedSample, Namer, NamingSink, Sink, Summary, SymbolOptions, Visitor,
};

/// Enough chunks for the next segment of a folder to be opened meanwhile.
const READ_AHEAD: usize = 8;

pub struct Replay {
    inputs: Inputs,
    /// The first recording, which is open already. A folder may have none in the wanted time.
    first: Option<(String, Reader)>,
    header: Header,
    filter: Filter,
    options: SymbolOptions,
}

/// What is left once every sample has been named.
pub struct Replayed {
    pub namer: Namer,
    pub summary: Summary,
}

impl Replay {
    pub fn open(input: PathBuf, filter: Filter, mut options: SymbolOptions) -> Result<Self> {
        if let Some(missing) = options.symbol_dirs.iter().find(|folder| !folder.exists()) {
            bail!("there is no {}: give --symbol-dir a folder of debug files", missing.display());
        }
        options.stores.push(input.join(crate::format::segments::STORE));
        options.stores.extend(Store::default_path());
        let mut inputs = Inputs::new(input, &filter)?;
        let first = inputs.next_reader()?;
        let header = first.as_ref().map(|(_, reader)| reader.header.clone()).unwrap_or_default();
        Ok(Self { inputs, first, header, filter, options })
    }

    pub fn filter_mut(&mut self) -> &mut Filter {
        &mut self.filter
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
        let mut sink = self.naming_sink(visit);
        let damage = self.feed(&mut sink)?;
        for cause in &damage {
            tracing::warn!("{cause}");
        }
        let NamingSink { namer, summary, .. } = sink;
        if let Some(losses) = summary.losses.describe(summary.lost_samples, summary.throttles) {
            tracing::warn!("the recording lost {losses}");
        }
        Ok(Replayed { namer, summary: Summary { damage, ..summary } })
    }

    /// One with the filter and the options that this was opened with.
    pub fn naming_sink<V: Visitor>(&self, visitor: V) -> NamingSink<V> {
        NamingSink::new(Namer::new(self.options.clone()), self.filter.clone(), visitor)
    }

    /// Sends the stream to `sink`, and returns why some recordings could be read only in part.
    pub fn feed(self, sink: &mut dyn Sink) -> Result<Vec<String>> {
        let Self { inputs, first, options, .. } = self;
        let ((out, parsed), (give_back, used)) = (mpsc::sync_channel(READ_AHEAD), mpsc::channel());
        std::thread::scope(|scope| {
            let parser = std::thread::Builder::new()
                .spawn_scoped(scope, move || read_ahead(first, inputs, out, used))?;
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
