//! Names generated code, by what its process's perf map or jitdump said at the time.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{Address, FileOffset, JitCode, JitId, Reason};
use crate::profile::{
    CodeKind, Function, FunctionId, Functions, Metadata, Module, NamedFrame, ProcessCode, Stack,
};
use crate::runtimes::RuntimeId;
use crate::sys::Text;
use crate::sys::clock::Time;

#[derive(Default)]
pub struct GeneratedNames {
    /// By the process, the owner of the entry, and its serial.
    functions: FxHashMap<(JitId, JitId, u32), FunctionId>,
    /// The module of the last address space that was asked about, by its epoch and its pid.
    last_module: Option<((u64, u32), Arc<Module>)>,
}

impl GeneratedNames {
    /// The frame, and the times for which it holds.
    pub fn frame(
        &mut self,
        code: &ProcessCode,
        address: Address,
        time: Time,
        metadata: &dyn Metadata,
        functions: &mut Functions,
    ) -> (NamedFrame, Range<Time>) {
        let key = (code.space.epoch(), code.ns_pid);
        self.last_module.take_if(|(last, _)| *last != key);
        let mut intern = |name| {
            let (_, module) =
                self.last_module.get_or_insert_with(|| (key, Arc::new(module_of(code))));
            functions.intern(module, name, FileOffset(0))
        };
        let Some(jit) = code.jit else {
            let reason = if metadata.header().run.is_some() {
                Reason::NoJitMap
            } else {
                Reason::Unverifiable
            };
            return (NamedFrame::bare(intern(Err(reason))), 0..Time::MAX);
        };
        let code_of = |jit| metadata.generated_code(jit);
        let frame = match JitCode::find(code_of, jit, address, time) {
            Ok((owner, entry)) => {
                let function = self
                    .functions
                    .entry((jit, owner, entry.serial))
                    .or_insert_with(|| intern(Ok(entry.name.clone())));
                NamedFrame {
                    symbol_start: FileOffset(entry.start.0),
                    symbol_end: FileOffset(entry.end().0),
                    ..NamedFrame::bare(*function)
                }
            }
            Err(reason) => NamedFrame::bare(intern(Err(reason))),
        };
        let times = JitCode::unchanged_around(code_of, jit, address, time);
        (frame, times.start..times.end.min(metadata.generated_code_progress(jit).read_until))
    }
}

/// Whether the function is of a runtime that is not read, and was not told to keep frame pointers. The
/// one that is left in the register would skip its compiled callers.
pub fn hides_callers(function: &Function, stack: &Stack, metadata: &dyn Metadata) -> bool {
    let code = || stack.jit().and_then(|jit| metadata.generated_code(jit));
    let must_be_told =
        |runtime: RuntimeId| runtime.is_told_to_keep_frame_pointers(&[], &[]).is_some();
    function.module.runtime.is_some_and(must_be_told)
        && !stack.has_runtime_frames()
        && (code().is_some_and(|code| code.lacks_frame_pointers)
            || (function.name == Err(Reason::NoJitMap) && !stack.by_frame_pointer))
}

/// Whether this is a function without a name that may have replaced another version of itself on the
/// stack, which stands in the place of its caller.
pub fn may_hide_a_caller(function: &Function) -> bool {
    function.name.is_err()
        && function.module.runtime.is_some_and(|runtime| runtime.replaces_on_stack().is_some())
}

/// Whether the last frame is the version of a function that its callee has replaced on the stack.
/// A frame pointer leads to that in place of the caller.
pub fn is_replaced_version(frames: &[NamedFrame], functions: &Functions) -> bool {
    let Some((last, inner)) = frames.split_last() else { return false };
    let runtime = functions[last.function].module.runtime;
    let Some(replaces) = runtime.and_then(|runtime| runtime.replaces_on_stack()) else {
        return false;
    };
    let name = |frame: &NamedFrame| functions[frame.function].name.as_ref().map(Text::as_bytes);
    let callee = inner.iter().rfind(|frame| name(frame) != Err(&Reason::Frameless));
    let Some(callee) = callee.filter(|callee| callee.symbol_start != last.symbol_start) else {
        return false;
    };
    let (Ok(replacement), Ok(first)) = (name(callee), name(last)) else { return false };
    replaces(replacement, first)
}

fn module_of(code: &ProcessCode) -> Module {
    Module {
        runtime: RuntimeId::of_process(&code.space),
        ..Module::named(format!("/tmp/perf-{}.map", code.ns_pid), CodeKind::Jit)
    }
}
