//! Copies the labels of a thread, as the one frame of a walk.
//!
//! Each sample reads them anew, while its thread stands still, so they are never stale.

use bytemuck::{Pod, Zeroable};

use super::layout::{
    ContextHead, Layout, MAX_ATTRIBUTE_BYTES, MAX_LABELS, MAX_TEXT_BYTES, access, shape,
};
use crate::runtime::arm::register::X28;
use crate::runtime::object::word_at;
use crate::runtime::record::key_of;
use crate::runtime::{self, CodeRecord, Placement, Records, Sampled, SampledFrame, Start};

/// `g.m`
const THREAD_OF_GOROUTINE: u16 = 48;
/// `m.curg`, which was the second of these up to Go 1.24.
const CURRENT_GOROUTINE: [u16; 2] = [184, 192];
/// A bucket of a map has a byte of each slot's hash, eight keys, eight values and a pointer.
const SLOTS: u64 = 8;
const STRING_BYTES: u64 = 16;
const BUCKET_BYTES: u64 = SLOTS + 2 * SLOTS * STRING_BYTES + 8;
/// `minTopHash`: a slot with a smaller byte is empty.
const LEAST_HASH: u8 = 5;
/// A static offset from the thread pointer is smaller than this, and any address is larger.
const LARGEST_OFFSET: u64 = 1 << 22;

/// Working memory. It starts as zeros.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Walker {
    /// The first words of a list, of a map, or of a dynamic TLS descriptor's argument.
    header: [u64; 3],
    /// The address and the length of a text.
    string: [u64; 2],
    text: [u8; MAX_TEXT_BYTES],
    context: ContextHead,
    next: u32,
}

impl runtime::Walker for Walker {
    const PLACEMENT: Placement = Placement::Labels;
    const NEEDS_REGISTERS: bool = true;

    #[inline(always)]
    fn walk<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>) {
        records.begin_in_heap();
        let has_labels = match records.walk.start.layout::<Layout>().shape {
            shape::THREAD_CONTEXT => self.copy_context(sampled, records),
            _ => self.copy_of_goroutine(sampled, records),
        };
        if has_labels {
            records.code.seal::<S>(records.walk.start.seed, &mut self.next);
            if records.code.publish(sampled) {
                records.add_from_heap::<S>(SampledFrame::of_runtime(records.code.head.key));
            }
        }
    }
}

impl Walker {
    /// The value of the thread-local variable, or 0.
    #[inline(never)]
    fn variable<S: Sampled>(&mut self, sampled: &S, start: &Start) -> u64 {
        let layout: &Layout = start.layout();
        let (thread, entry) = (start.thread_pointer, start.variable(layout.place));
        let address = match layout.access {
            access::GIVEN => return thread,
            access::AT_FIXED_OFFSET => thread.wrapping_add_signed(layout.place.into()),
            access::BY_MODULE => block_of(sampled, start, word_at(sampled, entry, 0), 0),
            by => match word_at(sampled, entry, if by == access::BY_DESCRIPTOR { 8 } else { 0 }) {
                0 => return 0,
                offset if offset.wrapping_add(LARGEST_OFFSET) < 2 * LARGEST_OFFSET => {
                    thread.wrapping_add(offset)
                }
                // The library was loaded too late for a static place.
                argument => {
                    sampled.read(argument, bytemuck::bytes_of_mut(&mut self.header));
                    block_of(sampled, start, self.header[0], self.header[2])
                }
            },
        };
        word_at(sampled, address, 0)
    }

