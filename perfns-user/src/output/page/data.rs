//! What the page is given, and the one file that holds it with the page's code. page/sums.js describes the fields.

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

use super::pruner::Cell;
use super::tree::{Frame, Tree};
use crate::model::Measure;
use crate::profile::Steps;
use crate::sys::clock::MILLISECOND;

const PAGE: &str = include_str!("../../../page/page.html");
const STYLE: &str = include_str!("../../../page/page.css");
const SCRIPTS: [&str; 11] = [
    "'use strict';\n",
    include_str!("../../../page/words.js"),
    include_str!("../../../page/sums.js"),
    include_str!("../../../page/state.js"),
    include_str!("../../../page/view.js"),
    include_str!("../../../page/canvas.js"),
    include_str!("../../../page/timeline.js"),
    include_str!("../../../page/flames.js"),
    include_str!("../../../page/tables.js"),
    include_str!("../../../page/agent.js"),
    include_str!("../../../page/controls.js"),
];

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Data {
    pub frames: Vec<Frame>,
    pub parents: Vec<u32>,
    pub node_frames: Vec<u32>,
    pub threads: Vec<String>,
    pub details: Vec<Detail>,
    pub series: Vec<Series>,
    pub blocks: Vec<Stretch>,
    pub steps: Vec<Stretch>,
    pub marks: Vec<Mark>,
    pub sample_ms: f64,
    pub has_wall_clock: bool,
    pub host: String,
    /// Set on the agent, with the time that was asked for.
    pub served: Option<[f64; 2]>,
    /// Set for `diff`, with whether it compares totals and not rates.
    pub is_of_totals: Option<bool>,
    pub verdict: Vec<String>,
    pub warnings: Vec<String>,
}

/// Its start, its end, and how much of it was recorded, in milliseconds.
pub type Stretch = [f64; 3];

#[derive(Default, Serialize)]
pub struct Detail {
    pub thread: u16,
    /// A frame, and a file with a line.
    pub line: Option<(u32, String)>,
    /// Each is `KEY=VALUE`.
    pub labels: Vec<String>,
}

#[derive(Serialize)]
pub struct Mark {
    pub ms: f64,
    pub kind: &'static str,
    pub container: String,
    pub text: String,
}

/// Each event has two: its idle waits, and all the rest.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Series {
    pub name: String,
    pub kind: &'static str,
    pub is_idle: bool,
    pub stacks: Cells,
    pub loads: Cells,
}

#[derive(Default, Serialize)]
pub struct Cells {
    unit: f64,
    ends: Vec<usize>,
    nodes: Vec<u32>,
    details: Vec<u16>,
    amounts: Vec<u64>,
}

impl Cells {
    /// `None` for a series that has none.
    pub fn of(steps: &Steps<Cell>, series: u16) -> Option<Self> {
        let own = steps.sums.iter().filter(|((_, cell), _)| cell.series == series);
        let mut cells = Vec::from_iter(own.map(|(&(step, cell), &amount)| (step, cell, amount)));
        cells.sort_unstable();
        // Samples of a clock all weigh the same, which makes their sums small numbers.
        let smallest = cells.iter().map(|&(.., amount)| amount).min()?.max(1);
        let unit =
            if cells.iter().all(|(.., amount)| amount % smallest == 0) { smallest } else { 1 };
        Some(Self {
            unit: unit as f64,
            ends: steps
                .numbers()
                .map(|step| cells.partition_point(|cell| cell.0 <= step))
                .collect(),
            nodes: cells.iter().map(|(_, cell, _)| cell.node).collect(),
            details: cells.iter().map(|(_, cell, _)| cell.detail).collect(),
            amounts: cells.iter().map(|&(.., amount)| amount / unit).collect(),
        })
    }
}

/// `is_running` is whether it is the event that tells how long threads ran.
pub fn kind_of(measure: Measure, is_running: bool) -> &'static str {
    match measure {
        Measure::Memory | Measure::Allocations => "bytes",
        Measure::ResidentMemory | Measure::Heap => "resident",
        Measure::WaitingTime => "waiting",
        Measure::TaskWaitingTime => "tasks",
        _ if is_running => "running",
        _ => "count",
    }
}

pub fn milliseconds(nanoseconds: impl Into<i128>) -> f64 {
    nanoseconds.into() as f64 / MILLISECOND as f64
}

impl Data {
    pub fn with_tree(tree: Tree) -> Self {
        Self {
            parents: tree
                .nodes
                .iter()
                .map(|&(parent, _)| if parent == u32::MAX { 0 } else { parent })
                .collect(),
            node_frames: tree.nodes.iter().map(|&(_, frame)| frame).collect(),
            frames: tree.into_frames(),
            ..Self::default()
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> Result<()> {
        let page = PAGE.replace("/*STYLE*/", STYLE).replace("/*SCRIPT*/", &SCRIPTS.concat());
        let (head, tail) = page.split_once("/*DATA*/").unwrap_or_default();
        out.write_all(head.as_bytes())?;
        let mut buffered = io::BufWriter::new(&mut *out);
        self.serialize(&mut serde_json::Serializer::with_formatter(&mut buffered, JsonInHtml))?;
        buffered.write_all(tail.as_bytes())?;
        Ok(buffered.flush()?)
    }
}

/// Escapes each `<`, since only that could end the element that holds the data.
struct JsonInHtml;

impl serde_json::ser::Formatter for JsonInHtml {
    fn write_string_fragment<W: Write + ?Sized>(
        &mut self,
        out: &mut W,
        text: &str,
    ) -> io::Result<()> {
        out.write_all(text.replace('<', "\\u003c").as_bytes())
    }
}
