//! What is to be read, before any of it is opened.

use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};

use super::Replay;
use super::inputs::{Damage, Inputs, PERFS_MAIN_FILE};
use crate::format::segments::{self, Segment};
use crate::format::store::Store;
use crate::model::ListedWait;
use crate::profile::{Cover, Filter, SymbolOptions};
use crate::sys::clock;

#[derive(Clone)]
pub struct Reading {
    /// A file, standard input (`-`), or an agent's folder.
    pub input: PathBuf,
    pub filter: Filter,
    pub options: SymbolOptions,
}

impl Reading {
    pub fn open(self) -> Result<Replay> {
        match self.segments()? {
            Some(segments) => self.open_segments(segments),
            None => {
                let inputs = Inputs::of_file(self.input.clone());
                self.open_inputs(inputs, None)
            }
        }
    }

    /// Those in the wanted time. `None` if the input is not an agent's folder.
    pub fn segments(&self) -> Result<Option<Vec<Segment>>> {
        let Self { input, filter, .. } = self;
        if !input.is_dir() {
            return Ok(None);
        }
        let mut all = segments::list(input).with_context(|| {
            format!("cannot read {} (an agent's folder needs sudo)", input.display())
        })?;
        if all.is_empty() {
            ensure!(
                input.join(PERFS_MAIN_FILE).is_file(),
                "{} holds no recordings: give a file, or the folder of an agent's --dir",
                input.display()
            );
            return Ok(None);
        }
        all.retain(|segment| segment.overlaps(filter.since, filter.until));
        if all.is_empty() {
            tracing::warn!("{} has nothing from that time", input.display());
        }
        Ok(Some(all))
    }

    pub fn open_segments(self, segments: Vec<Segment>) -> Result<Replay> {
        let cover = self.cover_of(&segments);
        let inputs = Inputs::of_segments(self.input.clone(), segments);
        self.open_inputs(inputs, Some(cover))
    }

    /// Their names tell of the time in which nothing ran too.
    pub fn cover_of(&self, segments: &[Segment]) -> Cover {
        let mut cover = Cover::default();
        for segment in segments {
            let last_written = || {
                rustix::fs::stat(segment.path_in(&self.input))
                    .ok()
                    .map(|stat| clock::modified(&stat))
            };
            cover.add(
                segment.start..segment.end.or_else(last_written).unwrap_or(segment.start),
                &self.filter,
            );
        }
        cover
    }

    fn open_inputs(self, mut inputs: Inputs, cover: Option<Cover>) -> Result<Replay> {
        let Self { input, filter, mut options } = self;
        if let Some(missing) = options.symbol_dirs.iter().find(|folder| !folder.exists()) {
            bail!("there is no {}: give --symbol-dir a folder of debug files", missing.display());
        }
        options.stores.push(input.join(segments::STORE));
        options.stores.extend(Store::default_path());
        let mut damage = Damage::default();
        let first = inputs.next_reader(&mut damage)?;
        let header = first.as_ref().map(|(_, reader)| reader.header.clone()).unwrap_or_default();
        // A long wait is written in parts, each some time after the time that it counts.
        if let Some(until) = filter.until
            && header.events.iter().any(|event| event.counter.is_off_cpu())
        {
            inputs.add_segments_of(until..until.saturating_add_unsigned(ListedWait::LONGEST_DELAY));
        }
        Ok(Replay {
            inputs,
            first,
            damage,
            header,
            filter,
            options,
            cover,
            plan: None,
            loads: None,
        })
    }
}

impl Replay {
    pub fn open(input: PathBuf, filter: Filter, options: SymbolOptions) -> Result<Self> {
        Reading { input, filter, options }.open()
    }
}
