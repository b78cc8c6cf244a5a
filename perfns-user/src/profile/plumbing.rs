//! Takes an interpreter's machinery out of a stack, so that its time goes to the program's functions.

use super::{CodeKind, Function, Functions, Module, NamedFrame};
use crate::runtimes::language::{self, Role};
use crate::sys::Text;

/// With `-X perf`, Python gives each frame a second one, whose name begins with this.
const TRAMPOLINE: &[u8] = b"py::";
/// The dynamic loader's part in each use of the interpreter's thread-local state.
const THREAD_LOCAL_LOOKUP: &[u8] = b"__tls_get_addr";

/// What a function is in a stack with a runtime's frames. `None` if it is in no interpreter.
pub fn role_of(module: &Module, name: Option<&Text>) -> Option<Role> {
    let begins = |start| name.is_some_and(|name| name.as_bytes().starts_with(start));
    let is_generated = module.kind == CodeKind::Jit && module.language.is_none();
    if begins(THREAD_LOCAL_LOOKUP) || (is_generated && begins(TRAMPOLINE)) {
        return Some(Role::Plumbing);
    }
    if let Some(language) = &module.language {
        let is_plumbing = language::named(language.as_bytes())?.is_plumbing(&name?.inert());
        return is_plumbing.then_some(Role::Gateway);
    }
    let language = language::named(module.interprets.as_ref()?.as_bytes())?;
    Some(name.map_or(Role::Plumbing, |name| language.role(&name.inert())))
}

/// A stack with no function of the program's stays as it is.
pub fn hide(frames: &mut Vec<NamedFrame>, functions: &Functions) {
    let is_programs =
        |function: &Function| function.module.language.is_some() && function.role.is_none();
    if !frames.iter().any(|frame| is_programs(&functions[frame.function])) {
        return;
    }
    let mut is_in_machinery = false;
    frames.reverse();
    frames.retain(|frame| {
        let is_shown;
        (is_shown, is_in_machinery) = match functions[frame.function].role {
            None => (true, false),
            Some(Role::Plumbing) => (false, true),
            Some(Role::Gateway) => (false, false),
            Some(Role::Collector) => (true, true),
            Some(Role::Other) => (!is_in_machinery, is_in_machinery),
        };
        is_shown
    });
    frames.reverse();
}
