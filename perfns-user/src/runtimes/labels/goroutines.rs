//! Runs the walker of labels on goroutines that are parked.

use std::cell::RefCell;

use bytemuck::Zeroable;
use perfns_common::runtime::labels::{Layout, access};
use perfns_common::runtime::{CodeRecord, FramesRecord, Records, Sampled, Walk, WalkerId};

use super::code::GoLabels;
use crate::model::ProgramLabels;
use crate::runtimes::interface::{Memory, Pages};

pub struct GoroutineLabels<'a> {
    pages: Reader<'a>,
    walk: Box<Walk>,
    frames: Box<FramesRecord>,
    code: Box<[CodeRecord; 2]>,
}

struct Reader<'a>(RefCell<Pages<'a>>);

impl<'a> GoroutineLabels<'a> {
    pub fn new(layout: Layout, memory: Memory<'a>) -> Self {
        let mut walk = Box::new(Walk::zeroed());
        walk.start.description.set_layout(&Layout { access: access::GIVEN, ..layout });
        let (frames, code) = (Box::new(Zeroable::zeroed()), Box::new(Zeroable::zeroed()));
        Self { pages: Reader(RefCell::new(Pages::new(memory))), walk, frames, code }
    }

    pub fn of(&mut self, goroutine: u64) -> ProgramLabels {
        let Self { pages, walk, frames, code } = self;
        let [code, compiled] = &mut **code;
        pages.0.get_mut().forget();
        walk.start.thread_pointer = goroutine;
        let has_any = WalkerId::Labels.run(pages, &mut Records { walk, frames, code, compiled });
        GoLabels::decode(&code.text[..if has_any { code.head.len as usize } else { 0 }]).labels()
    }
}

impl Sampled for Reader<'_> {
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        into.fill(0);
        self.0
            .borrow_mut()
            .bytes(address, into.len())
            .map(|bytes| into.copy_from_slice(&bytes))
            .is_some()
    }

    fn is_published(&self, _: u64) -> bool {
        true
    }

    fn publish(&self, _: u64, _: &[u8]) -> bool {
        true
    }
}
