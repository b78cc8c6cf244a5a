//! `timeline`: how many cores each container took in each step, and when that was unusual.

mod commands;
mod load;
mod memory;
mod spikes;
mod step_lengths;
mod text;

use std::borrow::Cow;
use std::cmp::Reverse;
use std::io::{self, Write};
use std::ops::Range;

use serde::Serialize;

use self::load::Place;
pub use self::load::{Load, index_of};
pub use self::memory::MemoryTimeline;
use self::spikes::Usage;
use self::step_lengths::{MAX_SHOWN_STEPS, round_factor};
use super::thread_json::write_line;
use crate::model::Container;
use crate::profile::{Map, Mark, Steps};
use crate::sys::Text;

/// With fewer samples of one core in a step, chance decides how it looks.
const LEAST_SAMPLES_PER_STEP: f64 = 10.0;
const MAX_SEARCHED_CONTAINERS: usize = 1000;
/// Spikes that are this many times smaller than the largest are not marked.
const SPIKE_RANGE: f64 = 4.0;

pub struct Timeline {
    load: Load,
    function_names: Vec<String>,
    /// The steps that are shown.
    steps: Steps<Place>,
    /// By step, and then the busiest first.
    rows: Vec<Row>,
    /// Each container over all steps, the busiest first.
    totals: Vec<Row>,
    /// The largest first.
    spikes: Vec<Spike>,
    /// What one sample stands for, in nanoseconds.
    sample_time: f64,
}

struct Row {
    step: i64,
    container: u32,
    nanoseconds: u64,
    top_function: Option<u32>,
}

struct Spike {
    container: u32,
    time: Range<i64>,
    cores: f64,
    usual_cores: f64,
}

#[derive(Serialize)]
struct RowJson<'a> {
    wall_time_ns: Option<i64>,
    /// In place of the time of day, where the recording has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    time_ns: Option<i64>,
    step_ns: i64,
    recorded_ns: u64,
    total_ns: u64,
    container: Option<Cow<'a, str>>,
    container_name: Option<Cow<'a, str>>,
    pod: Option<Cow<'a, str>>,
    pod_namespace: Option<Cow<'a, str>>,
    cores: f64,
    top_symbol: Option<&'a str>,
    spike: bool,
    /// What happened to the container in this step: `start`, `image` or `end`.
    #[serde(skip_serializing_if = "Option::is_none")]
    marks: Option<&'a [&'static str]>,
}

impl Timeline {
    /// With `keeps_step`, the load's own steps are shown.
    pub fn new(load: Load, keeps_step: bool) -> Self {
        let (fine, count) = (&load.steps, load.steps.numbers().count() as i64);
        let all = fine.sums.values().map(|&time| time as f64).sum::<f64>();
        // Long waits are measured exactly, so their lengths say nothing about chance.
        let mean = all / load.samples.max(1) as f64;
        let sample_time = load.wait_interval.map_or(mean, |interval| mean.min(interval as f64));
        let shortest = (LEAST_SAMPLES_PER_STEP * sample_time) as i64;
        let fitting = fine.length().saturating_mul(count) / MAX_SHOWN_STEPS;
        let steps = fine.joined(if keeps_step {
            1
        } else {
            round_factor(fine.length(), shortest.max(fitting))
        });
        let mut totals = rows_of(steps.sums.iter().map(|(&(_, place), &time)| ((0, place), time)));
        totals.retain(|total| total.nanoseconds > 0);
        let spikes = find_spikes(
            &load,
            &totals,
            if keeps_step { 1 } else { round_factor(fine.length(), shortest) },
            sample_time,
        );
        Self {
            function_names: load.function_names(),
            rows: rows_of(steps.sums.iter().map(|(&key, &time)| (key, time))),
            totals,
            spikes,
            steps,
            sample_time,
            load,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rows.is_empty() && self.load.kills.is_empty()
    }

    fn marks(&self) -> Vec<Mark<'_>> {
        Mark::all(&self.load.lives, self.load.containers.values().flatten())
    }

