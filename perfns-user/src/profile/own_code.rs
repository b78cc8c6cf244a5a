//! Tells the functions that a program's authors wrote from those of its libraries.

use super::pattern::plain_name;
use super::{CodeKind, Function, Module};
use crate::runtimes::{RuntimeId, native};

/// Whether it is neither a language's own library, nor a package that the program has installed.
/// A library that is linked into a native program cannot be told from it.
pub fn is_own(function: &Function) -> bool {
    let module = &function.module;
    match runtime_of(module) {
        _ if function.name.is_err() => false,
        Some(runtime) => {
            is_programs_source(module) && !runtime.is_dependency(module.path.as_bytes())
        }
        None => {
            let file = module.path.file_name().to_string();
            let is_shared =
                file.contains(".so") || file.starts_with('[') || module.interprets.is_some();
            module.kind == CodeKind::User
                && !is_shared
                && !function.is_before_main()
                && !is_library_function(function)
        }
    }
}

fn runtime_of(module: &Module) -> Option<RuntimeId> {
    RuntimeId::named(module.language.as_ref()?.as_bytes())
}

pub(super) fn is_programs_source(module: &Module) -> bool {
    !is_generated(module)
        && runtime_of(module).is_some_and(|it| !it.is_library(module.path.as_bytes()))
}

/// A runtime's stubs have no source.
pub(super) fn is_generated(module: &Module) -> bool {
    module.language.is_some() && module.path.as_bytes().starts_with(b"[")
}

pub(super) fn is_library_function(function: &Function) -> bool {
    let name = plain_name(function);
    native::is_library_function(&name) || RuntimeId::all().any(|it| it.is_library_function(&name))
}
