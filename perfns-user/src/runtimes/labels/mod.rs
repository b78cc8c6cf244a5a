//! Go's pprof labels and OpenTelemetry's thread context. They are read like a runtime whose only frame
//! is no function: see [`ProgramLabels`]. `perfns_common::runtime::labels` has the walker.

mod code;
mod go;
mod goroutines;
mod key_names;
mod thread_context;

use std::sync::Arc;

use perfns_common::runtime::labels::shape;
use perfns_common::runtime::{CodeHead, WalkerId};

pub use self::go::layout_of as go_layout;
pub use self::goroutines::GoroutineLabels;
use super::interface::{Advice, Code, Described, Memory, NotRunning, OpenImage, Process, Runtime};
use crate::model::{Mapping, ProgramLabels};

pub struct Labels;

impl Runtime for Labels {
    fn language(&self) -> &'static str {
        ProgramLabels::LANGUAGE
    }

    fn otlp_frame_type(&self) -> &'static str {
        "native"
    }

    fn file_names(&self) -> &'static [&'static str] {
        &[]
    }

    fn advice(&self) -> Advice {
        Advice::default()
    }

    fn walker(&self) -> Option<WalkerId> {
        Some(WalkerId::Labels)
    }

    fn smallest_described_file(&self) -> Option<u64> {
        Some(0)
    }

    fn describe(
        &self,
        image: &OpenImage<'_>,
        _: &Mapping,
        _: Memory<'_>,
    ) -> Result<Option<Described>, NotRunning> {
        let layout = go::layout_of(image).or_else(|| thread_context::layout_of(image));
        Ok(layout.zip(image.code_start()).map(|(layout, (_, landmark))| {
            let mut found = Described::new(WalkerId::Labels, "a program's labels".into());
            found.set_description(|description| {
                description.landmark = landmark.0;
                description.set_layout(&layout);
            });
            found
        }))
    }

    fn decode(&self, head: &CodeHead, text: &[u8]) -> Option<Arc<dyn Code>> {
        Some(match head.shape {
            shape::KEY_NAMES => Arc::new(code::KeyNames::default()),
            shape::THREAD_CONTEXT => Arc::new(code::ThreadContext::decode(text)?),
            _ => Arc::new(code::GoLabels::decode(text)),
        })
    }

    fn read_later(&self, request: &[u8], process: Process<'_>) -> Option<Vec<u8>> {
        code::read_later(request, process)
    }
}
