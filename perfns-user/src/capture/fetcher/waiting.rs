//! Reads the stack of a thread that is waiting, as the sample program would if the thread ran.

use std::cell::RefCell;
use std::fs::File;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;

use bytemuck::{Zeroable, bytes_of};
use perfns_common::runtime::vm::{self, Start, Walk, kind};
use perfns_common::runtime::{
    CodeRecord, FramesRecord, Sampled, SampledFrame, hotspot, python, v8,
};
use perfns_common::unwind::MAX_STACK_COPY;
use rustc_hash::FxHashMap;

use super::Shared;
use crate::capture::protocol::{WaitingStack, WantedStack};

/// `None` if the thread has run meanwhile.
pub fn read(shared: &Shared, wanted: &WantedStack) -> Option<WaitingStack> {
    let memory = shared.guard.enter(wanted.thread).and_then(|thread| thread.memory());
    let start = bytemuck::try_pod_read_unaligned(&wanted.start).ok()?;
    let stack = memory.map(|file| Memory::new(file).read_stack(&start, wanted.len));
    shared.guard.is_still_waiting(wanted.thread, wanted.since).then(|| stack.unwrap_or_default())
}

struct Memory {
    file: File,
    /// By key.
    code: RefCell<FxHashMap<u64, Vec<u8>>>,
}

impl Memory {
    fn new(file: File) -> Self {
        Self { file, code: RefCell::default() }
    }

    fn read_stack(self, start: &Start, len: usize) -> WaitingStack {
        let mut stack = vec![0; len.min(MAX_STACK_COPY)];
        // A read stops at the end of the mapping.
        let len = self.file.read_at(&mut stack, start.at.sp).unwrap_or(0);
        stack.truncate(len);

        let (frames, code) = (&mut FramesRecord::zeroed(), &mut CodeRecord::zeroed());
        let (mut python, mut walk) = (python::Walker::zeroed(), Walk::zeroed());
        let has_python = python.find_thread(&self, start.thread_pointer)
            && python.walk(&self, start.seed, python::Records { frames, code, is_for_leaf: false });
        if !has_python {
            walk.start = *start;
            let compiled = &mut CodeRecord::zeroed();
            let records = &mut vm::Records { walk: &mut walk, frames, code, compiled };
            match start.vm.kind {
                kind::HOTSPOT => hotspot::Walker::zeroed().walk(&self, records),
                kind::V8 => v8::Walker::zeroed().walk(&self, records),
                _ => {}
            }
        }
        let has_spans = walk.spans.len != 0;
        let len =
            offset_of!(FramesRecord, frames) + size_of::<SampledFrame>() * frames.head.len as usize;
        WaitingStack {
            stack,
            frames: (has_python || has_spans).then(|| bytes_of(frames)[..len].into()),
            spans: has_spans.then(|| bytes_of(&walk.spans).into()),
            code: self.code.take().into_values().collect(),
        }
    }
}

impl Sampled for Memory {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.file.read_exact_at(into, address).inspect_err(|_| into.fill(0)).is_ok()
    }

    fn is_published(&self, key: u64) -> bool {
        self.code.borrow().contains_key(&key)
    }

    fn publish(&self, code: &CodeRecord) -> bool {
        self.code.borrow_mut().entry(code.head.key).or_insert_with(|| code.bytes().into());
        true
    }

    fn repeat(limit: u32, mut step: impl FnMut() -> bool) {
        let _ = (0..limit).all(|_| step());
    }

    fn opaque<T: Copy>(value: &T) -> T {
        *value
    }
}
