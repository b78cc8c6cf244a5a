//! Finds asyncio's tasks. Up to 3.13 they are in a `WeakSet`, and from 3.14 in linked lists.

use super::objects::Objects;
use crate::runtimes::interface::{Inspection, Pages};

const SET_MASK: u64 = 32;
const SET_TABLE: u64 = 40;
const WEAK_TARGET: u64 = 16;
const MODULE_STATE_WORDS: u64 = 32;

/// In the table at the start of `_PyRuntime`, the place of the offset of an interpreter's threads.
const THREADS_OFFSET: u64 = 72;
const NEXT_THREAD: u64 = 8;

const MAX_SLOTS: u64 = 1 << 26;
const MAX_THREADS: usize = 1 << 14;
/// For all lists together, counting the steps that are taken back.
const MAX_STEPS: usize = 1 << 21;

/// A sample of the tasks, each with how many it stands for. `module` is `asyncio.tasks`.
pub fn in_weak_set(
    objects: &mut Objects<'_>,
    module: u64,
    inspection: &Inspection,
) -> Option<Vec<(u64, u64)>> {
    let name = if objects.layout.minor == 11 { "_all_tasks" } else { "_scheduled_tasks" };
    let weak_set = objects.attribute(module, name)?;
    let set = objects.attribute(weak_set, "data")?;
    (objects.type_name(set)? == "set").then_some(())?;
    let (mask, table) = (objects.field(set, SET_MASK)?, objects.field(set, SET_TABLE)?);
    // Most slots are empty, and cost next to nothing.
    let slots = Inspection { most_tasks: 2 * inspection.most_tasks, ..Inspection::default() };
    let task = |(slot, count): (u64, u64)| {
        let reference = objects.pages.pointer(table, 16 * slot)?;
        (objects.type_name(reference)? == "ReferenceType").then_some(())?;
        Some((objects.field(reference, WEAK_TARGET)?, count))
    };
    Some(slots.sample(mask.min(MAX_SLOTS) + 1).filter_map(task).collect())
}

/// Offsets, as the interpreter and `_asyncio` publish them for debuggers.
pub struct TaskLists {
    node_in_task: u64,
    in_interpreter: u64,
    in_thread: u64,
    first_thread: u64,
}

impl TaskLists {
    /// `state` is `_PyRuntime`. The extension's own state points to its table of offsets.
    pub fn find(objects: &mut Objects<'_>, state: u64, extension: u64) -> Option<Self> {
        (objects.layout.minor >= 14).then_some(())?;
        // `md_state`
        let offset = if objects.layout.minor == 14 { 32 } else { 24 };
        let (own_state, pages) = (objects.field(extension, offset)?, &mut objects.pages);
        let first_thread = pages.word(state, THREADS_OFFSET)?;
        (0..MODULE_STATE_WORDS).find_map(|index| {
            let table = pages.pointer(own_state, 8 * index)?;
            let table: [u64; 13] = pages.value(table)?;
            // Each structure has its size, and then the offsets of some fields.
            let parts = [&table[..7], &table[7..9], &table[9..]];
            let fits = |part: &&[u64]| {
                part[0] < 1 << 20 && part[1..].iter().all(|offset| (1..part[0]).contains(offset))
            };
            let (node_in_task, in_interpreter, in_thread) = (table[6], table[8], table[12]);
            let lists = Self { node_in_task, in_interpreter, in_thread, first_thread };
            parts.iter().all(fits).then_some(lists)
        })
    }

    /// Each thread has a list, and the interpreter takes over that of a thread which ends.
    pub fn tasks(&self, pages: &mut Pages<'_>, interpreter: u64) -> Vec<u64> {
        let first = pages.pointer(interpreter, self.first_thread);
        let threads = std::iter::successors(first, |&thread| pages.pointer(thread, NEXT_THREAD));
        let mut heads =
            Vec::from_iter(threads.take(MAX_THREADS).map(|it| it.wrapping_add(self.in_thread)));
        heads.push(interpreter.wrapping_add(self.in_interpreter));
        let mut steps = 0..MAX_STEPS;
        let nodes = heads.into_iter().flat_map(|head| nodes(pages, head, &mut steps));
        nodes.map(|node| node.wrapping_sub(self.node_in_task)).collect()
    }
}

/// Those of a circular list that changes meanwhile. Where the links disagree, a task has ended, and
/// the walk goes on from the last node that is still in the list.
fn nodes(pages: &mut Pages<'_>, head: u64, steps: &mut impl Iterator) -> Vec<u64> {
    // The head of a list that was never used may have no links.
    let (mut path, mut failures_at_head) = (vec![head], 0);
    while let (Some(&node), Some(_), ..4) = (path.last(), steps.next(), failures_at_head) {
        let next = pages.pointer(node, 0_u64).filter(|&it| pages.word(it, 8_u64) == Some(node));
        match next {
            Some(next) if next == head => break,
            Some(next) => path.push(next),
            None if node == head => failures_at_head += 1,
            None => drop(path.pop()),
        }
        if next.is_none() {
            pages.forget();
        }
    }
    path.split_off(1)
}
