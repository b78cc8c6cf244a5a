//! What every output calls a function, a file and a container. All of it is inert text.

use super::{CodeKind, Function, Module};
use crate::model::{Container, Mapping};

const HOST: &str = "[host]";

pub fn function(function: &Function) -> String {
    match &function.name {
        Ok(name) => name.to_string(),
        Err(_) if function.module.path.as_bytes() == Mapping::UNKNOWN_PATH.as_bytes() => {
            "[unknown]".into()
        }
        Err(_) if function.entry.0 == 0 => format!("[unknown] {}", file(&function.module)),
        Err(_) => format!("[unknown] {}+{:#x}", file(&function.module), function.entry.0),
    }
}

/// With perf's mark of kernel or user code.
pub fn with_level(function: &str, kind: CodeKind) -> String {
    format!("[{}] {function}", if kind == CodeKind::Kernel { 'k' } else { '.' })
}

pub fn file(module: &Module) -> String {
    // A file that is a mount of its own, as runc makes of itself, has the path `/`.
    Some(module.path.file_name())
        .filter(|name| !name.as_bytes().is_empty())
        .as_ref()
        .unwrap_or(&module.path)
        .to_string()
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
