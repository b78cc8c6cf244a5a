//! Time on the CPU by step, container and function, from samples and from segments' indices.

use std::ops::Range;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::format::index::{self, Index, IndexedFunction, IndexedSum};
use crate::format::segments::Segment;
use crate::model::{Container, Life};
use crate::output::progress;
use crate::profile::memory::Kill;
use crate::profile::{
    Cover, Filter, FunctionId, Functions, Homonyms, Map, NamedSample, Set, Steps, Summary,
    SymbolOptions, names, running_event, waiter,
};
use crate::replay::{Reading, Replay};
use crate::sys::Text;
use crate::sys::clock::Time;
use crate::sys::procfs::memory::Ceiling;

/// Far more than are shown, so that a short spike in a long time is still found.
const MAX_STEPS: u64 = 2500;
/// Just below a size at which their hash table doubles. They then take 17 MB.
const MAX_SUMS_IN_SERVICE: usize = 450_000;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Place {
    pub container: u32,
    /// `None` for those that an index has not kept.
    pub function: Option<u32>,
}

pub struct Load {
    /// By id.
    pub containers: Map<Option<Text>, Option<Container>>,
    functions: Set<IndexedFunction>,
    /// In nanoseconds.
    pub steps: Steps<Place>,
    pub samples: u64,
    pub cover: Cover,
    pub has_wall_clock: bool,
    pub kills: Vec<Kill>,
    pub lives: Vec<Life>,
    /// The containers that the filter has been asked about.
    seen: Set<Option<Container>>,
    /// It is of waits, in place of time on the CPU.
    pub is_of_waits: bool,
    /// For those, how much waiting one sample of a short wait stands for.
    pub wait_interval: Option<Time>,
    of_function: Map<FunctionId, u32>,
    /// With more sums than this, the lighter functions of each step give way.
    max_sums: usize,
}

impl Load {
    /// `may_read` is told of the segments whose samples have to be read.
    pub fn read(
        mut reading: Reading,
        step: Option<Duration>,
        may_read: impl FnOnce(&[Segment]) -> Result<()>,
    ) -> Result<Self> {
        let length = step.map(|step| i64::try_from(step.as_nanos()).unwrap_or(i64::MAX));
        let mut load = Self::new(length.map_or(Steps::at_most(MAX_STEPS), Steps::of_length));
        load.is_of_waits = reading.filter.wants_only_waits();
        if reading.options.is_for_service {
            load.max_sums = MAX_SUMS_IN_SERVICE;
        }
        let Some(mut segments) = reading.segments()? else {
            load.cover = load.add_replay(reading.open()?)?.cover;
            load.steps.fit_to(&load.cover)?;
            return Ok(load);
        };
        load.cover = reading.cover_of(&segments);
        load.cover.span().map_or(Ok(()), |span| load.steps.extend_to(span))?;
        if load.steps.length() % index::STEP == 0 && is_as_indexed(&reading) {
            segments = load.add_indices(&reading, segments)?;
        }
        may_read(&segments)?;
        let filter = reading.filter.clone();
        // Indices may have a container that the other segments lack.
        reading.filter.must_match = false;
        if !segments.is_empty() {
            let summary = load.add_replay(reading.open_segments(segments)?)?;
            summary.unread.iter().for_each(|time| load.cover.remove(time));
        }
        filter.check_matches(load.seen.iter().map(Option::as_ref))?;
        load.steps.fit_to(&load.cover)?;
        Ok(load)
    }

    /// Those of the functions that places refer to.
    pub fn function_names(&self) -> Vec<String> {
        let sources = self.functions.iter().filter_map(|function| match function {
            IndexedFunction::OfRuntime(source) => Some(source),
            IndexedFunction::Native(_) => None,
        });
        let homonyms = Homonyms::among(sources);
        let name = |function: &IndexedFunction| match function {
            IndexedFunction::OfRuntime(source) => homonyms.name_of(source),
            IndexedFunction::Native(name) => name.clone(),
        };
        self.functions.iter().map(name).collect()
    }

