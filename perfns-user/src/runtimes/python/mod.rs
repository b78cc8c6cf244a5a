//! CPython. `perfns_common::runtime::python` has its layouts, and walks its frames.

mod binary;
mod code;
mod embedding;
mod inspection;
mod lines;
mod plumbing;
mod stripped;
mod waits;

use std::sync::Arc;

use perfns_common::runtime::python::LAYOUTS;
use perfns_common::runtime::{CodeHead, TEXT_LIMITS, WalkerId};

use self::binary::NAME;
use self::code::CodeText;
use super::interface::{
    Advice, Code, Inspected, Inspection, Memory, OpenImage, Recognised, Role, Runtime, TaskKind,
    WaitRule,
};
use crate::model::{CodeFile, Interpreter, WaitsFor};
use crate::sys::Text;

pub struct Python;

impl Runtime for Python {
    fn language(&self) -> &'static str {
        NAME
    }

    fn otlp_frame_type(&self) -> &'static str {
        "cpython"
    }

    fn file_names(&self) -> &'static [&'static str] {
        &["python", "libpython"]
    }

    fn advice(&self) -> Advice {
        Advice {
            interpreted_code: Some(
                "run Python 3.12 or later with -X perf, or set PYTHONPERFSUPPORT=1",
            ),
            interpreted_language: Some("Python"),
            ..Advice::default()
        }
    }

    fn walker(&self) -> Option<WalkerId> {
        Some(WalkerId::Python)
    }

    fn recognise(&self, file: &dyn CodeFile) -> Option<Recognised> {
        binary::recognise(file)
    }

    fn may_be_in(&self, image: &OpenImage<'_>) -> bool {
        binary::may_have_python(image)
    }

    fn decode(&self, head: &CodeHead, text: &[u8]) -> Option<Arc<dyn Code>> {
        let layout = LAYOUTS.get(usize::from(head.layout))?;
        let (name, rest) = text.split_at_checked(head.lengths[0].into())?;
        let (file, table) = rest.split_at_checked(head.lengths[1].into())?;
        let code = CodeText {
            name: code::string(name, head.widths[0], TEXT_LIMITS[0]),
            file: code::string(file, head.widths[1], TEXT_LIMITS[1]),
            first_line: head.first_line,
            table,
            has_all_lines: head.has_all_lines != 0,
        };
        Some(Arc::new(code.decode(layout.minor)))
    }

    fn role(&self, name: &str) -> Role {
        plumbing::role(name)
    }

    fn is_reserved(&self, name: &str) -> bool {
        plumbing::is_reserved(name)
    }

    fn is_anonymous(&self, function: &str) -> bool {
        code::is_anonymous(function)
    }

    fn dependency_paths(&self) -> &'static [&'static str] {
        &["/site-packages/", "/dist-packages/"]
    }

    fn is_library(&self, file: &[u8]) -> bool {
        let folders = || file.split(|&byte| byte == b'/');
        let is_installed = folders().any(|folder| folder.ends_with(b"-packages"));
        file.starts_with(b"<frozen ")
            || (folders().any(|folder| folder.starts_with(b"python3.")) && !is_installed)
    }

    fn wait_rules(&self) -> &'static [WaitRule] {
        waits::RULES
    }

    /// The interpreter's other locks are semaphores. A stripped build has no other sign of the GIL.
    fn condition_variable(&self, _: bool) -> WaitsFor {
        WaitsFor::Gil
    }

    fn task_kinds(&self) -> &'static [TaskKind] {
        waits::TASK_KINDS
    }

    fn globals(&self, file: &dyn CodeFile, interpreter: Option<&Interpreter>) -> Option<Vec<u8>> {
        inspection::globals(file, interpreter.filter(|it| it.language == NAME)?.layout?)
    }

    fn inspect(&self, inspection: &Inspection, memory: Memory<'_>) -> Option<Inspected> {
        inspection::inspect(inspection, memory)
    }

    /// greenlet's extension does, on which gevent, eventlet and SQLAlchemy's asyncio are built.
    fn switches_stacks(&self, path: &Text) -> bool {
        let name = path.as_bytes().rsplit(|&byte| byte == b'/').next().unwrap_or_default();
        name.strip_prefix(b"_").unwrap_or(name).starts_with(b"greenlet.")
    }

    /// With `-X perf`, each frame has a second one of such a name.
    fn is_listed_plumbing(&self, name: &[u8]) -> bool {
        name.starts_with(b"py::")
    }
}
