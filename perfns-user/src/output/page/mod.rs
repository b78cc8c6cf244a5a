//! One HTML file that works offline: a timeline, and the stacks and functions of any part of it.

mod pruner;
mod tree;

use std::io::{self, Write};

use anyhow::Result;
use serde::Serialize;

use self::pruner::{Cell, ENOUGH_STEPS, Pruner};
use self::tree::{Frame, Tree};
use super::report::describe_kill;
use super::{events, progress};
use crate::model::{Measure, MemoryUsage};
use crate::profile::{Steps, Summary, running_event};
use crate::replay::Replay;
use crate::sys::clock::{MILLISECOND, SECOND};

const PAGE: &str = include_str!("../../../page/page.html");
const STYLE: &str = include_str!("../../../page/page.css");
const SCRIPTS: [&str; 5] = [
    "'use strict';\n",
    include_str!("../../../page/sums.js"),
    include_str!("../../../page/charts.js"),
    include_str!("../../../page/view.js"),
    include_str!("../../../page/controls.js"),
];

/// These keep a browser quick. A day has steps of a minute.
const MAX_STEPS: u64 = 1500;
const MAX_KILLS: usize = 5;
const MAX_CELLS: usize = 2_000_000;
/// With fewer samples of one core in a step, the timeline would show only chance.
const LEAST_SAMPLES_PER_STEP: u64 = 10;

/// page/sums.js describes it.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Data {
    frames: Vec<Frame>,
    parents: Vec<u32>,
    node_frames: Vec<u32>,
    series: Vec<Series>,
    start_ms: f64,
    step_ms: f64,
    recorded_ms: Vec<f64>,
    sample_ms: f64,
    has_wall_clock: bool,
    is_served: bool,
    warnings: Vec<String>,
}

/// Each event has two: its idle waits, and all the rest.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Series {
    name: String,
    kind: &'static str,
    is_idle: bool,
    unit: f64,
    ends: Vec<usize>,
    nodes: Vec<u32>,
    amounts: Vec<u64>,
}

/// With `is_served`, it links to other stretches of an agent's history.
pub fn write(replay: Replay, is_served: bool, out: &mut dyn Write) -> Result<()> {
    let data = collect(replay, is_served)?;
    let page = PAGE.replace("/*STYLE*/", STYLE).replace("/*SCRIPT*/", &SCRIPTS.concat());
    let (head, tail) = page.split_once("/*DATA*/").unwrap_or_default();
    out.write_all(head.as_bytes())?;
    data.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, JsonInHtml))?;
    Ok(out.write_all(tail.as_bytes())?)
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

fn collect(replay: Replay, is_served: bool) -> Result<Data> {
    let (mut tree, mut steps) =
        (Tree::new(replay.hides_plumbing()), Steps::<Cell>::at_most(MAX_STEPS));
    let has_wall_clock = replay.header().wall_offset.is_some();
    let mut pruner = Pruner::new(is_served);
    let summary = progress::run(replay, |sample, functions| {
        let amount = sample.running_time.unwrap_or(sample.period);
        steps.spread(
            sample.stretch(),
            (
                2 * sample.event_index as u32 + u32::from(sample.is_idle_wait),
                tree.add(sample, functions),
            ),
            amount,
        )?;
        pruner.keep_small(&mut tree, &mut steps);
        Ok(())
    })?
    .summary;
    add_memory(&summary, &mut tree, &mut steps)?;
    steps.fit_to(&summary.cover)?;

    let gave_way = pruner.finish(&mut tree, &mut steps);
    let sample_time =
        running_event(&summary.events).map_or(0, |event| summary.events[event].counter.interval());
    let is_too_fine = |steps: &Steps<Cell>| {
        steps.sums.len() > MAX_CELLS
            || (steps.length() as u64) < sample_time * LEAST_SAMPLES_PER_STEP
    };
    while is_too_fine(&steps) && steps.numbers().count() > ENOUGH_STEPS {
        steps.lengthen();
    }

    let milliseconds = |nanoseconds: i64| nanoseconds as f64 / MILLISECOND as f64;
    let recorded = |step| summary.cover.elapsed_in(&steps.time_of(step));
    let lost = summary.describe_losses().map(|losses| format!("The recording lost {losses}."));
    let empty = (summary.samples == 0).then(|| "There are no samples.".into());
    Ok(Data {
        parents: tree
            .nodes
            .iter()
            .map(|&(parent, _)| if parent == u32::MAX { 0 } else { parent })
            .collect(),
        node_frames: tree.nodes.iter().map(|&(_, frame)| frame).collect(),
        frames: tree.into_frames(),
        series: (0..=2 * summary.events.len())
            .filter_map(|number| series(&steps, &summary, number))
            .collect(),
        start_ms: milliseconds(steps.start_of(steps.numbers().start)),
        step_ms: milliseconds(steps.length()),
        recorded_ms: steps.numbers().map(|step| milliseconds(recorded(step) as i64)).collect(),
        sample_ms: milliseconds(sample_time as i64),
        has_wall_clock,
        is_served,
        warnings: summary
            .damage
            .iter()
            .map(|cause| format!("{cause}."))
            .chain(lost)
            .chain(summary.kills.iter().rev().take(MAX_KILLS).map(|kill| describe_kill(kill) + "."))
            .chain(empty)
            .chain(gave_way)
            .collect(),
    })
}

