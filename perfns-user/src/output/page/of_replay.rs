//! The page of a recording, or of a stretch of an agent's history.

use std::io::Write;
use std::ops::Range;

use anyhow::Result;

use super::blocks::{self, Blocks, MAX_STEPS};
use super::data::{self, Cells, Data, Series, kind_of, milliseconds};
use super::details::Details;
use super::pruner::{Cell, ENOUGH_STEPS, Pruner};
use super::tree::Tree;
use crate::model::MemoryUsage;
use crate::output::report::describe_kill;
use crate::output::{events, progress};
use crate::profile::{LoadKey, Loads, Mark, RollupFile, Steps, Summary, names, running_event};
use crate::replay::{Replay, Replayed};
use crate::sys::Text;
use crate::sys::clock::SECOND;

const MAX_WARNED_KILLS: usize = 5;
const MAX_MARKS: usize = 2000;
const MAX_CELLS: usize = 2_000_000;
const MAX_CONTAINERS_WITH_MEMORY: usize = 32;
/// With fewer samples of one core in a step, the timeline would show only chance.
const LEAST_SAMPLES_PER_STEP: u64 = 10;

pub struct Page {
    replay: Replay,
    blocks: Blocks,
    is_served: bool,
}

impl Page {
    pub const MAX_CUTS: usize = blocks::MAX_CUTS;

    /// `cuts` are given on the agent, whose page can load other times. Stacks can be divided at them.
    pub fn plan(mut replay: Replay, cuts: Option<&[i64]>) -> Self {
        let blocks = Blocks::choose(&mut replay, cuts.unwrap_or_default());
        Self { replay, blocks, is_served: cuts.is_some() }
    }

    pub fn unsummed_bytes(&self) -> u64 {
        self.replay.unsummed_bytes()
    }

    pub fn write(self, out: &mut dyn Write) -> Result<()> {
        self.collect()?.write(out)
    }

    fn collect(self) -> Result<Data> {
        let Self { mut replay, blocks, is_served } = self;
        let (header, filter) = (replay.header().clone(), replay.filter_mut().clone());
        let mut steps = Steps::at_most(MAX_STEPS);
        replay.known_span().map_or(Ok(()), |span| steps.extend_to(span))?;
        while replay.has_rollups() && steps.length() < RollupFile::STEP {
            steps.lengthen();
        }
        replay.keep_loads(Loads::new(steps));
        let (mut tree, mut stacks) = (Tree::new(replay.hides_plumbing()), blocks.new_sums());
        let (mut pruner, mut details) =
            (Pruner::new(is_served), Details::new(!replay.has_rollups()));
        let Replayed { namer, mut summary } = progress::run(replay, |sample, functions| {
            let series = series_of(sample.event_index, sample.is_idle_wait);
            let cell =
                Cell { series, node: tree.add(sample, functions), detail: details.of(sample) };
            blocks.add_sample(&mut stacks, sample, cell)?;
            pruner.keep_small(&mut tree, &mut stacks);
            Ok(())
        })?;

        blocks.fit(&mut stacks, &summary.cover)?;
        let gave_way = pruner.finish(&mut tree, &mut stacks);
        let mut loads = loads_by_container(summary.loads.take(), &mut tree);
        add_memory(&summary, &mut tree, |time, container, part, amount| {
            loads.spread(time.clone(), container, amount)?;
            blocks.add(&mut stacks, time, part, amount)
        })?;
        loads.fit_to(&summary.cover)?;
        let sample_time =
            running_event(&summary.events).map_or(0, |it| summary.events[it].counter.interval());
        for sums in [&mut stacks, &mut loads] {
            let is_too_fine = |sums: &Steps<Cell>| {
                sums.sums.len() > MAX_CELLS
                    || (sums.length() as u64) < sample_time * LEAST_SAMPLES_PER_STEP
            };
            while is_too_fine(sums) && sums.numbers().count() > ENOUGH_STEPS {
                sums.lengthen();
            }
        }
        let stretch = |time: Range<i64>| {
            [
                milliseconds(time.start),
                milliseconds(time.end),
                milliseconds(summary.cover.elapsed_in(&time)),
            ]
        };
        let lacks_details = details.warning();
        let (threads, details) = details.finish(&tree, namer.functions());
        let asked = filter.since.zip(filter.until).filter(|_| is_served);
        Ok(Data {
            threads,
            details,
            series: all_series(&summary, &stacks, &loads),
            blocks: blocks.times(&stacks, &summary.cover).into_iter().map(stretch).collect(),
            steps: loads.numbers().map(|step| stretch(loads.time_of(step))).collect(),
            marks: marks(&summary),
            sample_ms: milliseconds(sample_time),
            has_wall_clock: header.wall_offset.is_some() || is_served,
            host: header.hostname.as_ref().map(Text::to_string).unwrap_or_default(),
            served: asked.map(|(since, until)| [since, until].map(milliseconds)),
            warnings: warnings(&summary).chain(gave_way).chain(lacks_details).collect(),
            ..Data::with_tree(tree)
        })
    }
}

