//! What a function belongs to: a file, the kernel, generated code or a script.

use std::hash::{Hash, Hasher};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::model::{BuildId, FileOffset, Stored};
use crate::runtimes::RuntimeId;
use crate::sys::Text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum CodeKind {
    User,
    Kernel,
    Jit,
}

/// A file, the kernel, one process's generated code, or a runtime's source file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    /// As the thread saw it, so different files can have one path.
    pub path: Text,
    pub kind: CodeKind,
    pub build_id: Option<BuildId>,
    pub stored: Option<Stored>,
    /// For generated code, the runtime that its process has mapped.
    pub runtime: Option<RuntimeId>,
    /// For the source file of a runtime's frames.
    pub language: Option<Text>,
    /// The language whose interpreter is in this file.
    pub interprets: Option<Text>,
    /// The code that shares the file with that interpreter, in order, if that is known.
    pub foreign_code: Option<Vec<Range<FileOffset>>>,
}

/// Each function is looked up with its module, and these all but decide the rest.
impl Hash for Module {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.path, self.build_id).hash(state);
    }
}

impl Module {
    pub fn named(path: impl Into<Text>, kind: CodeKind) -> Self {
        Self {
            path: path.into(),
            kind,
            build_id: None,
            stored: None,
            runtime: None,
            language: None,
            interprets: None,
            foreign_code: None,
        }
    }
}
