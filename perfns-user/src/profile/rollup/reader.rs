//! Adds rollups up by number, and passes each distinct sum on once, as if it were a sample.

use anyhow::Result;
use indexmap::map::Entry;

use super::file::RollupFile;
use super::stack_sums::{ROOT, StackSums, Sum, Tags};
use crate::model::Ids;
use crate::profile::functions::SavedFunctions;
use crate::profile::{
    Filter, FunctionId, Functions, LoadKey, NamedFrame, NamedSample, NamingSink, Set, StackId,
    Summary, Visitor, running_event,
};
use crate::sys::Text;

pub struct RollupReader {
    sums: StackSums,
    /// Each one's place gives it its id, so that sinks can keep what they work out for it.
    stacks: Set<(u32, Option<Text>)>,
    first_id: StackId,
    /// The time of day that the sums are given.
    wall_time: Option<i64>,
}

impl Default for RollupReader {
    fn default() -> Self {
        let (sums, stacks) = Default::default();
        Self { sums, stacks, first_id: StackId::new_series(), wall_time: None }
    }
}

/// What the numbers of one file are here. Each is worked out when it is first needed.
struct Numbers<'a> {
    saved: &'a SavedFunctions,
    all: &'a mut Functions,
    functions: Vec<Option<FunctionId>>,
}

impl Numbers<'_> {
    fn function(&mut self, id: FunctionId) -> FunctionId {
        *self.functions[id.0 as usize].get_or_insert_with(|| self.all.adopt(self.saved, id))
    }
}

impl RollupReader {
    /// `file` must be sound, and lie within the sink's time. It begins at `start`.
    pub fn add<V: Visitor>(
        &mut self,
        mut file: RollupFile,
        start: i64,
        sink: &mut NamingSink<V>,
    ) -> Result<()> {
        if self.sums.is_half_full() {
            self.pass_on(sink)?;
            *self = Self::default();
        }
        self.wall_time.get_or_insert(start);
        let NamingSink { namer, summary, filter, .. } = sink;
        let events = Vec::from_iter(file.summary.events.iter().map(|it| summary.event_index(it)));
        let later = std::mem::take(&mut file.summary);
        let count = file.functions.count();
        let mut numbers = Numbers {
            saved: &file.functions,
            all: namer.functions_mut(),
            functions: vec![None; count],
        };
        add_summary(summary, later, filter, &mut numbers);
        if filter.drops_samples {
            return Ok(());
        }
        // Those that stacks hide still say which runtimes were there.
        if !filter.goes_by_cgroup() {
            (0..count as u32).for_each(|id| _ = numbers.function(FunctionId(id)));
        }
        let mut place_of = |(tags, times): &(Tags, _)| {
            summary.see(tags.cgroup.as_ref());
            (filter.accepts_wait(tags.wait) && filter.accepts_cgroup(tags.cgroup.as_ref())).then(
                || {
                    let released_by = tags.released_by.map(|id| numbers.function(id));
                    self.sums.place_of(
                        Tags { event: events[tags.event], released_by, ..tags.clone() },
                        *times,
                    )
                },
            )
        };
        let tags = Vec::from_iter(file.tags.iter().map(&mut place_of));
        self.add_sums(&file, &tags, &mut numbers);
        add_loads(&file, &events, filter, summary)
    }

    fn add_sums(&mut self, file: &RollupFile, tags: &[Option<u32>], numbers: &mut Numbers<'_>) {
        let (mut sites, mut nodes) = (vec![None; file.sites.len()], vec![None; file.nodes.len()]);
        let mut unknown = Vec::new();
        for sum in &file.sums {
            let Some(tags) = tags[sum.tags as usize] else { continue };
            let mut at = sum.node;
            while at != ROOT && nodes[at as usize].is_none() {
                unknown.push(at as usize);
                at = at.wrapping_sub(file.nodes[at as usize].0);
            }
            let mut node = nodes.get(at as usize).copied().flatten().unwrap_or(ROOT);
            while let Some(next) = unknown.pop() {
                let site = file.nodes[next].1 as usize;
                let site = *sites[site].get_or_insert_with(|| {
                    let (function, line) = &file.sites[site];
                    self.sums.site((numbers.function(*function), line.clone()))
                });
                node = self.sums.child(node, site);
                nodes[next] = Some(node);
            }
            self.sums.add(Sum { tags, node, ..*sum });
        }
    }

