//! Lists the runtimes, and finds one by what is known of it.

use std::ops::Deref;

use perfns_common::runtime::{Placement, WalkerId};
use serde::{Deserialize, Serialize};

use super::interface::Runtime;
use super::unread::UNREAD;
use super::{dotnet, go, java, javascript, labels, php, python, ruby};
use crate::model::{AddressSpace, Backing, FramePointers, RuntimeFunction};
use crate::sys::Text;

static RUNTIMES: &[&dyn Runtime] = &[
    &javascript::JavaScript,
    &java::Java,
    &python::Python,
    &dotnet::DotNet,
    &go::Go,
    &ruby::Ruby,
    &php::Php,
    &labels::Labels,
];

/// One of the runtimes. It is never written to a recording, where the language's name stands for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RuntimeId(u8);

impl Deref for RuntimeId {
    type Target = dyn Runtime;

    fn deref(&self) -> &Self::Target {
        let index = usize::from(self.0);
        RUNTIMES.get(index).copied().unwrap_or_else(|| &UNREAD[index - RUNTIMES.len()])
    }
}

impl RuntimeId {
    /// Those that perfns reads or names.
    pub fn all() -> impl Iterator<Item = Self> + Clone {
        (0..RUNTIMES.len() as u8).map(Self)
    }

    /// Whether one that was read from a file is any runtime.
    pub fn exists(self) -> bool {
        usize::from(self.0) < RUNTIMES.len() + UNREAD.len()
    }

    pub fn number(self) -> u8 {
        self.0
    }

    pub fn named(language: &[u8]) -> Option<Self> {
        Self::all().find(|runtime| runtime.language().as_bytes() == language)
    }

    /// The one whose walker has this number.
    pub fn of_walker(number: u8) -> Option<Self> {
        let walker = WalkerId::from_number(number)?;
        Self::all().find(|runtime| runtime.walker() == Some(walker))
    }

    /// The one that a program or library of this name usually belongs to. That is only a hint.
    pub fn of_file(name: &Text) -> Option<Self> {
        (0..(RUNTIMES.len() + UNREAD.len()) as u8).map(Self).find(|it| it.has_file(name.as_bytes()))
    }

    pub fn is_dependency(self, file: &[u8]) -> bool {
        self.dependency_paths().iter().any(|part| bstr::ByteSlice::contains_str(file, part))
    }

    pub fn has_frames_in_heap(self) -> bool {
        self.walker().is_some_and(|walker| walker.placement() == Placement::InHeap)
    }

    pub fn has_frames_on_stack(self) -> bool {
        self.walker().is_some_and(|walker| walker.placement() == Placement::OnStack)
    }

    /// Whether it is an interpreter whose frames perfns does not read.
    pub fn is_unread(self) -> bool {
        usize::from(self.0) >= RUNTIMES.len()
    }

    /// By the names of its files.
    pub fn of_process(space: &AddressSpace) -> Option<Self> {
        let files = space.mappings().iter().filter(|mapping| mapping.backing() == Backing::File);
        let found = || files.clone().filter_map(|mapping| Self::of_file(&mapping.path.file_name()));
        found().find(|runtime| !runtime.is_unread()).or_else(|| found().next())
    }

    /// What is known of the frames of the process's generated code.
    pub fn frame_pointers_in(space: &AddressSpace) -> FramePointers {
        Self::of_process(space).map_or(FramePointers::Unknown, |runtime| runtime.frame_pointers())
    }
}

pub fn is_anonymous(function: &RuntimeFunction) -> bool {
    let runtime = RuntimeId::named(function.language.as_bytes());
    runtime.is_some_and(|runtime| runtime.is_anonymous(&function.name.inert()))
}
