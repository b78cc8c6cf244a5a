//! Go. Its threads are unwound as native code, so only its parked goroutines and its heap profile
//! are read here.

mod goroutines;
mod heap;
mod variables;
mod waits;

use self::heap::RatePlaces;
use super::interface::{Advice, Image, Inspected, Inspection, Memory, Runtime, TaskKind, WaitRule};
use super::labels::{GoroutineLabels, go_layout};
use crate::model::{CodeFile, Interpreter};

pub struct Go;

impl Runtime for Go {
    fn language(&self) -> &'static str {
        "go"
    }

    fn otlp_frame_type(&self) -> &'static str {
        "go"
    }

    fn file_names(&self) -> &'static [&'static str] {
        &[]
    }

    fn advice(&self) -> Advice {
        Advice::default()
    }

    fn is_library_function(&self, name: &str) -> bool {
        waits::is_standard(name)
    }

    fn collector_functions(&self) -> &'static [&'static str] {
        &["runtime.gcBgMarkWorker*", "runtime.gcAssistAlloc*", "runtime.bgsweep", "runtime.gcStart"]
    }

    fn wait_rules(&self) -> &'static [WaitRule] {
        waits::RULES
    }

    fn task_kinds(&self) -> &'static [TaskKind] {
        waits::TASK_KINDS
    }

    fn globals(&self, file: &dyn CodeFile, _: Option<&Interpreter>) -> Option<Vec<u8>> {
        let sections = variables::Sections::of(file)?;
        let image = Image::in_memory(file.bytes())?;
        let labels = go_layout(&image).map(bytemuck::cast::<_, [u32; 3]>);
        postcard::to_stdvec(&(sections, labels, RatePlaces::of(&image))).ok()
    }

    fn inspect(&self, inspection: &Inspection, memory: Memory<'_>) -> Option<Inspected> {
        let (sections, labels, rate): (variables::Sections, Option<[u32; 3]>, _) =
            postcard::from_bytes(&inspection.globals).ok()?;
        if !inspection.wants_heap {
            let labels = labels.map(|layout| GoroutineLabels::new(bytemuck::cast(layout), memory));
            return goroutines::inspect(inspection, &sections, labels, memory);
        }
        heap::inspect((&rate, &sections.bss), inspection.bias, &inspection.memo, memory)
    }

    fn keeps_heap_profile(&self) -> bool {
        true
    }
}
