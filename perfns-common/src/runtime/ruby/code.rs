//! Sends what a frame runs as text.
//!
//! The text has the code's label, its path, its method's class and name, an [`Instructions`], the
//! index of its lines, and the lines. `CodeHead::widths` has the lengths of the third and the fourth.

use bytemuck::{Pod, Zeroable};

use super::objects::Objects;
use super::{Layout, offset};
use crate::runtime::object::{Object, word_at};
use crate::runtime::record::key_of;
use crate::runtime::{CodeRecord, Records, Sampled, Start, TEXT_LIMITS};

const MAX_NAME_BYTES: usize = 256;
const MAX_INDEX_BYTES: usize = 2 << 10;
const MAX_LINES_BYTES: usize = 24 << 10;
/// The size of an `iseq_insn_info_entry`.
const LINE_BYTES: u64 = 12;

/// The bits of `CodeHead::shape`.
pub mod shape {
    /// The frame is the method's own, and not that of a block in it.
    pub const IS_METHOD: u8 = 1;
    /// The method is one of a class itself, and not of its instances.
    pub const IS_OF_CLASS: u8 = 2;
    pub const IS_EVAL: u8 = 4;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Instructions {
    /// The low half of their address. A frame's `instruction` is the low half of its `pc`.
    pub start: u32,
    pub words: u32,
    /// Where the code begins in its first line, counted from 0.
    pub column: u32,
    pub index_bytes: u32,
}

/// What a frame runs.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Subject {
    /// Its `rb_iseq_t`, or 0 for a method in C.
    pub code: u64,
    /// Of the method that it is part of, or zeros. Ruby never gives two definitions one serial number.
    pub serial: u64,
    pub name: u64,
    pub owner: u64,
    pub shape: u32,
    /// Nonzero if the code can be freed while that method lives, as that of an `eval` can.
    pub is_detached: u32,
}

/// Working memory.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CodeReader {
    pub subject: Subject,
    instructions: Instructions,
    next_to_hash: u32,
    padding: u32,
    objects: Objects,
    body: Object,
}

impl CodeReader {
    /// Makes sure that the recorder has the subject. Returns its key, or 0.
    #[inline(always)]
    pub fn publish<S: Sampled>(&mut self, sampled: &S, records: &mut Records<'_>) -> u64 {
        let Subject { code, serial, owner, shape, is_detached, .. } = self.subject;
        let mut key = 0;
        if is_detached == 0 {
            key = key_of(records.walk.start.seed, [serial, owner, code ^ u64::from(shape)]);
            if sampled.is_published(key) {
                return key;
            }
        }
        records.code.begin(shape as u8, key);
        if !records.walk.may_read_more()
            || !self.add_names(sampled, &records.walk.start, records.code)
        {
            return 0;
        }
        if S::opaque(&records.code.head.key) == 0 {
            // Equal text in two pieces of code has equal lines, unless their place or size differ.
            let layout: &Layout = records.walk.start.layout();
            let seed = key_of(
                records.walk.start.text_seed,
                [self.body.word(layout.body_lines), self.body.word(layout.body_place + 8)],
            );
            records.code.seal::<S>(seed, &mut self.next_to_hash);
        }
        if !sampled.is_published(records.code.head.key) {
            self.add_lines(sampled, records.walk.start.layout(), records.code);
        }
        records.walk.charge(records.code);
        if records.code.publish(sampled) { records.code.head.key } else { 0 }
    }

