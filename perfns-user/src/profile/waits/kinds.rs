//! Tells what a stack waits for, by the rules of the kernel, the usual libraries and the runtimes.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::waiter;
use crate::model::{RuntimeFunction, WaitReason, WaitsFor};
use crate::profile::pattern::{Patterns, plain_name};
use crate::profile::{CodeKind, Function, FunctionId, Functions, NamedFrame};
use crate::runtimes::{Role, RuntimeId, WaitRule, native};
use crate::sys::Text;

type Rules = Vec<(&'static WaitRule, Patterns)>;

static OF_KERNEL: LazyLock<Rules> = LazyLock::new(|| compile(native::KERNEL_RULES.iter()));
static OF_USER_CODE: LazyLock<Rules> = LazyLock::new(|| {
    let of_runtimes = RuntimeId::all().flat_map(|runtime| runtime.wait_rules());
    compile(native::LIBRARY_RULES.iter().chain(of_runtimes))
});
static CONDITION_VARIABLES: LazyLock<Patterns> =
    LazyLock::new(|| Patterns::new(native::CONDITION_VARIABLES));

fn compile(rules: impl Iterator<Item = &'static WaitRule>) -> Rules {
    rules.map(|rule| (rule, Patterns::new(rule.patterns))).collect()
}

#[derive(Clone, Debug)]
pub struct WaitStack {
    pub waits_for: WaitsFor,
    /// A function of the program's own is on it, and not only its runtime's and libraries'.
    has_program: bool,
    /// Why a task is suspended, in its runtime's words.
    pub task_reason: Option<Text>,
}

impl WaitStack {
    /// Whether such a wait is that of a thread or a task with nothing to do, as far as a stack can
    /// tell. A task has no `reason`.
    pub fn is_idle(&self, reason: Option<WaitReason>) -> bool {
        use WaitsFor::{Condition, Disk, Gil, Lock, Other, Poll, Timer};
        match (reason, self.waits_for) {
            (Some(WaitReason::Io | WaitReason::Runqueue | WaitReason::Throttled), _) => false,
            (_, Lock | Gil | Disk) => false,
            (_, Poll) => true,
            // Pools keep threads in these. A task that waits so is mostly in the middle of a request.
            (Some(WaitReason::Sleep), Condition | Timer | Other) => true,
            _ => !self.has_program,
        }
    }
}

#[derive(Default)]
pub struct WaitClassifier {
    functions: FxHashMap<FunctionId, Matches>,
}

struct Matches {
    rules: Vec<&'static WaitRule>,
    is_condition_variable: bool,
}

impl WaitClassifier {
    /// `frames` are leaf first, and have their runtime's plumbing. A task's reason is taken out of them.
    pub fn classify(&mut self, frames: &mut Vec<NamedFrame>, functions: &Functions) -> WaitStack {
        let leaf = &functions[frames[0].function];
        let has_reason = frames.len() > 1
            && leaf.module.language.is_some()
            && leaf.module.path.as_bytes() == RuntimeFunction::TASK_REASON.as_bytes();
        let first = usize::from(has_reason);
        let (waiter, has_program) = waiter::find(&frames[first..], functions);
        let callees = if has_program { &frames[..=first + waiter] } else { &frames[..] };
        let waits_for = self.apply_rules(callees, functions);
        let task_reason = has_reason.then(|| frames.remove(0)).and_then(|_| leaf.name.clone().ok());
        WaitStack { waits_for, has_program, task_reason }
    }

    fn apply_rules(&mut self, frames: &[NamedFrame], functions: &Functions) -> WaitsFor {
        let (mut kind, mut calls_condition_variable) = (WaitsFor::Other, false);
        for frame in frames {
            let function = &functions[frame.function];
            // What a page fault or an interrupt has stopped did not ask for this wait.
            if function.is_interrupt_entry {
                break;
            }
            let matches =
                self.functions.entry(frame.function).or_insert_with(|| Matches::of(function));
            if let Some(runtime) = own_runtime(function).filter(|_| calls_condition_variable) {
                kind = runtime.condition_variable(
                    frames.iter().any(|it| functions[it.function].source.is_some()),
                );
            }
            let rule = matches.rules.iter().find(|rule| rule.over.contains(&kind));
            kind = rule.map_or(kind, |rule| rule.kind);
            calls_condition_variable = matches.is_condition_variable;
        }
        kind
    }
}

impl Matches {
    fn of(function: &Function) -> Self {
        let all = if function.module.kind == CodeKind::Kernel { &OF_KERNEL } else { &OF_USER_CODE };
        let name = plain_name(function);
        let rules = all.iter().filter(|(_, patterns)| patterns.match_any(&name, function));
        Self {
            rules: rules.map(|(rule, _)| *rule).collect(),
            is_condition_variable: CONDITION_VARIABLES.match_any(&name, function),
        }
    }
}

/// The runtime whose own native function this is.
fn own_runtime(function: &Function) -> Option<RuntimeId> {
    let language = function.module.interprets.as_ref();
    RuntimeId::named(language.filter(|_| function.role != Some(Role::Foreign))?.as_bytes())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::model::FileOffset;
    use crate::profile::Module;

    /// Each frame is `NAME in FILE`, and they are leaf first.
    fn classify(stack: &str) -> WaitStack {
        let mut functions = Functions::default();
        let frame = |text: &str| {
            let (name, file) = text.split_once(" in ").unwrap();
            let kind = if file == "kernel" { CodeKind::Kernel } else { CodeKind::User };
            let module = Module {
                language: file.ends_with(".py").then(|| "python".into()),
                interprets: (file == "python3").then(|| "python".into()),
                ..Module::named(file, kind)
            };
            NamedFrame::bare(functions.intern(&Arc::new(module), Ok(name.into()), FileOffset(0)))
        };
        let mut frames = stack.split(", ").map(frame).collect();
        WaitClassifier::default().classify(&mut frames, &functions)
    }

    #[test]
    fn callers_decide_only_what_their_callees_leave_open() {
        let cond = "futex_wait in kernel, pthread_cond_wait@@GLIBC_2.3.2 in libc.so.6";
        for (stack, wanted) in [
            ("futex_wait in kernel, syscall in libc.so.6, work in app".into(), WaitsFor::Other),
            (format!("{cond}, work in app"), WaitsFor::Condition),
            (format!("{cond}, _PyEval_X in python3, work in app.py"), WaitsFor::Gil),
            (format!("{cond}, wait in ext.so, _PyEval_X in python3, work in app.py"), WaitsFor::Condition),
            ("filemap_fault in kernel, asm_exc_page_fault in kernel, pthread_mutex_lock in libc.so.6, work in app".into(), WaitsFor::Disk),
            ("asm_exc_page_fault in kernel, pthread_mutex_lock in libc.so.6, work in app".into(), WaitsFor::Other),
            ("futex_wait in kernel, work in app, std::sync::mpsc::callback in app".into(), WaitsFor::Other),
        ] {
            assert_eq!(classify(&stack).waits_for, wanted, "{stack}");
        }
    }

    #[test]
    fn a_socket_holds_work_up_only_if_the_program_has_asked_for_it() {
        let read = "runtime.gopark in app, net.(*netFD).Read in app";
        assert!(classify(&format!("{read}, net/http.(*conn).serve in app")).is_idle(None));
        assert!(!classify(&format!("{read}, shop/db.Query in app")).is_idle(None));
    }
}
