//! Follows a suspended task's chain of awaits, from its own coroutine to the one that awaits a future.

use perfns_common::runtime::TEXT_LIMITS;
use rustc_hash::FxHashMap;

use super::objects::{Objects, TypeName};
use crate::model::RuntimeCode;
use crate::runtimes::interface::{Inspected, TaskStack, read_twice};
use crate::runtimes::python::code::CodeText;

/// The types that have a frame, all in one layout.
const GENERATORS: [&str; 3] = ["coroutine", "generator", "async_generator"];
/// The types that only stand for the object in their first field.
const WRAPPERS: [&str; 5] = [
    "async_generator_asend",
    "async_generator_athrow",
    "anext_awaitable",
    "coroutine_wrapper",
    "FutureIter",
];
const WRAPPED: u64 = 16;

/// `stacktop`, or from 3.14 `stackpointer`.
const FRAME_STACK_TOP: u64 = 64;
/// `localsplus` up to 3.13.
const FRAME_LOCALS: u64 = 72;
/// From 3.14, the low bits of a reference in a frame are flags.
const REFERENCE_FLAGS: u64 = 7;

const MAX_AWAITS: usize = 512;
const MAX_TASK_WORDS: u64 = 32;

pub struct Coroutines<'a> {
    objects: Objects<'a>,
    /// Where each class of task has its coroutine. That changes within a version.
    offsets: FxHashMap<u64, u64>,
    /// By address, with the place of their functions.
    codes: FxHashMap<u64, Option<(u32, RuntimeCode)>>,
}

#[derive(Default, PartialEq)]
struct Chain {
    /// The outermost first.
    frames: Vec<Frame>,
    /// The class of the future at its end.
    future: Option<TypeName>,
}

#[derive(PartialEq)]
struct Frame {
    generator: u64,
    code: u64,
    /// In bytes from the code's start.
    instruction: i32,
}

impl<'a> Coroutines<'a> {
    pub fn new(objects: Objects<'a>) -> Self {
        Self { objects, offsets: FxHashMap::default(), codes: FxHashMap::default() }
    }

    /// `None` unless the task is suspended. Its functions are added to `found`.
    pub fn stack_of(&mut self, task: u64, found: &mut Inspected) -> Option<TaskStack> {
        let Chain { frames, future } = read_twice(|| {
            let chain = self.chain(task)?;
            // Each code is read while the chain is known to keep it alive.
            for frame in &chain.frames {
                if !self.codes.contains_key(&frame.code) {
                    let code = self.code(frame.code, found);
                    self.codes.insert(frame.code, code);
                }
            }
            Some(chain)
        })?;
        let line = |frame: &Frame| {
            let (function, code) = self.codes.get(&frame.code)?.as_ref()?;
            Some((*function, code.line_at(frame.instruction)))
        };
        let lines = frames.iter().rev().map(line).collect::<Option<_>>()?;
        let reason = future.map(|class| class.as_str().into());
        Some(TaskStack {
            addresses: Vec::new(),
            lines,
            reason,
            is_whole: true,
            ..TaskStack::default()
        })
    }

    fn chain(&mut self, task: u64) -> Option<Chain> {
        self.objects.pages.forget();
        let (mut chain, mut next) = (Chain::default(), Some(self.coroutine_of(task)?));
        for _ in 0..MAX_AWAITS {
            let Some(object) = next.take() else { return Some(chain) };
            let class = self.objects.type_name(object)?;
            if GENERATORS.contains(&class.as_str()) {
                let frame;
                (frame, next) = self.suspended(object)?;
                chain.frames.push(frame);
            } else if WRAPPERS.contains(&class.as_str()) {
                next = self.objects.field(object, WRAPPED).filter(|&wrapped| wrapped != 0);
                if class == "FutureIter" {
                    chain.future = next.take().and_then(|future| self.objects.type_name(future));
                }
            }
        }
        None
    }

