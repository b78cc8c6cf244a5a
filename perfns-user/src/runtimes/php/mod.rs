//! PHP. `perfns_common::runtime::php` has its layouts, and walks its frames.

mod binary;
mod code;

use std::sync::Arc;

use perfns_common::runtime::{CodeHead, WalkerId};

use self::code::{CLOSURE, NAME, PhpCode};
use super::interface::{
    Advice, Code, Described, Memory, NATIVE_FILE, NotRunning, OpenImage, Recognised, Role, Runtime,
    TaskKind, WaitRule, is_named_for,
};
use crate::model::WaitsFor::{Child, Lock, Other, Poll, Socket, Timer};
use crate::model::{CodeFile, FramePointers, Mapping};

const COLLECTOR: &str = "zend_gc_collect_cycles";

#[rustfmt::skip]
const WAIT_RULES: &[WaitRule] = &[
    // A socket has a time limit, and so is polled.
    WaitRule::new(Socket, &[
        "fread in <native>", "fgets in <native>", "fwrite in <native>", "*_get_contents in <native>",
        "stream_get_line", "*sockopen in <native>", "stream_socket_client", "curl_exec", "PDO* in <native>",
        "mysqli* in <native>", "pg_* in <native>", "Redis*::* in <native>", "Memcached::* in <native>",
    ]).over(&[Poll]),
    WaitRule::new(Lock, &["sem_acquire in <native>", "apcu_* in <native>"]),
    WaitRule::new(Child, &["proc_close in <native>", "pclose in <native>"]).over(&[Other, Timer]),
];

pub struct Php;

impl Runtime for Php {
    fn language(&self) -> &'static str {
        NAME
    }

    fn otlp_frame_type(&self) -> &'static str {
        NAME
    }

    fn file_names(&self) -> &'static [&'static str] {
        &["php", "libphp"]
    }

    fn has_file(&self, name: &[u8]) -> bool {
        is_named_for(name, self.file_names())
    }

    fn advice(&self) -> Advice {
        Advice { interpreted_language: Some("PHP"), ..Advice::default() }
    }

    fn walker(&self) -> Option<WalkerId> {
        Some(WalkerId::Php)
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
        Some(Arc::new(PhpCode::decode(head, text)?))
    }

    /// An internal function has a frame of its own, which stands for the functions that do its work.
    fn role(&self, name: &str) -> Role {
        if name.starts_with(COLLECTOR) { Role::Collector } else { Role::Plumbing }
    }

    fn collector_functions(&self) -> &'static [&'static str] {
        &[COLLECTOR]
    }

    fn is_anonymous(&self, function: &str) -> bool {
        function == CLOSURE
    }

    fn dependency_paths(&self) -> &'static [&'static str] {
        &["/vendor/", "/usr/share/php/"]
    }

    fn is_library(&self, file: &[u8]) -> bool {
        file == NATIVE_FILE.as_bytes()
    }

    fn wait_rules(&self) -> &'static [WaitRule] {
        WAIT_RULES
    }

    fn generated_under(&self, function: &str) -> Option<&'static str> {
        function.starts_with("preg_").then_some("[compiled pattern]")
    }

    fn frame_pointers(&self) -> FramePointers {
        FramePointers::IntoCaller
    }

    fn task_kinds(&self) -> &'static [TaskKind] {
        const { &[TaskKind::unread("PHP's suspended fibers", &["Revolt\\EventLoop\\*"])] }
    }
}
