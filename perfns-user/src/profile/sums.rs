//! Samples added up by labels and stack. Its memory follows the distinct stacks, not the samples.

use std::hash::{Hash, Hasher};

use anyhow::Result;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::weight::{Weight, running_event};
use super::{
    Ending, FunctionId, Functions, Key, Labels, NamedFrame, NamedSample, StackCache, Summary,
    Visitor, waiter, waits,
};
use crate::model::{CallGraph, Container, FileOffset, SourceLine, WaitReason};
use crate::sys::Text;
use crate::sys::clock::Time;

/// These keep the order of insertion, so that an output is the same on every run.
pub type Set<T> = IndexSet<T, FxBuildHasher>;
pub type Map<K, V> = IndexMap<K, V, FxBuildHasher>;

/// A place in the code: a function, or a line or an offset in it if a [`Key`] asked for that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Site {
    pub function: FunctionId,
    pub offset: Option<FileOffset>,
    /// The offset is of the byte after a call.
    pub is_return: bool,
    pub line: Option<SourceLine>,
}

impl Site {
    pub fn whole(function: FunctionId) -> Self {
        Self { function, offset: None, is_return: false, line: None }
    }

    /// The source file and the line, each empty or 0 if it is not known.
    pub fn source(&self, functions: &Functions) -> (String, i64) {
        let module = &functions[self.function].module;
        let of_script = module.language.as_ref().map(|_| &module.path);
        let file = self.line.as_ref().map(|line| &line.file).or(of_script);
        (
            file.map(Text::to_string).unwrap_or_default(),
            self.line.as_ref().map_or(0, |line| line.number.into()),
        )
    }
}

/// Where there is an offset, it decides the line, which is slow to hash.
impl Hash for Site {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.function, self.offset, self.line.as_ref().filter(|_| self.offset.is_none()))
            .hash(state);
    }
}

/// All the samples that have the same labels and stack.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    /// An index into [`Profile::labels`].
    pub labels: usize,
    /// Indices into [`Profile::sites`]. Leaf first, and never empty. Only in a profile that has
    /// given way can a caller be [`super::RARE_CALLERS`].
    pub stack: &'a [u32],
    pub weight: Weight,
}

#[derive(Default)]
pub struct Profile {
    keys: Vec<Key>,
    pub labels: Set<Labels>,
    /// For each of those, the times of its first and its last sample.
    pub label_times: Vec<(Time, Time)>,
    pub sites: Set<Site>,
    stacks: Set<Box<[u32]>>,
    /// The frames of all those stacks.
    frames: usize,
    /// The size at which it gives way, if there is one.
    max_bytes: Option<usize>,
    pub has_given_way: bool,
    /// Some samples come from rollups, so none is told apart by its offset.
    pub lacks_offsets: bool,
    index_of_stack: StackCache<u32>,
    /// From the function that waited, with what it called.
    index_of_wait: StackCache<(u32, Option<Text>)>,
    spare_stack: Vec<u32>,
    weights: Map<(u32, u32), Weight>,
    /// Spares each frame a hash where sites are whole functions.
    site_of_function: Vec<Option<u32>>,
    pub user_stacks: u64,
    pub complete_stacks: u64,
    /// How many of the others have each, if that was asked for.
    pub endings: Map<Ending, u64>,
    /// The first and the last sample's, in nanoseconds since 1970.
    pub wall_times: Option<(i64, i64)>,
    pub summary: Summary,
    /// How the first recording got its stacks, if perfns made it.
    pub call_graph: Option<CallGraph>,
    pub had_ebpf: bool,
}

impl Profile {
    // What each takes, with its share of a hash table that has just doubled.
    pub(super) const ENTRY_BYTES: usize = 160;
    pub(super) const SITE_BYTES: usize = 128;
    pub(super) const LABELS_BYTES: usize = 400;

    /// Keeps each sample's event, its cgroup, its functions and what `keys` name.
    pub fn new(keys: &[Key]) -> Self {
        Self { keys: keys.into(), ..Self::default() }
    }

    /// Rare stacks give way whenever the sums pass `bytes`.
    pub fn limited_to(self, bytes: usize) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// About what the sums take in memory.
    pub fn bytes(&self) -> usize {
        self.weights.len() * Self::ENTRY_BYTES
            + self.frames * size_of::<u32>()
            + self.sites.len() * Self::SITE_BYTES
            + self.labels.len() * Self::LABELS_BYTES
    }

