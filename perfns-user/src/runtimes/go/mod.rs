//! Go. Its threads are unwound as native code, so only its parked goroutines are read here.

mod goroutines;
mod variables;
mod waits;

use super::interface::{Advice, Inspected, Inspection, Memory, Runtime, TaskKind, WaitRule};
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
        postcard::to_stdvec(&variables::Sections::of(file)?).ok()
    }

    fn inspect(&self, inspection: &Inspection, memory: Memory<'_>) -> Option<Inspected> {
        goroutines::inspect(inspection, memory)
    }
}
