//! Finds the kinds of task whose waits a recording lacks, by the functions of their schedulers.

use crate::profile::pattern::{Patterns, plain_name};
use crate::profile::{CodeKind, Functions};
use crate::runtimes::{RuntimeId, native};

/// Their titles. `has_tasks` is whether any were read.
pub fn unread_tasks(functions: &Functions, has_tasks: bool) -> Vec<&'static str> {
    let all = RuntimeId::all().flat_map(|runtime| runtime.task_kinds()).chain(native::TASK_KINDS);
    let kinds = all.filter(|kind| !(kind.is_read && has_tasks));
    let mut unseen = Vec::from_iter(kinds.map(|kind| (kind.title, Patterns::new(kind.patterns))));
    let mut seen = Vec::new();
    for function in functions.iter().filter(|it| it.module.kind != CodeKind::Kernel) {
        let name = plain_name(function);
        let found = unseen.extract_if(.., |(_, patterns)| patterns.match_any(&name, function));
        seen.extend(found.map(|(title, _)| title));
    }
    seen
}