    /// The number of frames in all distinct stacks.
    pub fn frame_count(&self) -> usize {
        self.frames
    }

    pub fn entry_count(&self) -> usize {
        self.weights.len()
    }

    /// Moves the entries, and the tables that they refer to, to a profile of their own.
    pub fn take_sums(&mut self) -> Self {
        use std::mem::take;
        (self.index_of_stack, self.index_of_wait, self.site_of_function) = Default::default();
        Self {
            labels: take(&mut self.labels),
            label_times: take(&mut self.label_times),
            sites: take(&mut self.sites),
            stacks: take(&mut self.stacks),
            frames: take(&mut self.frames),
            weights: take(&mut self.weights),
            ..Self::new(&self.keys)
        }
    }

    /// A profile of only these entries, which are of one event, each with what `relabel` makes of its labels.
    pub fn part(
        &self,
        event: usize,
        entries: &[Entry<'_>],
        relabel: impl Fn(&Labels) -> Labels,
    ) -> Self {
        let mut part = Self::new(&self.keys);
        part.summary.event_index(&self.summary.events[event]);
        part.summary.cover = self.summary.cover.clone();
        for entry in entries {
            let sites = entry
                .stack
                .iter()
                .map(|&site| part.sites.insert_full(self.sites[site as usize].clone()).0 as u32);
            let stack = Vec::from_iter(sites);
            let (labels, stack) = (
                Labels { event: 0, ..relabel(&self.labels[entry.labels]) },
                part.intern_stack(&stack),
            );
            part.add_weight(labels, stack, entry.weight, self.label_times[entry.labels]);
        }
        part
    }

    /// The one that was added last.
    pub fn newest_entry(&self) -> Option<Entry<'_>> {
        let (&(labels, stack), &weight) = self.weights.last()?;
        Some(Entry { labels: labels as usize, stack: &self.stacks[stack as usize], weight })
    }

    pub(super) fn intern_stack(&mut self, stack: &[u32]) -> u32 {
        let index = self.stacks.get_index_of(stack).unwrap_or_else(|| {
            self.frames += stack.len();
            self.stacks.insert_full(stack.into()).0
        });
        index as u32
    }

    /// `times` are those of the first and the last of the samples.
    pub(super) fn add_weight(
        &mut self,
        labels: Labels,
        stack: u32,
        weight: Weight,
        times: (Time, Time),
    ) {
        let (labels, is_new) = self.labels.insert_full(labels);
        self.label_times.extend(is_new.then_some(times));
        let (first, last) = &mut self.label_times[labels];
        (*first, *last) = (times.0.min(*first), times.1.max(*last));
        *self.weights.entry((labels as u32, stack)).or_default() += weight;
    }

    fn add_stack(&mut self, frames: &[NamedFrame]) -> u32 {
        let (wants_offset, wants_line) =
            (self.keys.contains(&Key::Address), self.keys.contains(&Key::Srcline));
        let mut stack = std::mem::take(&mut self.spare_stack);
        stack.clear();
        stack.extend(frames.iter().map(|frame| {
            if !wants_offset && !wants_line {
                return self.whole_function(frame);
            }
            let line = frame.line.clone().filter(|_| wants_line);
            let offset =
                (wants_offset || (line.is_none() && !self.lacks_offsets)).then_some(frame.offset);
            self.sites
                .insert_full(Site {
                    function: frame.function,
                    offset,
                    is_return: wants_offset && frame.is_return,
                    line,
                })
                .0 as u32
        }));
        let index = self.intern_stack(&stack);
        self.spare_stack = stack;
        index
    }

    fn add_wait(&mut self, sample: &NamedSample<'_>, functions: &Functions) -> (u32, Option<Text>) {
        if let Some(known) = self.index_of_wait.get(sample.stack_id) {
            return known.clone();
        }
        let (callees, stack) = sample.frames.split_at(waiter(sample.frames, functions));
        // An interpreter's frames say more than its reason, and Go's say less.
        let is_native = |leaf: &NamedFrame| functions[leaf.function].module.language.is_none();
        let reason = sample.task_reason.filter(|_| callees.first().is_none_or(is_native));
        let wait =
            (self.add_stack(stack), reason.cloned().or_else(|| waits::call(callees, functions)));
        self.index_of_wait.insert(sample.stack_id, wait).clone()
    }

