//! Reads recordings back through the model, as one stream of named samples.

mod debuginfod;
mod file_view;
mod filter;
mod finder;
mod foreign;
mod foreign_kernel;
mod functions;
mod inputs;
mod playback;
mod resolver;
mod sample;
mod summary;

use std::path::PathBuf;

use anyhow::Result;
use memmap2::Mmap;

pub use self::filter::Filter;
use self::finder::Finder;
pub use self::functions::{CodeKind, Frame, Function, FunctionId, Functions, Module, Runtime};
use self::inputs::Inputs;
use self::playback::Playback;
use self::resolver::Naming;
pub use self::sample::Resolved;
pub use self::summary::{CpuLimit, Summary};
use crate::capture::Store;
use crate::ids::ContentHash;
use crate::recording::{Header, Reader, Start};

#[derive(Clone, Debug, Default)]
pub struct SymbolOptions {
    pub symbol_dirs: Vec<PathBuf>,
    /// Another store to look in, besides the recording's own and the default one.
    pub store: Option<PathBuf>,
    pub inline: bool,
    pub source_lines: bool,
}

/// What is called with each sample.
pub type Visitor<'a> = dyn FnMut(&mut Resolved<'_>, &Functions) -> Result<()> + 'a;

/// A file, standard input (`-`), or an agent's folder.
pub struct Replay {
    inputs: Inputs,
    /// The first recording, which is open already. A folder may have none in the wanted time.
    first: Option<(String, Reader)>,
    header: Header,
    start: Option<Start>,
    filter: Filter,
    naming: Naming,
}

impl Replay {
    pub fn open(input: PathBuf, filter: Filter, options: SymbolOptions) -> Result<Self> {
        if let Some(missing) = options.symbol_dirs.iter().find(|folder| !folder.exists()) {
            anyhow::bail!(
                "there is no {}: give --symbol-dir a folder of debug files",
                missing.display()
            );
        }
        let mut finder = Finder::new(options.symbol_dirs.clone());
        let stores = [
            options.store.clone(),
            Some(input.join(crate::segments::STORE)),
            Store::default_path(),
        ];
        stores.iter().flatten().for_each(|store| finder.add_store(store));
        let mut inputs = Inputs::new(input, &filter)?;
        let first = inputs.next_reader()?;
        let (header, start) = first
            .as_ref()
            .map(|(_, reader)| (reader.header.clone(), reader.catalog.start.clone()))
            .unwrap_or_default();
        Ok(Self {
            inputs,
            first,
            header,
            start,
            filter,
            naming: Naming { functions: Functions::default(), finder, options },
        })
    }

    /// Has the idle task's samples passed on too.
    pub fn keep_idle(&mut self) {
        self.filter.keeps_idle = true;
    }

    /// Of the first recording.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// Of the first recording, if perfns wrote it.
    pub fn start(&self) -> Option<&Start> {
        self.start.as_ref()
    }

    /// Every function that a sample has referred to so far.
    pub fn functions(&self) -> &Functions {
        &self.naming.functions
    }

    pub fn stored_file(&self, hash: ContentHash) -> Option<Mmap> {
        self.naming.finder.stored(hash)
    }

    /// Passes on each sample in time order, once. Damage and losses are reported on stderr.
    pub fn run(&mut self, visit: &mut Visitor<'_>) -> Result<Summary> {
        let mut summary = Summary::default();
        while let Some((name, reader)) =
            self.first.take().map_or_else(|| self.inputs.next_reader(), |first| Ok(Some(first)))?
        {
            let ending =
                Playback::new(&reader, &self.filter, &mut self.naming, &mut summary)?.run(visit)?;
            if let Some(damage) = reader
                .damage
                .as_ref()
                .or(ending.damage.as_ref())
                .filter(|_| !self.inputs.is_at_open_segment())
            {
                summary.is_partial = true;
                tracing::warn!("{name} is incomplete, so this is a partial result: {damage}");
            }
            if let count @ 1.. = ending.unreadable_samples {
                summary.is_partial = true;
                tracing::warn!(
                    "{count} samples of {name} are malformed or of no event that it lists, so this is a partial result"
                );
            }
        }
        summary.is_partial |= self.inputs.has_skipped();
        if let Some(losses) = summary.losses.describe(summary.lost_samples, summary.throttles) {
            tracing::warn!("the recording lost {losses}");
        }
        Ok(summary)
    }
}