    fn coroutine_of(&mut self, task: u64) -> Option<u64> {
        let objects = &mut self.objects;
        let class = objects.type_of(task)?;
        let size = objects.pages.word(class, objects.layout.type_size)?;
        let mut coroutine_at = |offset| {
            let object = objects.pages.pointer(task, offset)?;
            (objects.type_name(object)? == "coroutine").then_some(object)
        };
        if let Some(&offset) = self.offsets.get(&class) {
            return coroutine_at(offset);
        }
        // A task's result comes before its coroutine, and could be one too.
        let mut offsets = (0..(size / 8).min(MAX_TASK_WORDS)).rev().map(|index| 8 * index);
        match offsets.find_map(|offset| Some((offset, coroutine_at(offset)?))) {
            Some((offset, coroutine)) => {
                self.offsets.insert(class, offset);
                Some(coroutine)
            }
            // The class is written in Python.
            None => {
                let coroutine = objects.attribute(task, "_coro")?;
                (objects.type_name(coroutine)? == "coroutine").then_some(coroutine)
            }
        }
    }

    /// Its frame, and what that awaits. `None` if it runs, or has not started, or has ended.
    fn suspended(&mut self, generator: u64) -> Option<(Frame, Option<u64>)> {
        let layout = self.objects.layout;
        // `gi_frame_state` and `gi_iframe`.
        let offsets = if layout.minor == 11 { [75, 80] } else { [67, 72] };
        let [state, frame] = offsets.map(|offset| self.objects.field_address(generator, offset));
        let pages = &mut self.objects.pages;
        let code = pages.word(frame, layout.frame_code)? & !REFERENCE_FLAGS;
        let place = pages.word(frame, layout.frame_instruction)?;
        let is_awaiting = match (layout.minor, pages.value::<i8>(state)?) {
            // The argument of the `RESUME` that follows tells an await from a plain yield.
            (..=12, -1) => pages.value::<u8>(place.wrapping_add(3))? >= 2,
            (13 | 14, -1) | (15.., 2 | 3) => true,
            (13 | 14, -2) | (15.., 1) => false,
            _ => return None,
        };
        let first = match layout.is_free_threaded() && layout.minor >= 14 {
            true => {
                let copy: u32 = pages.value(frame.wrapping_add(layout.frame_copy.into()))?;
                let copies = pages.word(code, layout.code_copies)?;
                pages.word(copies, 8 * u64::from(copy) + u64::from(layout.first_copy))?
            }
            false => code.wrapping_add(layout.code_size.into()),
        };
        let instruction = place.wrapping_sub(first).try_into().ok()?;
        let top = pages.word(frame, FRAME_STACK_TOP)?;
        let awaited = match layout.minor {
            ..=13 => frame.wrapping_add(FRAME_LOCALS + 8 * u64::from(top as u32)).wrapping_sub(8),
            14 => top.wrapping_sub(8),
            // An index for iterators lies on top of it.
            _ => top.wrapping_sub(16),
        };
        let awaited = if is_awaiting { Some(pages.value::<u64>(awaited)?) } else { None };
        Some((Frame { generator, code, instruction }, awaited.map(|it| it & !REFERENCE_FLAGS)))
    }

    fn code(&mut self, code: u64, found: &mut Inspected) -> Option<(u32, RuntimeCode)> {
        let (layout, objects) = (self.objects.layout, &mut self.objects);
        (objects.type_name(code)? == "code").then_some(())?;
        let [name, file, table] = [layout.code_name, layout.code_file, layout.code_lines]
            .map(|field| objects.pages.pointer(code, field));
        let len = usize::try_from(objects.len(table?)?).ok()?;
        let table = table?.wrapping_add(layout.bytes_data.into());
        let text = CodeText {
            name: objects.string(name?)?,
            file: objects.string(file?)?,
            first_line: objects.pages.value(code.wrapping_add(layout.code_first_line.into()))?,
            table: &objects.pages.bytes(table, len.min(TEXT_LIMITS[2]))?,
            has_all_lines: len <= TEXT_LIMITS[2],
        };
        let code = text.decode(layout.minor);
        Some((found.function(code.function.as_deref()?)?, code))
    }
}
