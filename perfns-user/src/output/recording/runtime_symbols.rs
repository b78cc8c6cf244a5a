//! Writes each runtime function, and each list of runtime frames, once.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::format::file::FileWriter;
use crate::format::notes::Note;
use crate::model::{RuntimeFrame, RuntimeFrames, RuntimeFunction};

#[derive(Default)]
pub struct RuntimeSymbols {
    functions: FxHashMap<Arc<RuntimeFunction>, u32>,
    lists: FxHashMap<RuntimeFrames, u32>,
}

impl RuntimeSymbols {
    /// The number by which a sample refers to these frames. It is never 0.
    pub fn number(&mut self, frames: &RuntimeFrames, writer: &mut FileWriter) -> u32 {
        let next = self.lists.len() as u32 + 1;
        *self.lists.entry(frames.clone()).or_insert_with(|| {
            let mut list = Vec::new();
            for RuntimeFrame { position, function, line } in frames.iter() {
                let next = self.functions.len() as u32;
                let function = self.functions.entry(function.clone()).or_insert_with(|| {
                    writer.note(&Note::RuntimeFunction(next, function.clone()));
                    next
                });
                list.push((*position, *function, *line));
            }
            writer.note(&Note::RuntimeFrames(next, list));
            next
        })
    }
}