    #[inline(never)]
    fn copy_context<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>) -> bool {
        let record = self.variable(sampled, &records.walk.start);
        if record == 0
            || !sampled.read(record, bytemuck::bytes_of_mut(&mut self.context))
            || self.context.valid != 1
        {
            return false;
        }
        // A process only ever adds names, and attributes of a new size may have one.
        let bytes = self.context.attribute_bytes.into();
        self.string[0] = key_of(records.walk.start.seed, [bytes]);
        if bytes != 0 {
            records.code.begin(shape::KEY_NAMES, self.string[0]);
            records.code.publish(sampled);
        }
        records.code.begin(shape::THREAD_CONTEXT, 0);
        records.code.push::<S, _>(&self.string[0]);
        let len = size_of::<ContextHead>() as u64 + bytes;
        records.code.copy::<S, MAX_ATTRIBUTE_BYTES>(sampled, record, len) != 0
    }

    #[inline(always)]
    fn copy_of_goroutine<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>) -> bool {
        if !self.find_labels(sampled, &records.walk.start) {
            return false;
        }
        records.code.begin(records.walk.start.layout::<Layout>().shape, 0);
        self.next = 0;
        // Each step copies a key or a value. A map of that many labels has twice the slots.
        S::repeat(4 * MAX_LABELS, || self.step(sampled, records.code));
        S::opaque(&records.code.head.len) != 0
    }

    /// Loads the header of the list or the map. Returns whether there is one.
    #[inline(never)]
    fn find_labels<S: Sampled>(&mut self, sampled: &S, start: &Start) -> bool {
        let layout: &Layout = start.layout();
        let goroutine = match layout.access {
            access::GIVEN => start.thread_pointer,
            _ if sampled.is_arm() => current_goroutine(sampled, start.registers[X28]),
            _ => current_goroutine(sampled, self.variable(sampled, start)),
        };
        let mut labels = word_at(sampled, goroutine, layout.offset as u16);
        if layout.shape == shape::GO_MAP {
            labels = word_at(sampled, labels, 0);
        }
        labels != 0 && sampled.read(labels, bytemuck::bytes_of_mut(&mut self.header))
    }

    /// Returns whether there may be more.
    #[inline(never)]
    fn step<S: Sampled>(&mut self, sampled: &S, code: &mut CodeRecord) -> bool {
        let next = u64::from(S::opaque(&self.next));
        let (slot, is_value) = (next / 2, next % 2);
        self.next += 1;
        let address = if code.head.shape == shape::GO_LIST {
            if slot >= self.header[1] {
                return false;
            }
            self.header[0].wrapping_add(next * STRING_BYTES)
        } else {
            // The second word has the logarithm of the number of buckets.
            if slot >= SLOTS << (self.header[1] >> 8 & 0x1f) {
                return false;
            }
            let bucket = self.header[2].wrapping_add(slot / SLOTS * BUCKET_BYTES);
            if ((word_at(sampled, bucket, 0) >> (slot % SLOTS * 8)) as u8) < LEAST_HASH {
                return true;
            }
            bucket.wrapping_add(SLOTS + (is_value * SLOTS + slot % SLOTS) * STRING_BYTES)
        };
        if !sampled.read(address, bytemuck::bytes_of_mut(&mut self.string)) {
            return false;
        }
        // A constant that the program has never looked at may not be in memory.
        let text = self.string[0];
        let len = (S::opaque(&self.string[1]) as usize).min(MAX_TEXT_BYTES);
        let is_there = sampled.read(text, &mut self.text[..len]);
        self.string[0] = if is_there { 0 } else { text };
        code.push::<S, _>(&self.string);
        !is_there
            || code.copy::<S, MAX_TEXT_BYTES>(sampled, text, self.string[1]) != 0
            || self.string[1] == 0
    }
}

/// The thread may be on its system stack, where the goroutine that it works for is another than `g`.
#[inline(never)]
fn current_goroutine<S: Sampled>(sampled: &S, g: u64) -> u64 {
    let thread = word_at(sampled, g, THREAD_OF_GOROUTINE);
    let [newer, older] = CURRENT_GOROUTINE;
    let mut current = word_at(sampled, thread, newer);
    if word_at(sampled, current, THREAD_OF_GOROUTINE) != thread {
        current = word_at(sampled, thread, older);
    }
    if thread != 0 && word_at(sampled, current, THREAD_OF_GOROUTINE) == thread {
        current
    } else {
        0
    }
}

/// The variable's address in the thread's block for this module, or 0 if it has none.
#[inline(never)]
fn block_of<S: Sampled>(sampled: &S, start: &Start, module: u64, generation: u64) -> u64 {
    let layout: &Layout = start.layout();
    let is_musl = layout.is_musl != 0;
    let to_table: i64 = if !sampled.is_arm() {
        8
    } else if is_musl {
        -8
    } else {
        0
    };
    let table = word_at(sampled, start.thread_pointer.wrapping_add_signed(to_table), 0);
    // glibc's table begins with its generation, and has its length before that.
    let (len, entry_bytes) = match is_musl {
        true => (word_at(sampled, table, 0), 8),
        false if word_at(sampled, table, 0) < generation => return 0,
        false => (word_at(sampled, table.wrapping_sub(16), 0), 16),
    };
    match word_at(sampled, table.wrapping_add(module.wrapping_mul(entry_bytes)), 0) {
        block if module == 0 || module > len || block == 0 || block == u64::MAX => 0,
        block => block.wrapping_add(layout.offset.into()),
    }
}