    fn whole_function(&mut self, &NamedFrame { function, .. }: &NamedFrame) -> u32 {
        let index = function.0 as usize;
        if index >= self.site_of_function.len() {
            self.site_of_function.resize(index + 1, None);
        }
        let site = Site::whole(function);
        *self.site_of_function[index].get_or_insert_with(|| self.sites.insert_full(site).0 as u32)
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.weights.iter().map(|(&(labels, stack), &weight)| Entry {
            labels: labels as usize,
            stack: &self.stacks[stack as usize],
            weight,
        })
    }

    pub fn entries_of(&self, event: usize) -> impl Iterator<Item = Entry<'_>> {
        self.entries().filter(move |entry| self.labels[entry.labels].event == event)
    }

    /// The heaviest first.
    pub fn by_container(&self, event: usize) -> Map<Option<&Container>, Weight> {
        // A container is slow to hash, and there are far fewer labels than entries.
        let mut by_labels = Map::<usize, Weight>::default();
        for entry in self.entries_of(event) {
            *by_labels.entry(entry.labels).or_default() += entry.weight;
        }
        let mut by_container = Map::<_, Weight>::default();
        for (labels, weight) in by_labels {
            *by_container.entry(self.labels[labels].container()).or_default() += weight;
        }
        by_container.sort_by(|_, a, _, b| b.cmp(a));
        by_container
    }

    /// The event to show if none is chosen. It is the waits if the filters have left nothing else.
    pub fn first_event(&self) -> usize {
        let has = |event| self.labels.iter().any(|labels| labels.event == event);
        let has_only_waits = self.labels.iter().all(|labels| self.summary.is_waiting(labels.event));
        let of_waits = [self.summary.wait_event(), self.summary.task_event()].into_iter().flatten();
        of_waits.into_iter().find(|&event| has_only_waits && has(event)).unwrap_or(0)
    }

    /// The time that an entry stands for, if its event counts towards the wall clock.
    pub fn nanoseconds(&self, entry: &Entry<'_>) -> Option<u128> {
        let event = self.labels[entry.labels].event;
        let counter = &self.summary.events[event].counter;
        let counts = counter.is_off_cpu() || Some(event) == running_event(&self.summary.events);
        counter.nanoseconds(entry.weight.samples, entry.weight.period).filter(|_| counts)
    }

    pub fn function(&self, site: u32) -> FunctionId {
        self.sites[site as usize].function
    }
}

impl Visitor for Profile {
    fn visit(&mut self, sample: &mut NamedSample<'_>, functions: &Functions) -> Result<()> {
        let mut labels = Labels::of(sample, &self.keys);
        let stack = if sample.event.counter.measure.is_amount() && self.keys.contains(&Key::Waiter)
        {
            let (stack, call) = self.add_wait(sample, functions);
            let was_ready =
                matches!(sample.wait, Some(WaitReason::Runqueue | WaitReason::Throttled));
            labels.call = call.filter(|_| !was_ready && self.keys.contains(&Key::Call));
            stack
        } else {
            self.index_of_stack.get(sample.stack_id).copied().unwrap_or_else(|| {
                let index = self.add_stack(sample.frames);
                *self.index_of_stack.insert(sample.stack_id, index)
            })
        };
        let weight = Weight { period: sample.period.into(), samples: sample.samples };
        self.add_weight(labels, stack, weight, (sample.first_time, sample.time));
        if let Some(most) = self.max_bytes.filter(|&most| self.bytes() > most) {
            self.give_way(most / 2);
            // Leaves cannot give way, and trying again at each sample would take for ever.
            self.max_bytes = Some(most.max(2 * self.bytes()));
        }
        self.user_stacks += sample.samples * u64::from(sample.is_complete.is_some());
        self.complete_stacks += sample.samples * u64::from(sample.is_complete == Some(true));
        if let Some(ending) = sample.ending.filter(|_| sample.is_complete.is_some()) {
            *self.endings.entry(ending).or_default() += 1;
        }
        if let Some(time) = sample.wall_time {
            let (first, last) = self.wall_times.unwrap_or((time, time));
            self.wall_times = Some((first.min(time), last.max(time)));
        }
        Ok(())
    }
}
