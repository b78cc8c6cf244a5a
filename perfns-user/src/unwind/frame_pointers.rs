//! Marks where the kernel's walk of frame pointers has skipped a caller. It skips that of each
//! function that has no frame of its own at that place.

use perfns_common::unwind::{Saved, mark, register, rule_kind};

use super::{Files, Found, Lookup, MAX_CACHED_RULES, Process, Unwinder};
use crate::model::{Address, Addresses, CodeFile, FramePointers, TableFormat};
use crate::sys::arch;

impl Unwinder {
    /// `chain` has user frames from `first` on. Returns false if it must wait for a file.
    pub fn mark_skipped_callers(
        &mut self,
        chain: &mut Addresses,
        first: usize,
        process: Process<'_>,
        files: &mut impl Files,
    ) -> bool {
        if self.has_frame.len() >= MAX_CACHED_RULES {
            self.has_frame.clear();
        }
        let mut gaps = Vec::new();
        for index in first..chain.len().saturating_sub(1) {
            let has_called = index > first;
            let place = Address(chain[index].0.wrapping_sub(has_called.into()));
            let key = (process.space.epoch(), place);
            let known = self.has_frame.get(&key).copied();
            let Some(has_frame) = known.or_else(|| {
                let has_frame = self.has_frame_at(place, has_called, process, files)?;
                Some(*self.has_frame.entry(key).or_insert(has_frame))
            }) else {
                return false;
            };
            gaps.extend((!has_frame).then_some(index + 1));
        }
        gaps.into_iter().rev().for_each(|index| chain.insert(index, Address(mark::GAP)));
        true
    }

    /// `None` while the file is awaited.
    fn has_frame_at(
        &mut self,
        place: Address,
        has_called: bool,
        Process { space, frame_pointers }: Process<'_>,
        files: &mut impl Files,
    ) -> Option<bool> {
        // What follows such an address is no caller anyway.
        let Some(mapping) = space.find(place) else { return Some(true) };
        Some(match files.open(mapping) {
            Lookup::Ready(file) => {
                is_framed(self.find(&file, mapping.offset_of(place), has_called), &*file)
            }
            Lookup::Pending => return None,
            _ if mapping.lacks_tables() => match frame_pointers(space) {
                FramePointers::Everywhere => true,
                FramePointers::AtCalls => has_called,
                FramePointers::IntoCaller | FramePointers::Unknown => false,
            },
            _ => true,
        })
    }
}

fn is_framed(Found { rule, is_from_code }: Found, file: &dyn CodeFile) -> bool {
    if rule.kind != rule_kind::DIRECT || rule.base == register::FP {
        return true;
    }
    // x86-64's compilers describe a function that has a frame by its frame pointer. Other rules go
    // by the stack pointer either way, and only show whether the frame pointer has been saved.
    let is_go = || file.frame_tables().iter().any(|table| table.format == TableFormat::Go);
    match arch::IS_ARM {
        true => rule.fp != Saved::in_register(register::FP),
        false => rule.fp == Saved::at_frame(-16) && (is_from_code || is_go()),
    }
}
