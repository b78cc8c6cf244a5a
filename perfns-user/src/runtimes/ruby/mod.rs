//! CRuby. `perfns_common::runtime::ruby` has its layouts, and walks its frames.

mod binary;
mod code;
mod waits;

use std::sync::Arc;

use bstr::ByteSlice;
use perfns_common::runtime::{CodeHead, WalkerId};

use self::code::{ANONYMOUS, NAME, RubyCode};
use super::interface::{
    Advice, Code, Described, Memory, NATIVE_FILE, NotRunning, OpenImage, Recognised, Role, Runtime,
    TaskKind, WaitRule, is_named_for,
};
use crate::model::{CodeFile, FramePointers, Mapping, WaitsFor};
use crate::sys::arch;

/// A collection is marked and swept in steps, each of which begins in one of these.
const COLLECTORS: &[&str] =
    &["gc_start", "gc_continue", "gc_rest", "gc_marks_continue", "gc_sweep_continue"];

pub struct Ruby;

impl Runtime for Ruby {
    fn language(&self) -> &'static str {
        NAME
    }

    fn otlp_frame_type(&self) -> &'static str {
        NAME
    }

    fn file_names(&self) -> &'static [&'static str] {
        &["ruby", "libruby"]
    }

    fn has_file(&self, name: &[u8]) -> bool {
        is_named_for(name, self.file_names())
    }

    fn advice(&self) -> Advice {
        Advice { interpreted_language: Some("Ruby"), ..Advice::default() }
    }

    fn walker(&self) -> Option<WalkerId> {
        Some(WalkerId::Ruby)
    }

    fn recognise(&self, file: &dyn CodeFile) -> Option<Recognised> {
        binary::recognise(file)
    }

    fn smallest_described_file(&self) -> Option<u64> {
        Some(2 << 20)
    }

    fn describe(
        &self,
        image: &OpenImage<'_>,
        _: &Mapping,
        _: Memory<'_>,
    ) -> Result<Option<Described>, NotRunning> {
        Ok(binary::describe(image))
    }

    fn decode(&self, head: &CodeHead, text: &[u8]) -> Option<Arc<dyn Code>> {
        Some(Arc::new(RubyCode::decode(head, text)?))
    }

    /// A method in C has a frame of its own, which stands for the functions that do its work.
    fn role(&self, name: &str) -> Role {
        let function = name.split('.').next().unwrap_or_default();
        if COLLECTORS.contains(&function) { Role::Collector } else { Role::Plumbing }
    }

    fn collector_functions(&self) -> &'static [&'static str] {
        &["gc_start* in *ruby*", "gc_continue* in *ruby*", "gc_rest* in *ruby*"]
    }

    fn is_anonymous(&self, function: &str) -> bool {
        ANONYMOUS.contains(&function)
    }

    fn dependency_paths(&self) -> &'static [&'static str] {
        &["/gems/", "/vendor_ruby/"]
    }

    fn is_library(&self, file: &[u8]) -> bool {
        file == NATIVE_FILE.as_bytes()
            || file.starts_with(b"<internal:")
            || (file.contains_str("/lib/ruby/") && !file.contains_str("/gems/"))
    }

    fn wait_rules(&self) -> &'static [WaitRule] {
        waits::RULES
    }

    /// A method above it may say otherwise. Ruby keeps a thread that has ended for a while, to use it again.
    fn condition_variable(&self, has_frames: bool) -> WaitsFor {
        if has_frames { WaitsFor::Gil } else { WaitsFor::Condition }
    }

    fn task_kinds(&self) -> &'static [TaskKind] {
        waits::TASK_KINDS
    }

    fn frame_pointers(&self) -> FramePointers {
        if arch::IS_ARM { FramePointers::Everywhere } else { FramePointers::Unknown }
    }
}
