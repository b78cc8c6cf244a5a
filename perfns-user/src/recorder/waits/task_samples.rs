//! Turns the stacks that a look has found into samples.

use std::sync::Arc;

use crate::model::{Address, ProgramLabels, RawSample, RuntimeFrame, RuntimeFunction};
use crate::runtimes::{Inspected, RuntimeId, Tasks};

/// Each sample is `template` with a stack.
pub fn of(
    found: Inspected,
    runtime: RuntimeId,
    template: RawSample,
) -> impl Iterator<Item = (RawSample, Tasks)> {
    let functions = Vec::from_iter(found.functions.into_iter().map(Arc::new));
    found.tasks.into_iter().map(move |(stack, tasks)| {
        let reason = stack.reason.map(|name| {
            let (language, file) = (runtime.language().into(), RuntimeFunction::TASK_REASON.into());
            let function = RuntimeFunction { language, name, file, ..RuntimeFunction::default() };
            RuntimeFrame { function: Arc::new(function), ..RuntimeFrame::default() }
        });
        // A sample must have an address. Without a native stack, the leaf replaces a null one.
        let lines = stack.lines.iter().enumerate().filter_map(|(index, &(function, line))| {
            let (function, replaces_address) =
                (functions.get(function as usize)?.clone(), index == 0);
            Some(RuntimeFrame {
                position: 1,
                function,
                line,
                replaces_address,
                ..Default::default()
            })
        });
        let labels = stack
            .labels
            .to_function()
            .map(|it| ProgramLabels::frame(it, stack.addresses.len().max(1)));
        let runtime_frames = Some(reason.into_iter().chain(lines).chain(labels).collect());
        let mut frames = stack.addresses;
        frames.resize(frames.len().max(1), Address(0));
        let (frames, unwound_fully) = (frames.into(), stack.is_whole);
        (RawSample { frames, runtime_frames, unwound_fully, ..template.clone() }, tasks)
    })
}