    fn new(steps: Steps<Place>) -> Self {
        let (containers, functions, cover, of_function) = Default::default();
        Self {
            containers,
            functions,
            steps,
            samples: 0,
            cover,
            has_wall_clock: true,
            kills: Vec::new(),
            lives: Vec::new(),
            seen: Set::default(),
            is_of_waits: false,
            wait_interval: None,
            of_function,
            max_sums: usize::MAX,
        }
    }

    fn add(&mut self, time: Range<i64>, place: Place, nanoseconds: u64) -> Result<()> {
        if self.steps.sums.len() >= self.max_sums {
            for count in [4, 1] {
                if self.steps.sums.len() > self.max_sums / 2 {
                    self.keep_top_functions(count);
                }
            }
            self.max_sums = self.max_sums.max(self.steps.sums.len() * 4 / 3);
        }
        self.steps.spread(time, place, nanoseconds)
    }

    /// In each step and container, the time of all other functions becomes that of no function.
    fn keep_top_functions(&mut self, count: usize) {
        let mut all = Vec::from_iter(self.steps.sums.drain());
        all.sort_unstable_by_key(|&((step, place), sum)| {
            (step, place.container, place.function.is_none(), std::cmp::Reverse(sum), place)
        });
        let groups = all
            .chunk_by(|((a, at_a), _), ((b, at_b), _)| (a, at_a.container) == (b, at_b.container));
        for (rank, &((step, place), sum)) in groups.flat_map(|group| group.iter().enumerate()) {
            let place = Place { function: place.function.filter(|_| rank < count), ..place };
            *self.steps.sums.entry((step, place)).or_default() += sum;
        }
    }

    fn add_replay(&mut self, replay: Replay) -> Result<Summary> {
        self.has_wall_clock = replay.header().wall_offset.is_some();
        let summary =
            progress::run(replay, |sample, functions| self.add_sample(sample, functions))?.summary;
        self.check_events(&summary)?;
        self.kills.clone_from(&summary.kills);
        self.lives.extend_from_slice(&summary.lives);
        self.seen.extend(summary.seen_containers().map(|container| container.cloned()));
        let waits = summary.wait_event().filter(|_| self.is_of_waits);
        self.wait_interval = waits.map(|event| summary.events[event].counter.interval());
        Ok(summary)
    }

    fn check_events(&self, summary: &Summary) -> Result<()> {
        match self.is_of_waits {
            true => summary
                .wait_event()
                .context("the recording has no waits: record with --off-cpu, or leave out --wait"),
            false => running_event(&summary.events).context(
                "no event of the recording tells time: record with -e cpu-clock, or cycles with -F",
            ),
        }
        .map(drop)
    }

    fn add_sample(&mut self, sample: &NamedSample<'_>, functions: &Functions) -> Result<()> {
        let waited = sample.event.counter.is_off_cpu().then_some(sample.period);
        let Some(time) = (if self.is_of_waits { waited } else { sample.running_time }) else {
            return Ok(());
        };
        let leaf = sample.frames
            [if self.is_of_waits { waiter(sample.frames, functions) } else { 0 }]
        .function;
        let add = || {
            let function = match &functions[leaf].source {
                Some(source) => IndexedFunction::OfRuntime(source.clone()),
                None => IndexedFunction::Native(names::function(&functions[leaf])),
            };
            self.functions.insert_full(function).0 as u32
        };
        let function = Some(*self.of_function.entry(leaf).or_insert_with(add));
        let place = Place { container: self.container(sample.container()), function };
        self.samples += 1;
        self.add(sample.stretch(), place, time)
    }

    /// A container may have got its name only after its first samples.
    fn container(&mut self, container: Option<&Container>) -> u32 {
        let entry = self.containers.entry(container.map(|container| container.id.clone()));
        let index = entry.index() as u32;
        let known = entry.or_default();
        if known.as_ref().is_none_or(|known| known.name.is_none()) {
            *known = container.cloned();
        }
        index
    }