/// The containers' totals are one more series, in bytes times seconds.
fn add_memory(summary: &Summary, tree: &mut Tree, steps: &mut Steps<Cell>) -> Result<()> {
    const MAX_CONTAINERS: usize = 32;
    let (number, end) =
        (2 * summary.events.len() as u32, summary.cover.span().map_or(0, |it| it.end));
    let mut all = Vec::from_iter(summary.memory.values());
    all.sort_by_key(|totals| std::cmp::Reverse(totals.peak.total));
    for totals in all.into_iter().take(MAX_CONTAINERS) {
        let nodes = MemoryUsage::PARTS.map(|part| tree.part_of(totals.name(), part));
        for (time, usage) in totals.stretches(end).filter(|(time, _)| time.start < end) {
            let time = time.start..time.end.min(end);
            let seconds = time.end.abs_diff(time.start) as f64 / SECOND as f64;
            for (node, bytes) in nodes.into_iter().zip(usage.parts).filter(|(_, bytes)| *bytes > 0)
            {
                steps.spread(time.clone(), (number, node), (bytes as f64 * seconds) as u64)?;
            }
        }
    }
    Ok(())
}

/// `None` for one with no samples.
fn series(steps: &Steps<Cell>, summary: &Summary, number: usize) -> Option<Series> {
    let (event, is_idle) = (number / 2, number % 2 == 1);
    let own = steps.sums.iter().filter(|((_, (of, _)), _)| *of as usize == number);
    let mut cells: Vec<_> = own.map(|(&(step, (_, node)), &amount)| (step, node, amount)).collect();
    cells.sort_unstable();
    let is_of_totals = event == summary.events.len();
    // Samples of a clock all weigh the same, which makes their sums small numbers.
    let smallest = cells.iter().map(|&(.., amount)| amount).min()?.max(1);
    let unit = if cells.iter().all(|(.., amount)| amount % smallest == 0) { smallest } else { 1 };
    Some(Series {
        name: if is_of_totals {
            "memory in use".into()
        } else {
            events::name(&summary.events, event)
        },
        kind: match summary.measure(event) {
            _ if is_of_totals => "level",
            Measure::Memory | Measure::Allocations => "bytes",
            Measure::ResidentMemory | Measure::Heap => "resident",
            Measure::WaitingTime => "waiting",
            Measure::TaskWaitingTime => "tasks",
            _ if running_event(&summary.events) == Some(event) => "running",
            _ => "count",
        },
        is_idle,
        unit: unit as f64,
        ends: steps.numbers().map(|step| cells.partition_point(|cell| cell.0 <= step)).collect(),
        nodes: cells.iter().map(|&(_, node, _)| node).collect(),
        amounts: cells.iter().map(|&(.., amount)| amount / unit).collect(),
    })
}
