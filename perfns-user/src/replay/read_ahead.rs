//! Parses recordings on a thread of its own, which takes about as long as all that follows.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender};

use anyhow::{Result, anyhow};

use super::foreign::Foreign;
use super::inputs::Inputs;
use crate::format::file::Reader;
use crate::model::Event;
use crate::sys::clock::Time;

const BATCH: usize = 512;

pub type Batch = Vec<(Time, Event)>;

pub enum Parsed {
    Begin(Arc<Reader>, Option<Box<Foreign>>),
    Events(Batch),
    End,
}

/// Sends all of `first` and then of `inputs`, and returns why some could be read only in part.
/// Batches come back through `used`, because freeing another thread's memory contends for its lock.
pub fn read_ahead(
    mut first: Option<(String, Reader)>,
    mut inputs: Inputs,
    out: SyncSender<Parsed>,
    used: Receiver<Batch>,
) -> Result<Vec<String>> {
    let send = |parsed| out.send(parsed).map_err(|_| anyhow!("the reader has stopped"));
    let empty_batch = || {
        let mut batch = used.try_recv().unwrap_or_default();
        batch.clear();
        batch
    };
    let mut damage = Vec::new();
    while let Some((name, reader)) =
        first.take().map_or_else(|| inputs.next_reader(), |first| Ok(Some(first)))?
    {
        let foreign = reader.header.run.is_none().then(|| Foreign::new(&reader)).transpose()?;
        let (reader, mut batch) = (Arc::new(reader), empty_batch());
        send(Parsed::Begin(reader.clone(), foreign.map(Box::new)))?;
        let ending = reader.events(&mut |time, event| {
            batch.push((time, event));
            if batch.len() == BATCH {
                send(Parsed::Events(std::mem::replace(&mut batch, empty_batch())))?;
            }
            Ok(())
        })?;
        send(Parsed::Events(batch))?;
        send(Parsed::End)?;

        let cause = reader.damage.as_ref().or(ending.damage.as_ref());
        if let Some(cause) = cause.filter(|_| !inputs.is_at_open_segment()) {
            damage.push(format!("{name} is incomplete, so this is a partial result: {cause}"));
        }
        if let count @ 1.. = ending.unreadable_samples {
            damage.push(format!("{count} samples of {name} are malformed or of no event that it lists, so this is a partial result"));
        }
    }
    damage.extend(inputs.into_skipped());
    Ok(damage)
}