    /// Returns the segments that have none or a kill, or that the filter cuts.
    fn add_indices(&mut self, reading: &Reading, segments: Vec<Segment>) -> Result<Vec<Segment>> {
        let (filter, mut rest, mut with_losses) = (&reading.filter, Vec::new(), 0);
        for segment in segments {
            let is_whole = filter.covers(segment.start)
                && segment.end.is_some_and(|end| filter.covers(end - 1));
            match is_whole
                .then(|| Index::read(&reading.input, segment))
                .flatten()
                .filter(|it| !it.has_kills)
            {
                Some(index) => {
                    with_losses += usize::from(index.has_losses);
                    self.add_index(index, filter)?;
                    reading.options.ceiling.check()?;
                }
                None => rest.push(segment),
            }
        }
        if with_losses > 0 {
            tracing::warn!(
                "{with_losses} segments have lost samples or records: report says how many"
            );
        }
        Ok(rest)
    }

    fn add_index(&mut self, index: Index, filter: &Filter) -> Result<()> {
        if filter.goes_by_cgroup() {
            self.seen.extend(index.containers.iter().cloned());
            self.seen.extend(index.lives.iter().map(|life| Some(life.container.clone())));
        }
        self.lives.extend(
            index.lives.into_iter().filter(|it| filter.accepts_container(Some(&it.container))),
        );
        let wanted = |container: &Option<Container>| {
            filter.accepts_container(container.as_ref()).then(|| self.container(container.as_ref()))
        };
        let containers: Vec<_> = index.containers.iter().map(wanted).collect();
        let functions: Vec<_> = index
            .functions
            .into_iter()
            .map(|name| self.functions.insert_full(name).0 as u32)
            .collect();
        let (mut all, mut added) = (0.0, 0.0);
        for IndexedSum { step, container, function, nanoseconds } in index.sums {
            all += nanoseconds as f64;
            let Some(&Some(container)) = containers.get(container as usize) else { continue };
            let function = function.and_then(|function| functions.get(function as usize).copied());
            let time = index.start.saturating_add(index::STEP.saturating_mul(step.into()));
            self.add(time..time.saturating_add(1), Place { container, function }, nanoseconds)?;
            added += nanoseconds as f64;
        }
        self.samples = self.samples.saturating_add((index.samples as f64 * added / all) as u64);
        Ok(())
    }
}

fn is_as_indexed(Reading { filter, options, .. }: &Reading) -> bool {
    filter.goes_by_container_alone()
        && options.hides_plumbing
        && !options.inline
        && !options.keeps_mangled
        && options.symbol_dirs.is_empty()
}

/// Of a finished segment in the agent's `folder`. It opens no other file.
pub fn index_of(folder: &Path, segment: Segment, ceiling: Ceiling) -> Result<Index> {
    let segment_bytes = segment.path_in(folder).metadata()?.len();
    let options = SymbolOptions {
        hides_plumbing: true,
        is_quick: true,
        is_for_service: true,
        ceiling,
        ..SymbolOptions::default()
    };
    let replay = Reading { input: folder.into(), filter: Filter::default(), options }
        .open_segments(vec![segment])?;
    let mut load = Load::new(Steps::of_length(index::STEP));
    let summary =
        replay.run_quietly(|sample, functions| load.add_sample(sample, functions))?.summary;
    load.check_events(&summary)?;
    ensure!(summary.damage.is_empty(), "it is damaged");

    load.keep_top_functions(index::FUNCTIONS_PER_STEP);
    let mut all = Vec::from_iter(load.steps.sums.drain());
    all.sort_unstable();
    let (first, mut kept) = (load.steps.numbers().start, Set::default());
    let indexed = |((step, place), nanoseconds): ((i64, Place), u64)| IndexedSum {
        step: (step - first) as u32,
        container: place.container,
        function: place.function.map(|function| kept.insert_full(function).0 as u32),
        nanoseconds,
    };
    let sums = all.into_iter().map(indexed).collect();
    Ok(Index {
        segment_bytes,
        samples: load.samples,
        has_losses: summary.describe_losses().is_some(),
        has_kills: !summary.kills.is_empty(),
        lives: summary.lives,
        start: load.steps.start_of(first),
        functions: kept
            .into_iter()
            .map(|function| load.functions[function as usize].clone())
            .collect(),
        containers: load.containers.into_values().collect(),
        sums,
    })
}