    /// By step and the container's id.
    fn marks_by_row(&self) -> Map<(i64, &Text), Vec<&'static str>> {
        let mut all = Map::<_, Vec<_>>::default();
        for mark in self.marks() {
            all.entry((self.steps.number(mark.life.wall_time), &mark.life.container.id))
                .or_default()
                .push(mark.kind());
        }
        all
    }

    pub fn write_json<'a>(&'a self, out: &mut impl Write) -> io::Result<()> {
        let marks = self.marks_by_row();
        for row in &self.rows {
            let (start, container) = (self.steps.start_of(row.step), self.container(row.container));
            let text = |field: fn(&'a Container) -> Option<&'a Text>| {
                container.and_then(field).map(Text::for_json)
            };
            let json = RowJson {
                wall_time_ns: self.load.has_wall_clock.then_some(start),
                time_ns: (!self.load.has_wall_clock).then_some(start),
                step_ns: self.steps.length(),
                recorded_ns: self.recorded(row.step),
                total_ns: row.nanoseconds,
                container: text(|container| Some(&container.id)),
                container_name: text(|container| container.name.as_ref()),
                pod: text(|container| container.pod.as_ref()),
                pod_namespace: text(|container| container.pod_namespace.as_ref()),
                cores: self.cores(row),
                top_symbol: self.function(row.top_function),
                spike: self.has_spike(row),
                marks: container.and_then(|it| marks.get(&(row.step, &it.id))).map(Vec::as_slice),
            };
            write_line(out, &json)?;
        }
        out.flush()
    }

    fn container(&self, index: u32) -> Option<&Container> {
        self.load.containers[index as usize].as_ref()
    }

    fn function(&self, index: Option<u32>) -> Option<&str> {
        Some(&self.function_names[index? as usize])
    }

    fn recorded(&self, step: i64) -> u64 {
        self.load.cover.elapsed_in(&self.steps.time_of(step))
    }

    /// The recorded time of a step. In less than a sample stands for, one sample would be many cores.
    fn divisor(&self, step: i64) -> f64 {
        (self.recorded(step) as f64).max(self.sample_time.min(self.steps.length() as f64))
    }

    fn cores(&self, row: &Row) -> f64 {
        row.nanoseconds as f64 / self.divisor(row.step)
    }

    fn has_spike(&self, row: &Row) -> bool {
        let Range { start, end } = self.steps.time_of(row.step);
        self.spikes.iter().any(|spike| {
            spike.container == row.container && spike.time.start < end && start < spike.time.end
        })
    }

    /// The function that grew most, which need not be the busiest.
    fn cause(&self, spike: &Spike) -> Option<&str> {
        let (fine, during) = (&self.load.steps, self.load.cover.elapsed_in(&spike.time) as f64);
        let outside = (self.load.cover.elapsed() as f64 - during).max(during);
        let mut growth = Map::<u32, f64>::default();
        for (&(step, place), &time) in &fine.sums {
            if let Some(function) = place.function.filter(|_| place.container == spike.container) {
                let is_during = spike.time.contains(&fine.start_of(step));
                *growth.entry(function).or_default() +=
                    time as f64 / if is_during { during } else { -outside };
            }
        }
        self.function(
            growth.into_iter().max_by(|a, b| a.1.total_cmp(&b.1)).map(|(function, _)| function),
        )
    }
}

impl Spike {
    fn excess(&self) -> f64 {
        (self.cores - self.usual_cores) * self.time.end.abs_diff(self.time.start) as f64
    }
}

fn rows_of(sums: impl Iterator<Item = ((i64, Place), u64)>) -> Vec<Row> {
    let mut by_function = Map::<(i64, Place), u64>::default();
    for (key, time) in sums {
        let sum = by_function.entry(key).or_default();
        *sum = sum.saturating_add(time);
    }
    by_function.sort_unstable_by(|_, a, _, b| b.cmp(a));
    let mut rows = Map::default();
    for ((step, Place { container, function }), time) in by_function {
        let row = rows.entry((step, container)).or_insert(Row {
            step,
            container,
            nanoseconds: 0,
            top_function: None,
        });
        (row.nanoseconds, row.top_function) =
            (row.nanoseconds.saturating_add(time), row.top_function.or(function));
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_unstable_by_key(|row| (row.step, Reverse(row.nanoseconds), row.container));
    rows
}

fn find_spikes(load: &Load, totals: &[Row], factor: i64, sample_time: f64) -> Vec<Spike> {
    let steps = load.steps.regrouped(factor, |place| place.container);
    let (numbers, length) = (steps.numbers(), steps.length() as f64);
    let recorded: Vec<_> =
        numbers.clone().map(|step| load.cover.elapsed_in(&steps.time_of(step)) as f64).collect();
    let of_container = |&Row { container, .. }: &Row| {
        let cores = numbers.clone().zip(&recorded).map(|(step, recorded)| Usage {
            busy: steps.sums.get(&(step, container)).map_or(0.0, |&time| time as f64 / length),
            recorded: recorded / length,
        });
        let start = |index: usize| steps.start_of(numbers.start + index as i64);
        spikes::find(cores.collect(), length / sample_time).into_iter().map(move |rise| Spike {
            container,
            time: start(rise.steps.start)..start(rise.steps.end),
            cores: rise.cores,
            usual_cores: rise.usual_cores,
        })
    };
    let mut spikes: Vec<_> =
        totals.iter().take(MAX_SEARCHED_CONTAINERS).flat_map(of_container).collect();
    spikes.sort_by(|a, b| b.excess().total_cmp(&a.excess()));
    let largest = spikes.first().map_or(0.0, Spike::excess);
    spikes.retain(|spike| spike.excess() * SPIKE_RANGE >= largest);
    spikes
}
