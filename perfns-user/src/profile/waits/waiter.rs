//! Finds the function that waited, and what it waited in. All waits end in the same few functions of
//! the kernel, the C library and a language's own library.

use crate::profile::own_code::{is_generated, is_library_function, is_programs_source};
use crate::profile::{CodeKind, Function, Functions, NamedFrame};
use crate::runtimes::native;
use crate::sys::Text;

type Test = fn(&Function) -> bool;

/// Its place among `frames`, which are leaf first.
pub fn waiter(frames: &[NamedFrame], functions: &Functions) -> usize {
    find(frames, functions).0
}

/// The same, and whether it is the program's own.
pub(super) fn find(frames: &[NamedFrame], functions: &Functions) -> (usize, bool) {
    let from_best: [(Test, bool); 5] = [
        (|it| is_programs_source(&it.module), true),
        (|it| it.module.language.is_some() && !is_generated(&it.module), false),
        (|it| is_in_programs_file(it) && !is_library_function(it), true),
        (is_in_programs_file, false),
        (|it| it.module.kind != CodeKind::Kernel, false),
    ];
    let innermost = |(is_it, is_programs): (Test, bool)| {
        Some((frames.iter().position(|frame| is_it(&functions[frame.function]))?, is_programs))
    };
    from_best.into_iter().find_map(innermost).unwrap_or((0, false))
}

/// The outermost of a waiter's callees whose name says something.
pub fn call(callees: &[NamedFrame], functions: &Functions) -> Option<Text> {
    let named = || {
        let all = callees.iter().rev().map(|frame| &functions[frame.function]);
        all.filter(|function| function.name.is_ok())
    };
    let is_telling = |function: &&Function| match function.module.kind {
        CodeKind::Kernel => function.name.as_ref().is_ok_and(is_system_call),
        _ => !is_generated(&function.module),
    };
    named().find(is_telling).or_else(|| named().next())?.name.clone().ok()
}

fn is_in_programs_file(Function { module, .. }: &Function) -> bool {
    module.kind != CodeKind::Kernel && !native::is_library_file(module.path.file_name().as_bytes())
}

fn is_system_call(name: &Text) -> bool {
    let name = name.to_string();
    name.contains("sys_") && !name.ends_with("sys_call")
}
