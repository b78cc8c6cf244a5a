//! What every output calls a function, a file and a container. All of it is inert text.

use rustc_hash::FxHashMap;

use super::{CodeKind, Function, Module};
use crate::model::{Container, Mapping, WaitReason};
use crate::sys::Text;

pub const HOST: &str = "[host]";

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

/// The frame that a wait's stack ends in.
pub fn wait(reason: WaitReason) -> String {
    format!("[{}]", reason.name())
}

/// With perf's mark of kernel or user code.
pub fn with_level(function: &str, kind: CodeKind) -> String {
    format!("[{}] {function}", if kind == CodeKind::Kernel { 'k' } else { '.' })
}

pub fn file(module: &Module) -> String {
    let mut parts = module.path.as_bytes().rsplit(|&byte| byte == b'/');
    if let (Some(_), Some(name @ b"__init__.py"), Some(package)) =
        (&module.language, parts.next(), parts.next())
    {
        return format!("{}/{}", Text::from(package), Text::from(name));
    }
    // A file that is a mount of its own, as runc makes of itself, has the path `/`.
    Some(module.path.file_name())
        .filter(|name| !name.as_bytes().is_empty())
        .as_ref()
        .unwrap_or(&module.path)
        .to_string()
}

/// For outputs that show no files: the names that a runtime's functions have in several files.
pub struct Homonyms<'a>(FxHashMap<&'a Text, Option<String>>);

impl<'a> Homonyms<'a> {
    pub fn among(functions: impl Iterator<Item = &'a Function>) -> Self {
        let mut only_file = FxHashMap::default();
        for function in functions {
            if let (Some(_), Ok(name)) = (&function.module.language, &function.name) {
                let own = file(&function.module);
                only_file
                    .entry(name)
                    .or_insert_with(|| Some(own.clone()))
                    .take_if(|only| *only != own);
            }
        }
        Self(only_file)
    }

    /// `shown`, and the function's file if it takes that to tell it apart.
    pub fn tell_apart(&self, function: &Function, shown: String) -> String {
        match (&function.module.language, &function.name) {
            (Some(_), Ok(name)) if self.0.get(name) == Some(&None) => {
                format!("{shown} ({})", file(&function.module))
            }
            _ => shown,
        }
    }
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
