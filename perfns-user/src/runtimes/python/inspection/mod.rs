//! Reads asyncio's tasks and `threading`'s names from a process that keeps running.
//!
//! Both are found as the program would find them, through `sys.modules`.

mod coroutines;
mod objects;
mod task_lists;

use perfns_common::runtime::python::LAYOUTS;
use serde::{Deserialize, Serialize};

use self::coroutines::Coroutines;
use self::objects::Objects;
use self::task_lists::TaskLists;
use crate::model::{CodeFile, NsPid};
use crate::runtimes::interface::{Image, Inspected, Inspection, Memory, Tasks, read_twice};
use crate::sys::Text;

const STATE: &str = "_PyRuntime";
/// `PyInterpreterState` has `sys.modules` in this part, at a place that changes within a version.
const SEARCHED_STATE_WORDS: u64 = 1280;
const MAX_THREADS: usize = 1 << 14;
const FIRST_WITH_TASKS: u16 = 11;

#[derive(Serialize, Deserialize)]
struct Globals {
    /// The address of [`STATE`].
    state: u64,
    layout: u32,
}

/// The addresses of what lives as long as the interpreter.
#[derive(Default, Serialize, Deserialize)]
struct Memo {
    interpreter: u64,
    modules: u64,
    /// How many there were when these were looked up.
    module_count: u64,
    threading: Option<u64>,
    asyncio_tasks: Option<u64>,
    asyncio_extension: Option<u64>,
}

pub fn globals(file: &dyn CodeFile, layout: u32) -> Option<Vec<u8>> {
    let image = Image::in_memory(file.bytes())?;
    let section = image.section_range(".PyRuntime").map(|section| section.start);
    let state = section.or_else(|| Some(image.exports(&[STATE]).find(STATE)?.0))?;
    postcard::to_stdvec(&Globals { state, layout }).ok()
}

pub fn inspect(inspection: &Inspection, memory: Memory<'_>) -> Option<Inspected> {
    let Globals { state, layout } = postcard::from_bytes(&inspection.globals).ok()?;
    let mut objects = Objects::new(memory, *LAYOUTS.get(layout as usize)?);
    let state = state.wrapping_add(inspection.bias);
    let memo = postcard::from_bytes(&inspection.memo).ok();
    let mut memo: Memo = memo.or_else(|| Memo::search(&mut objects, state))?;
    memo.look_for_new_modules(&mut objects)?;

    let mut found = Inspected::default();
    found.memo = postcard::to_stdvec(&memo).ok()?;
    if let Some(threading) = memo.threading.filter(|_| inspection.wants_thread_names) {
        found.thread_names =
            read_twice(|| thread_names(&mut objects, threading)).unwrap_or_default();
    }
    if let Some(module) = memo.asyncio_tasks.filter(|_| objects.layout.minor >= FIRST_WITH_TASKS) {
        found.may_have_tasks = true;
        let mut tasks =
            task_lists::in_weak_set(&mut objects, module, inspection).unwrap_or_default();
        let lists = memo.asyncio_extension.and_then(|it| TaskLists::find(&mut objects, state, it));
        if let Some(lists) = lists {
            let all = lists.tasks(&mut objects.pages, memo.interpreter);
            let chosen = inspection.sample(all.len() as u64);
            tasks.extend(chosen.map(|(index, count)| (all[index as usize], count)));
        }
        let mut coroutines = Coroutines::new(objects);
        for (task, count) in tasks {
            if let Some(stack) = coroutines.stack_of(task, &mut found) {
                found.add(stack, Tasks { count, since: None });
            }
        }
    }
    Some(found)
}

impl Memo {
    /// `None` until the interpreter has started.
    fn search(objects: &mut Objects<'_>, state: u64) -> Option<Self> {
        // `interpreters.main` follows `interpreters.head`, whose place is published from 3.13.
        let head = match objects.layout.minor {
            ..=10 => 32,
            11 | 12 => 40,
            _ => objects.pages.word(state, 40_u64)?,
        };
        let interpreter = objects.pages.pointer(state, head.wrapping_add(8))?;
        let modules = (0..SEARCHED_STATE_WORDS).find_map(|index| {
            let dict = objects.pages.pointer(interpreter, 8 * index)?;
            let main = objects.lookup(dict, "__main__")?;
            (objects.type_name(main)? == "module").then_some(dict)
        })?;
        Some(Self { interpreter, modules, ..Self::default() })
    }

    fn look_for_new_modules(&mut self, objects: &mut Objects<'_>) -> Option<()> {
        let count = objects.len(self.modules)?;
        if std::mem::replace(&mut self.module_count, count) != count {
            [self.threading, self.asyncio_tasks, self.asyncio_extension] =
                ["threading", "asyncio.tasks", "_asyncio"]
                    .map(|it| objects.lookup(self.modules, it));
        }
        Some(())
    }
}

fn thread_names(objects: &mut Objects<'_>, threading: u64) -> Option<Vec<(NsPid, Text)>> {
    objects.pages.forget();
    let active = objects.attribute(threading, "_active")?;
    let threads = objects.items(active)?;
    let name = |(_, thread)| {
        let (tid, name) =
            (objects.attribute(thread, "_native_id")?, objects.attribute(thread, "_name")?);
        Some((NsPid(objects.small_number(tid)?), objects.string(name)?))
    };
    Some(threads.into_iter().take(MAX_THREADS).filter_map(name).collect())
}
