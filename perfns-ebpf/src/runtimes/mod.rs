//! Reads the frames of the runtime that the sampled thread is in, and sends them.

mod python;
pub mod vm;

use core::mem::offset_of;

use bytemuck::Pod;
use perfns_common::runtime::{CodeRecord, FramesRecord, PointersRecord, Sampled, SampledFrame};
use perfns_common::unwind::stack_kind;

use crate::kernel::{self, Address, Trigger, opaque, setting};
use crate::maps::{self, STACKS};

/// Returns whether the current thread has any.
#[inline(always)]
pub fn read_frames(trigger: Trigger) -> bool {
    python::read_frames(&CurrentThread(trigger))
}

/// Sends the frames that have been read, with the native ones' stack pointers.
#[inline(never)]
pub fn send_frames(trigger: Trigger, pointers: &mut PointersRecord) -> bool {
    pointers.kind = stack_kind::POINTERS;
    let len = offset_of!(PointersRecord, pointers) + 4 * opaque(&pointers.len) as usize;
    send_frame_list(trigger) && send_start_of(trigger, pointers, len)
}

#[inline(never)]
fn send_frame_list(trigger: Trigger) -> bool {
    let Some(frames) = maps::runtime_frames() else { return false };
    let len = size_of::<SampledFrame>() * frames.head.len as usize;
    send_start_of(trigger, frames, offset_of!(FramesRecord, frames) + len)
}

#[inline(always)]
fn send_start_of(trigger: Trigger, record: &impl Pod, len: usize) -> bool {
    let start = bytemuck::bytes_of(record).get(..opaque(&len));
    start.is_some_and(|start| trigger.write(&STACKS, start))
}

/// Goes into the key of each piece of code. With it, no container can give its names to another,
/// and the recorder can have all sent again.
#[inline(always)]
fn seed() -> Option<u64> {
    let (control, process) = (maps::control()?, maps::current_process()?);
    Some(perfns_common::mix(control.code_seed, &process.task.view.mnt_ns_id))
}

struct CurrentThread(Trigger);

impl Sampled for CurrentThread {
    #[inline(always)]
    fn read(&self, address: u64, into: &mut [u8]) -> bool {
        Address(address).read_user_bytes(into)
    }

    #[inline(always)]
    fn has_pthread_below(&self) -> bool {
        setting!(has_pthread_below) != 0
    }

    #[inline(always)]
    fn is_published(&self, key: u64) -> bool {
        maps::sent_code(key).is_some_and(|sent| *sent == key)
    }

    #[inline(always)]
    fn publish(&self, code: &CodeRecord) -> bool {
        let Some(sent) = maps::sent_code(code.head.key) else { return false };
        let is_known = *sent == code.head.key || self.0.write(&STACKS, code.bytes());
        if is_known && *sent != code.head.key {
            *sent = code.head.key;
        }
        is_known
    }

    #[inline(always)]
    fn repeat(limit: u32, step: impl FnMut() -> bool) {
        kernel::run(&mut Steps(step), limit);
    }

    #[inline(always)]
    fn opaque<T: Copy>(value: &T) -> T {
        opaque(value)
    }
}

struct Steps<F>(F);

impl<F: FnMut() -> bool> kernel::Walk for Steps<F> {
    #[inline(always)]
    fn step(&mut self) -> bool {
        self.0()
    }
}
