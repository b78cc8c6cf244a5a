//! What a perf.data file says about itself.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use super::{Catalog, features, take_string};
use crate::format::records;
use crate::model::{BuildId, CallGraph, EventDescription, RunInfo};
use crate::sys::Text;
use crate::sys::clock::Time;

#[derive(Clone, Debug, Default)]
pub struct Header {
    /// `None` for a file that perfns did not write.
    pub run: Option<RunInfo>,
    pub format_version: Option<u16>,
    pub events: Vec<EventDescription>,
    pub hostname: Option<Text>,
    pub kernel_release: Option<Text>,
    pub arch: Option<Text>,
    pub boot_id: Option<Text>,
    pub writer: Option<Text>,
    pub command_line: Vec<Text>,
    /// What to add to a time to get nanoseconds since 1970.
    pub wall_offset: Option<i64>,
    /// When samples were being taken, if the file says so.
    pub recorded: Option<Range<Time>>,
    pub is_compressed: bool,
    /// Its records go on in the files `data.0`, `data.1` and so on beside it.
    pub has_parts: bool,
    /// perf looks these up by path when it finishes, so they need not be of the file that ran.
    pub build_ids: FxHashMap<Text, BuildId>,
}

impl Header {
    /// Whether it lasts from the start of a command to its end, and has only that command's samples.
    pub fn is_of_command(&self) -> bool {
        const SELECTIONS: [&str; 14] = [
            "-a",
            "-p",
            "-t",
            "-u",
            "-C",
            "-G",
            "--all-cpus",
            "--pid",
            "--tid",
            "--uid",
            "--cpu",
            "--cgroup",
            "--container",
            "--pod",
        ];
        // Stock perf's files, and those of earlier releases, have only their command line to tell.
        let words = Vec::from_iter(self.command_line.iter().map(Text::inert));
        let mut flags = words.iter().take_while(|word| *word != "--");
        let is_by_words = words.iter().any(|word| word == "record")
            && !flags.any(|word| SELECTIONS.iter().any(|flag| word.starts_with(flag)));
        self.run.as_ref().is_some_and(|run| run.is_of_command) || is_by_words
    }

    /// In nanoseconds since 1970.
    pub fn recorded_until(&self) -> Option<i64> {
        Some(self.wall_offset?.wrapping_add_unsigned(self.recorded.as_ref()?.end))
    }

    /// `sections` are the header features, by their bit.
    pub(super) fn new(
        events: Vec<EventDescription>,
        sections: &BTreeMap<u32, Vec<u8>>,
        catalog: &Catalog,
    ) -> Self {
        let section = |feature| sections.get(&feature).map(Vec::as_slice).unwrap_or_default();
        let string = |feature| take_string(&mut section(feature));
        let mut arguments = section(features::COMMAND_LINE).get(4..).unwrap_or_default();
        let clocks = section(features::CLOCK_DATA).as_chunks::<8>().0;
        let offset = |(wall, own): (&[u8; 8], &[u8; 8])| {
            i64::from_le_bytes(*wall).wrapping_sub(i64::from_le_bytes(*own))
        };
        let mut header = Self {
            run: None,
            format_version: catalog.format_version,
            events,
            hostname: string(features::HOSTNAME),
            kernel_release: string(features::OS_RELEASE),
            arch: string(features::ARCH),
            // The bit is not settled, so whatever is there must look like a boot id.
            boot_id: string(features::BOOT_ID).filter(|id| id.as_bytes().len() == 36),
            writer: string(features::VERSION),
            command_line: std::iter::from_fn(|| take_string(&mut arguments)).collect(),
            wall_offset: clocks.get(1).zip(clocks.get(2)).map(offset),
            recorded: catalog.recorded.clone(),
            is_compressed: sections.contains_key(&features::COMPRESSION),
            has_parts: sections.contains_key(&features::FOLDER_FORMAT),
            build_ids: build_ids(section(features::BUILD_IDS)),
        };
        if let Some(run) = &catalog.run {
            header.take_from(run);
        }
        header
    }

    /// For a run that is being recorded.
    pub fn of_run(run: &RunInfo) -> Self {
        let mut header = Self::default();
        header.take_from(run);
        header
    }

    /// A file of ours that was not finished has no features.
    fn take_from(&mut self, run: &RunInfo) {
        let has_call_chains = run.call_graph != CallGraph::None;
        self.events = run
            .counters
            .iter()
            .map(|counter| EventDescription { counter: counter.clone(), has_call_chains })
            .collect();
        // An event's name is printed as it is.
        for event in &mut self.events {
            event.counter.name = Text::from(event.counter.name.as_str()).to_string();
        }
        self.hostname = Some(run.hostname.clone());
        self.kernel_release = Some(run.kernel_release.clone());
        self.arch = Some(run.arch.as_str().into());
        self.boot_id = Some(run.boot_id.as_str().into());
        self.writer = Some(format!("perfns {}", run.perfns_version).into());
        self.wall_offset = Some(run.wall_offset);
        self.run = Some(run.clone());
    }
}

fn build_ids(mut section: &[u8]) -> FxHashMap<Text, BuildId> {
    const HAS_SIZE: u16 = 1 << 15;
    let mut next = || {
        let (_, misc, size) = records::split_header(*section.first_chunk()?);
        let (id, path) = section.split_off(..size)?.get(12..)?.split_at_checked(24)?;
        let len = if misc & HAS_SIZE == 0 { 20 } else { usize::from(id[20]).min(20) };
        Some((Text::until_nul(path), BuildId::new(&id[..len])))
    };
    std::iter::from_fn(&mut next).filter_map(|(path, id)| Some((path, id?))).collect()
}
