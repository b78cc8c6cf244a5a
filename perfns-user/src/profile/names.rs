//! What every output calls a function, a file and a container. All of it is inert text.

use super::{CodeKind, Function, Module};
use crate::model::{Container, Mapping, Reason, RuntimeFunction, WaitReason, WaitsFor};
use crate::sys::Text;

pub const HOST: &str = "[host]";

/// Several of a runtime's functions can have this name: [`super::Homonyms`] tells those apart.
pub fn function(function: &Function) -> String {
    if let Some(source) = &function.source {
        return runtime_function(source, "");
    }
    match &function.name {
        Ok(name) => name.to_string(),
        Err(_) if function.module.path.as_bytes() == Mapping::UNKNOWN_PATH.as_bytes() => {
            "[unknown]".into()
        }
        Err(_) if function.entry.0 == 0 => format!("[unknown] {}", file(&function.module)),
        Err(_) => format!("[unknown] {}+{:#x}", file(&function.module), function.entry.0),
    }
}

/// `signature` follows the function's own name.
pub(super) fn runtime_function(function: &RuntimeFunction, signature: &str) -> String {
    match function.is_inlined_code {
        true => format!("{}{signature} {}", function.name, RuntimeFunction::INLINED_CODE),
        false if !function.enclosing.as_bytes().is_empty() => {
            format!("{} in {}", function.name, function.enclosing)
        }
        false => format!("{}{signature}", function.name),
    }
}

/// The frame that a wait's stack ends in.
pub fn wait(reason: WaitReason) -> String {
    format!("[{}]", reason.name())
}

pub fn waits_for(kind: WaitsFor) -> String {
    format!("[{}]", kind.name())
}

/// What a thread or a task waits for, or else why it does not run.
pub fn state(reason: Option<WaitReason>, kind: Option<WaitsFor>) -> Option<&'static str> {
    let kind = kind.filter(|&kind| kind != WaitsFor::Other || reason != Some(WaitReason::Io));
    kind.map(WaitsFor::name).or(reason.map(WaitReason::name))
}

/// With perf's mark of kernel or user code.
pub fn with_level(function: &str, kind: CodeKind) -> String {
    format!("[{}] {function}", if kind == CodeKind::Kernel { 'k' } else { '.' })
}

pub fn file(module: &Module) -> String {
    if module.language.is_some() {
        return source_file(&module.path, 0);
    }
    // A file that is a mount of its own, as runc makes of itself, has the path `/`.
    Some(module.path.file_name())
        .filter(|name| !name.as_bytes().is_empty())
        .as_ref()
        .unwrap_or(&module.path)
        .to_string()
}

/// The end of its path, with at least this many folders. Each Python package has an `__init__.py`.
pub(super) fn source_file(path: &Text, folders: usize) -> String {
    let path = path.as_bytes();
    let folders = folders.max(usize::from(path.ends_with(b"/__init__.py") || path.ends_with(b"/")));
    let mut slashes = (0..path.len()).rev().filter(|&at| path[at] == b'/');
    Text::from(&path[slashes.nth(folders).map_or(0, |at| at + 1)..]).to_string()
}

/// Many pods have a container of the same name, so the pod is part of it.
pub fn container(container: Option<&Container>) -> String {
    match container {
        Some(container @ Container { pod: Some(pod), .. }) => {
            format!("{pod}/{}", container.label())
        }
        Some(container) => container.label().to_string(),
        None => HOST.into(),
    }
}

pub fn pod(container: &Container) -> Option<String> {
    let pod = container.pod.as_ref()?;
    Some(
        container
            .pod_namespace
            .as_ref()
            .map_or_else(|| pod.to_string(), |namespace| format!("{namespace}/{pod}")),
    )
}

/// What a run of unnamed functions in one file is shown as. It is a place, and no name.
pub fn place(module: &Module, caller: Option<&Function>) -> String {
    let mut file = file(module);
    // A library's later numbers change with each update.
    if let Some(version) = file.find(".so.").map(|at| at + ".so.".len()) {
        file.truncate(file[version..].find('.').map_or(file.len(), |end| version + end));
    }
    match caller.filter(|caller| !caller.is_before_main()) {
        Some(caller) => format!("{file}, in {}", unversioned(function(caller), caller)),
        None => format!("{file}, unnamed code"),
    }
}

/// Whether it is in a file that is known, and that has no symbol for it.
pub fn is_stripped(function: &Function) -> bool {
    matches!(function.name, Err(Reason::Stripped | Reason::OutsideSymbols))
}

/// Takes a symbol's version, such as `@@GLIBC_2.34`, out of a text that begins with the function's name.
pub fn unversioned(mut text: String, function: &Function) -> String {
    let name =
        function.name.as_ref().ok().filter(|_| function.source.is_none()).map(Text::to_string);
    if let Some(name) = name.filter(|name| text.starts_with(name) && !name.ends_with("@plt"))
        && let Some(at) =
            name.find('@').filter(|&at| at > 0 && function.module.kind == CodeKind::User)
    {
        text.replace_range(at..name.len(), "");
    }
    text
}
