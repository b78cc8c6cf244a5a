//! Reads the stack of a thread that is waiting, as the sample program would if the thread ran.

use std::cell::RefCell;
use std::fs::File;
use std::os::unix::fs::FileExt;

use bytemuck::Zeroable;
use perfns_common::runtime::{
    CodeRecord, FramesRecord, Placement, Records, Sampled, Start, Walk, WalkerId,
};
use perfns_common::unwind::MAX_STACK_COPY;
use rustc_hash::FxHashMap;

use super::shared::Shared;
use crate::capture::asking::protocol::{WaitingStack, WantedStack};

/// `None` if the thread has run meanwhile.
pub fn read(shared: &Shared, wanted: &WantedStack) -> Option<WaitingStack> {
    let memory = shared.guard.enter(wanted.thread).and_then(|thread| thread.memory());
    let [in_heap, on_stack, labels] =
        wanted.starts.each_ref().map(|it| bytemuck::try_pod_read_unaligned(it));
    let starts = [in_heap.ok()?, on_stack.ok()?, labels.ok()?];
    let stack = memory.map(|file| Memory::new(file).read_stack(&starts, wanted.len));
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

    fn read_stack(self, starts: &[Start; Placement::COUNT], len: usize) -> WaitingStack {
        let mut stack = vec![0; len.min(MAX_STACK_COPY)];
        // A read stops at the end of the mapping.
        let len = self.file.read_at(&mut stack, starts[0].at.sp).unwrap_or(0);
        stack.truncate(len);

        let (frames, walk) = (&mut FramesRecord::zeroed(), &mut Walk::zeroed());
        let (code, compiled) = (&mut CodeRecord::zeroed(), &mut CodeRecord::zeroed());
        let mut walks = Vec::new();
        for walker in WalkerId::ALL {
            walk.start = starts[walker.placement() as usize];
            let is_described =
                walk.start.mapped.file != 0 && walk.start.description.walker == walker as u8;
            if (is_described || !walker.needs_description())
                && walker.run(&self, &mut Records { walk, frames, code, compiled })
            {
                walks.push(frames.bytes::<Self>().into());
                if walker.placement() == Placement::OnStack {
                    walks.push(walk.spans.bytes::<Self>().into());
                }
            }
        }
        WaitingStack { stack, walks, code: self.code.take().into_values().collect() }
    }
}

impl Sampled for Memory {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        self.file.read_exact_at(into, address).inspect_err(|_| into.fill(0)).is_ok()
    }

    fn is_published(&self, key: u64) -> bool {
        self.code.borrow().contains_key(&key)
    }

    fn publish(&self, key: u64, record: &[u8]) -> bool {
        self.code.borrow_mut().entry(key).or_insert_with(|| record.into());
        true
    }
}
