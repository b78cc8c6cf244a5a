//! One look from outside at a running process's tasks, and at the names of its threads.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

use crate::model::{Address, NsPid, ProgramLabels, RuntimeFunction};
use crate::sys::Text;
use crate::sys::clock::Time;

/// What one look may bring, however the process's memory is laid out.
const MAX_FRAMES: usize = 1 << 20;
const MAX_FUNCTIONS: usize = 1 << 13;
/// A label takes about as much memory as so many frames.
const FRAMES_PER_LABEL: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inspection {
    /// What `Runtime::globals` has found in the file.
    pub globals: Vec<u8>,
    /// Moves the file's addresses to the process's.
    pub bias: u64,
    /// As the last look at this process has left it.
    pub memo: Vec<u8>,
    /// Of more than this, a random sample is read.
    pub most_tasks: u64,
    /// Otherwise only suspended ones are read.
    pub wants_runnable_tasks: bool,
    pub wants_thread_names: bool,
    /// In place of tasks, read the stacks that hold the heap, each with its bytes as its count.
    pub wants_heap: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inspected {
    /// For the next look, so that it need not search again.
    pub memo: Vec<u8>,
    /// Whether the process can have any at present.
    pub may_have_tasks: bool,
    #[serde(with = "indexmap::map::serde_seq")]
    pub tasks: IndexMap<TaskStack, Tasks, FxBuildHasher>,
    pub functions: IndexSet<RuntimeFunction, FxBuildHasher>,
    pub thread_names: Vec<(NsPid, Text)>,
    frames: usize,
}

/// It has either addresses or lines, leaf first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct TaskStack {
    pub addresses: Vec<Address>,
    /// Each is a place in [`Inspected::functions`], and a line.
    pub lines: Vec<(u32, u32)>,
    /// Why it is suspended, in its runtime's words.
    pub reason: Option<Text>,
    /// It reaches the task's first function.
    pub is_whole: bool,
    pub labels: ProgramLabels,
}

/// Those that have one stack.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tasks {
    /// An estimate, if they were sampled.
    pub count: u64,
    /// A time on the process's monotonic clock at which one of them was waiting already.
    pub since: Option<Time>,
}

impl Inspection {
    /// Chooses among `len` places, each with the same chance. Gives each with how many it stands for.
    pub fn sample(&self, len: u64) -> impl Iterator<Item = (u64, u64)> + use<> {
        let stride = len.div_ceil(self.most_tasks.max(1)).max(1);
        let starts = (0..len.div_ceil(stride)).map(move |stretch| stretch * stride);
        let places = starts.map(move |start| start.saturating_add(fastrand::u64(..stride)));
        places.filter(move |&place| place < len).map(move |place| (place, stride))
    }
}

impl Inspected {
    pub fn add(&mut self, stack: TaskStack, Tasks { count, since }: Tasks) {
        if !self.tasks.contains_key(&stack) {
            self.frames += stack.addresses.len()
                + stack.lines.len()
                + FRAMES_PER_LABEL * stack.labels.pairs.len();
            if self.frames > MAX_FRAMES {
                return;
            }
        }
        let all = self.tasks.entry(stack).or_default();
        all.count = all.count.saturating_add(count);
        all.since = [all.since, since].into_iter().flatten().min();
    }

    /// Its place among the functions. `None` if there are too many.
    pub fn function(&mut self, function: &RuntimeFunction) -> Option<u32> {
        let has_room = self.functions.len() < MAX_FUNCTIONS;
        let add = |all: &mut IndexSet<_, _>| has_room.then(|| all.insert_full(function.clone()).0);
        let known = self.functions.get_index_of(function);
        Some(known.or_else(|| add(&mut self.functions))? as u32)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_counts_each_place_once_on_average_and_few_places_exactly() {
        fastrand::seed(1);
        let inspection = Inspection { most_tasks: 4, ..Inspection::default() };
        assert_eq!(Vec::from_iter(inspection.sample(3)), [(0, 1), (1, 1), (2, 1)]);
        let mut counts = [0; 13];
        for _ in 0..10_000 {
            let chosen = Vec::from_iter(inspection.sample(13));
            assert!(chosen.len() <= 4);
            chosen.into_iter().for_each(|(place, count)| counts[place as usize] += count);
        }
        assert!(counts.iter().all(|count| (9_300..10_700).contains(count)), "{counts:?}");
    }
}