    /// Returns false if they could not be read.
    #[inline(never)]
    fn add_names<S: Sampled>(
        &mut self,
        sampled: &S,
        start: &Start,
        record: &mut CodeRecord,
    ) -> bool {
        let layout: &Layout = start.layout();
        self.instructions = Instructions::zeroed();
        if self.subject.code != 0 && !self.add_location(sampled, layout, record) {
            return false;
        }
        let mut class = self.subject.owner;
        if let Some(attached) = self.objects.attached_class(sampled, layout, class) {
            (class, record.head.shape) = (attached, record.head.shape | shape::IS_OF_CLASS);
        }
        let path = self.objects.class_path(sampled, layout, class);
        record.head.widths[0] = self.add_string::<S, MAX_NAME_BYTES>(sampled, layout, path, record);
        let name = self.objects.symbol(sampled, start, self.subject.name);
        record.head.widths[1] = self.add_string::<S, MAX_NAME_BYTES>(sampled, layout, name, record);
        record.push::<S, _>(&self.instructions);
        record.head.lengths[0] | record.head.widths[1] != 0
    }

    #[inline(always)]
    fn add_location<S: Sampled>(
        &mut self,
        sampled: &S,
        layout: &Layout,
        record: &mut CodeRecord,
    ) -> bool {
        const LIMIT: usize = TEXT_LIMITS[0];
        let body = word_at(sampled, self.subject.code, offset::CODE_BODY);
        if !self.body.load(sampled, body, layout.body_lines + offset::LINES_INDEX) {
            return false;
        }
        record.head.first_line =
            self.body.number(offset::BODY_FIRST_LINE) >> (layout.has_tagged_first_line & 1);
        let words = self.body.number(offset::BODY_WORDS);
        self.instructions = Instructions {
            start: self.body.number(offset::BODY_INSTRUCTIONS),
            words,
            column: self.body.number(layout.body_place + 4),
            index_bytes: index_bytes(words),
        };
        record.head.lengths[0] = self.add_string::<S, LIMIT>(
            sampled,
            layout,
            self.body.word(offset::BODY_LABEL),
            record,
        );
        // If the path as it was given is not the real one, an array has both. An `eval` has no real one.
        let mut path = self.body.word(offset::BODY_PATH);
        if !self.objects.string(sampled, layout, path) {
            let real = self.objects.item(sampled, path, 1);
            path = if self.objects.string(sampled, layout, real) {
                real
            } else {
                self.objects.item(sampled, path, 0)
            };
        }
        record.head.lengths[1] = self.add_string::<S, LIMIT>(sampled, layout, path, record);
        record.head.lengths[0] != 0
    }

    #[inline(never)]
    fn add_lines<S: Sampled>(&self, sampled: &S, layout: &Layout, record: &mut CodeRecord) {
        let (index, len) = (
            self.body.word(layout.body_lines + offset::LINES_INDEX),
            self.instructions.index_bytes.into(),
        );
        if len != 0 && record.copy::<S, MAX_INDEX_BYTES>(sampled, index, len) == len {
            let count = self.body.number(layout.body_lines + offset::LINES_COUNT);
            record.copy::<S, MAX_LINES_BYTES>(
                sampled,
                self.body.word(layout.body_lines),
                LINE_BYTES * u64::from(count),
            );
        }
    }

    /// Returns how many bytes it has added.
    #[inline(always)]
    fn add_string<S: Sampled, const LIMIT: usize>(
        &mut self,
        sampled: &S,
        layout: &Layout,
        value: u64,
        record: &mut CodeRecord,
    ) -> u16 {
        self.objects.string(sampled, layout, value);
        record.copy::<S, LIMIT>(sampled, self.objects.text[0], self.objects.text[1]) as u16
    }
}

impl Instructions {
    /// A `succ_index_table` has a word for each 9 of the first instructions.
    pub const DIRECTLY_INDEXED: u32 = 54;
    /// For the others it has blocks.
    pub const PER_BLOCK: u32 = 512;
    pub const BLOCK_BYTES: u32 = 80;
}

#[inline(always)]
fn index_bytes(words: u32) -> u32 {
    let direct = words.min(Instructions::DIRECTLY_INDEXED);
    8 * direct.div_ceil(9)
        + Instructions::BLOCK_BYTES * (words - direct).div_ceil(Instructions::PER_BLOCK)
}