    /// Passes on all that has been added since the last call.
    pub fn pass_on<V: Visitor>(&mut self, sink: &mut NamingSink<V>) -> Result<()> {
        let (events, wall_time) = (sink.summary.events.clone(), self.wall_time.take());
        let (running, mut frames) = (running_event(&events), Vec::new());
        for Sum { tags, node, samples, period } in self.sums.take_sums() {
            let StackSums { sites, nodes, tags: all_tags, .. } = &self.sums;
            let Some((tags, &(first_time, time))) = all_tags.get_index(tags as usize) else {
                continue;
            };
            let path = std::iter::successors(nodes.get_index(node as usize), |it| {
                nodes.get_index(it.0 as usize)
            });
            frames.clear();
            frames.extend(path.map(|&(_, site)| {
                let (function, line) = &sites[site as usize];
                NamedFrame { line: line.clone(), ..NamedFrame::bare(*function) }
            }));
            let (event, stack) =
                (&events[tags.event], self.stacks.insert_full((node, tags.task_reason.clone())).0);
            let running_time = event
                .counter
                .nanoseconds(samples, period.into())
                .filter(|_| running == Some(tags.event));
            sink.add_sum(&mut NamedSample {
                time,
                first_time,
                wall_time,
                event,
                event_index: tags.event,
                running_time: running_time.map(|time| time as u64),
                cpu: None,
                period,
                samples,
                wait: tags.wait,
                wait_began_at: None,
                waits_for: tags.waits_for,
                is_idle_wait: tags.is_idle_wait,
                task_reason: tags.task_reason.as_ref(),
                woken_by: None,
                released_by: tags.released_by,
                ids: Ids::default(),
                is_outside: true,
                comm: &tags.comm,
                thread_name: tags.thread_name.as_ref(),
                process_name: &tags.process_name,
                nsinfo: None,
                cgroup: tags.cgroup.as_ref(),
                frames: &frames,
                stack_id: self.first_id.nth(stack),
                is_complete: tags.is_complete,
                ending: None,
                labels: None,
                kernel_text: None,
                thread: None,
            })?;
        }
        Ok(())
    }
}

fn add_summary(summary: &mut Summary, later: Summary, filter: &Filter, numbers: &mut Numbers<'_>) {
    let add = |count: &mut u64, more: u64| *count = count.saturating_add(more);
    add(&mut summary.taken_samples, later.taken_samples);
    add(&mut summary.lost_samples, later.lost_samples);
    add(&mut summary.throttles, later.throttles);
    add(&mut summary.idle_samples, if filter.accepts_wait(None) { later.idle_samples } else { 0 });
    summary.has_tasks |= later.has_tasks;
    summary.losses.add(later.losses);
    summary
        .lives
        .extend(later.lives.into_iter().filter(|it| filter.accepts_container(Some(&it.container))));
    for mut kill in later.kills.into_iter().filter(|it| filter.accepts_cgroup(it.cgroup.as_ref())) {
        kill.request.iter_mut().for_each(|id| *id = numbers.function(*id));
        summary.kills.push(kill);
    }
    for (key, totals) in later.memory {
        summary.see(Some(&totals.cgroup));
        match summary.memory.entry(key) {
            _ if !filter.accepts_cgroup(Some(&totals.cgroup)) => {}
            Entry::Occupied(known) => known.into_mut().append(totals),
            Entry::Vacant(new) => _ = new.insert(totals),
        }
    }
    for (key, (cgroup, readings)) in later.usage {
        if filter.accepts_cgroup(Some(&cgroup)) {
            summary.usage.entry(key).or_insert((cgroup, readings)).1[1] = readings[1];
        }
    }
}

fn add_loads(
    file: &RollupFile,
    events: &[usize],
    filter: &Filter,
    summary: &mut Summary,
) -> Result<()> {
    let Some(loads) = &mut summary.loads else { return Ok(()) };
    let place_of = |key: &LoadKey| {
        let is_wanted = filter.accepts_cgroup(key.cgroup.as_ref());
        is_wanted.then(|| loads.place_of(LoadKey { event: events[key.event], ..key.clone() }))
    };
    let keys = Vec::from_iter(file.load_keys.iter().map(place_of));
    for &(key, step, amount) in &file.loads {
        let time = file.loads_start.saturating_add(RollupFile::STEP.saturating_mul(step.into()));
        keys[key as usize].map_or(Ok(()), |key| loads.steps.add(time, key, amount))?;
    }
    Ok(())
}
