//! A runtime that has been found in a mapped file, with what its walker needs to know.

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use bytemuck::Zeroable;
use perfns_common::runtime::{Description, Placement, WalkerId};
use serde::{Deserialize, Serialize};

use crate::model::FileOffset;

/// The memory of a process that has the file. It fills the buffer, and says whether that worked.
pub type Memory<'a> = &'a dyn Fn(u64, &mut [u8]) -> bool;

/// What the fetcher can read of a process that still runs.
#[derive(Clone, Copy)]
pub struct Process<'a> {
    pub memory: Memory<'a>,
    /// Opens a regular file under its root.
    pub open: &'a dyn Fn(&Path) -> Option<File>,
    /// Finds the start of the first mapping, of any kind, whose name has this in it.
    pub find_mapping: &'a dyn Fn(&str) -> Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Described {
    /// For messages: the runtime's name and version.
    pub title: String,
    /// The number of its walker.
    pub walker: u8,
    /// The bytes of a `Description`, or none if this version or build is not known.
    description: Vec<u8>,
    /// What else the runtime has taken from the file, for decoding its code.
    pub tables: Vec<u8>,
    /// It was read from a process, and so is the word of that container alone.
    pub is_from_memory: bool,
    /// The language of a runtime that has no walker, and whose code is looked up by its address.
    pub looked_up_as: Option<String>,
}

/// The process has yet to start its runtime, or has gone.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct NotRunning;

impl Described {
    /// One whose frames cannot be read, until it is given a description.
    pub fn new(walker: WalkerId, title: String) -> Self {
        let (description, tables) = Default::default();
        Self {
            title,
            walker: walker as u8,
            description,
            tables,
            is_from_memory: false,
            looked_up_as: None,
        }
    }

    pub fn without_walker(language: &str, title: String, tables: Vec<u8>) -> Self {
        let (description, looked_up_as) = (Vec::new(), Some(language.into()));
        Self { title, walker: u8::MAX, description, tables, is_from_memory: false, looked_up_as }
    }

    /// `fill` sets what only the runtime knows.
    pub fn set_description(&mut self, fill: impl FnOnce(&mut Description)) {
        let mut description = Description::zeroed();
        description.walker = self.walker;
        description.placement =
            WalkerId::from_number(self.walker).map_or(0, |id| id.placement() as u8);
        description.is_from_memory = self.is_from_memory.into();
        fill(&mut description);
        self.description = bytemuck::bytes_of(&description).into();
    }

    /// Whether it has frames, and not only labels.
    pub fn has_frames(&self) -> bool {
        self.walker != WalkerId::Labels as u8
    }

    /// Whether the functions in the code that it generates are read from its memory.
    pub fn names_generated_code(&self) -> bool {
        self.looked_up_as.is_some()
            || self.description().is_some_and(|it| it.placement == Placement::OnStack as u8)
    }

    pub fn description(&self) -> Option<Description> {
        bytemuck::try_pod_read_unaligned(&self.description).ok()
    }

    /// The code in its file that is of the kind that it otherwise generates.
    pub fn builtins(&self) -> Range<FileOffset> {
        let (start, len) = self.description().map_or((0, 0), |it| (it.landmark, it.builtin_bytes));
        FileOffset(start)..FileOffset(start.saturating_add(len.into()))
    }
}