/// The one after those of the last event has the containers' memory.
fn series_of(event: usize, is_idle: bool) -> u16 {
    (2 * event + usize::from(is_idle)).try_into().unwrap_or(u16::MAX)
}

fn loads_by_container(loads: Option<Loads>, tree: &mut Tree) -> Steps<Cell> {
    let Loads { keys, steps } = loads.unwrap_or_else(|| Loads::new(Steps::at_most(MAX_STEPS)));
    let cell = |LoadKey { event, is_idle, cgroup }: LoadKey| {
        let node =
            tree.container(names::container(cgroup.as_ref().and_then(|it| it.container.as_ref())));
        Cell { series: series_of(event, is_idle), node, detail: 0 }
    };
    let cells = Vec::from_iter(keys.into_iter().map(cell));
    steps.regrouped(1, |key| cells[key as usize])
}

/// Calls `add` with a time, the cells of a container and of a part of its memory, and bytes times seconds.
fn add_memory(
    summary: &Summary,
    tree: &mut Tree,
    mut add: impl FnMut(Range<i64>, Cell, Cell, u64) -> Result<()>,
) -> Result<()> {
    let (series, span) =
        (series_of(summary.events.len(), false), summary.cover.span().unwrap_or_default());
    let cell = |node| Cell { series, node, detail: 0 };
    let mut all = Vec::from_iter(summary.memory.values());
    all.sort_by_key(|totals| std::cmp::Reverse(totals.peak.total));
    for totals in all.into_iter().take(MAX_CONTAINERS_WITH_MEMORY) {
        let container = cell(tree.container(totals.name()));
        let parts = MemoryUsage::PARTS.map(|part| cell(tree.part_of(totals.name(), part)));
        for (time, usage) in totals.stretches(span.end) {
            let time = time.start.max(span.start)..time.end.min(span.end);
            let seconds = summary.cover.elapsed_in(&time) as f64 / SECOND as f64;
            for (part, bytes) in
                parts.into_iter().zip(usage.parts).filter(|it| it.1 > 0 && !time.is_empty())
            {
                add(time.clone(), container, part, (bytes as f64 * seconds) as u64)?;
            }
        }
    }
    Ok(())
}

fn all_series(summary: &Summary, stacks: &Steps<Cell>, loads: &Steps<Cell>) -> Vec<Series> {
    let series = |number: u16| {
        let event = usize::from(number / 2);
        let (name, kind) = match event == summary.events.len() {
            true => ("memory in use".into(), "level"),
            false => {
                let is_running = running_event(&summary.events) == Some(event);
                (events::name(&summary.events, event), kind_of(summary.measure(event), is_running))
            }
        };
        let (stacks, loads) =
            (Cells::of(stacks, number)?, Cells::of(loads, number).unwrap_or_default());
        Some(Series { name, kind, is_idle: number % 2 == 1, stacks, loads })
    };
    (0..=series_of(summary.events.len(), false)).filter_map(series).collect()
}

/// Where there are too many, kills and new images are kept first, and then the latest.
fn marks(summary: &Summary) -> Vec<data::Mark> {
    let kills = summary.kills.iter().map(|kill| data::Mark {
        ms: milliseconds(kill.wall_time),
        kind: "kill",
        container: names::container(kill.container()),
        text: kill.describe(),
    });
    let seen = summary.memory.values().filter_map(|totals| totals.cgroup.container.as_ref());
    let lives = Mark::all(&summary.lives, seen).into_iter().map(|mark| data::Mark {
        ms: milliseconds(mark.life.wall_time),
        kind: mark.kind(),
        container: names::container(Some(&mark.life.container)),
        text: mark.describe(),
    });
    let mut all = Vec::from_iter(kills.chain(lives));
    let is_minor = |mark: &data::Mark| matches!(mark.kind, "start" | "end");
    all.sort_by(|a, b| is_minor(a).cmp(&is_minor(b)).then(b.ms.total_cmp(&a.ms)));
    all.truncate(MAX_MARKS);
    all
}

fn warnings(summary: &Summary) -> impl Iterator<Item = String> {
    let lost = summary.describe_losses().map(|losses| format!("The recording lost {losses}."));
    let kills =
        summary.kills.iter().rev().take(MAX_WARNED_KILLS).map(|kill| describe_kill(kill) + ".");
    let marks = (summary.lives.len() + summary.kills.len() > MAX_MARKS)
        .then(|| "Only the latest starts and ends are marked.".into());
    let empty = (summary.samples == 0).then(|| "There are no samples.".into());
    summary
        .damage
        .iter()
        .map(|cause| format!("{cause}."))
        .chain(lost)
        .chain(kills)
        .chain(marks)
        .chain(empty)
}
