//! V8. `perfns_common::runtime::v8` has its layouts, and walks its frames.

mod binary;
mod call_sites;
mod code;
mod data_url;
mod plumbing;
mod script;
mod source_map;
mod tables;
mod waits;
mod wasm;

use std::borrow::Cow;
use std::path::PathBuf;
use std::sync::Arc;

use perfns_common::runtime::v8::shape;
use perfns_common::runtime::{CodeHead, WalkerId};

use self::code::NAME;
use self::data_url::without_data_url;
use super::interface::{
    Advice, Code, Described, Image, Memory, NotRunning, OpenImage, OriginalSource, Process,
    Recognised, Role, Runtime, TaskKind, WaitRule,
};
use crate::model::{CodeFile, FramePointers, Mapping, Reason, RuntimeCode, RuntimeFunction};

pub struct JavaScript;

impl Runtime for JavaScript {
    fn language(&self) -> &'static str {
        NAME
    }

    fn otlp_frame_type(&self) -> &'static str {
        "v8js"
    }

    fn file_names(&self) -> &'static [&'static str] {
        &["node", "libnode."]
    }

    fn advice(&self) -> Advice {
        Advice {
            perf_map: Some(
                "run node with --perf-basic-prof or --perf-prof, and --interpreted-frames-native-stack",
            ),
            recording: Some(
                "record with `sudo perfns-user record -g`, which reads Node.js 20 to 26 as they are",
            ),
            inlined_code: Some("start node with --no-maglev"),
            ..Advice::default()
        }
    }

    fn walker(&self) -> Option<WalkerId> {
        Some(WalkerId::V8)
    }

    fn recognise(&self, file: &dyn CodeFile) -> Option<Recognised> {
        let image = Image::in_memory(file.bytes())?;
        Some(Recognised::by_title(NAME, &binary::title(binary::version(&image)?.1)))
    }

    fn smallest_described_file(&self) -> Option<u64> {
        Some(4 << 20)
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
        if matches!(head.shape, shape::WASM_MODULE | shape::WASM_SITE) {
            return Some(Arc::new(wasm::WasmCode::decode(head, text)?));
        }
        if head.shape != shape::REGULAR_EXPRESSION {
            return Some(Arc::new(code::V8Code::decode(head, text)?));
        }
        let (language, name, file) = (NAME.into(), "[regular expression]".into(), "[V8]".into());
        let function = RuntimeFunction { language, name, file, ..RuntimeFunction::default() };
        Some(Arc::new(RuntimeCode { function: Some(Arc::new(function)), lines: Box::default() }))
    }

    fn read_later(&self, request: &[u8], process: Process<'_>) -> Option<Vec<u8>> {
        match request.split_first()? {
            (&script::REQUEST, rest) => {
                postcard::from_bytes::<script::Unread>(rest).ok()?.read(process)
            }
            (&wasm::REQUEST, rest) => {
                postcard::from_bytes::<wasm::Unread>(rest).ok()?.read(process.memory)
            }
            _ => None,
        }
    }

    fn original_source(
        &self,
        function: &RuntimeFunction,
        folders: &[PathBuf],
    ) -> Option<Result<Arc<dyn OriginalSource>, Reason>> {
        // One that has no digest has been through its map while it was recorded.
        let digest = Some(function.file_digest).filter(|&digest| digest != 0)?;
        let is_same = |text: &str| script::has_digest(text, digest);
        Some(
            source_map::in_folders(function.file.as_path(), folders, is_same)?
                .map(|map| Arc::new(map) as _),
        )
    }

    fn role(&self, name: &str) -> Role {
        plumbing::role(name)
    }

    fn is_anonymous(&self, function: &str) -> bool {
        function == code::WITHOUT_NAME
    }

    fn dependency_paths(&self) -> &'static [&'static str] {
        &["node_modules/"]
    }

    fn is_library(&self, file: &[u8]) -> bool {
        file.starts_with(b"node:")
    }

    fn collector_functions(&self) -> &'static [&'static str] {
        &[
            "v8::internal::Heap::CollectGarbage",
            "v8::internal::ConcurrentMarking::*",
            "v8::internal::IncrementalMarking::*",
            "v8::internal::Scavenger*",
            "v8::internal::Sweeper::*",
            "v8::internal::*Evacuat*",
        ]
    }

    fn wait_rules(&self) -> &'static [WaitRule] {
        waits::RULES
    }

    fn task_kinds(&self) -> &'static [TaskKind] {
        waits::TASK_KINDS
    }

    fn frame_pointers(&self) -> FramePointers {
        FramePointers::Everywhere
    }

    fn censor_listed_name<'a>(&self, name: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        Some(without_data_url(name)).filter(|censored| **censored != *name)
    }
}
