//! Turns what the walker has sent into a function and its lines.

use std::sync::Arc;

use bstr::ByteSlice;
use perfns_common::runtime::CodeHead;
use perfns_common::runtime::ruby::{Instructions, shape};

use crate::model::RuntimeFunction;
use crate::runtimes::interface::{Call, CallSite, Code, Line, NATIVE_FILE};

pub const NAME: &str = "ruby";
/// The pieces of code that have no name, as their labels begin.
pub const ANONYMOUS: [&str; 4] = ["block", "rescue", "ensure", EVAL];
const EVAL: &str = "eval";

pub struct RubyCode {
    function: Arc<RuntimeFunction>,
    instructions: Instructions,
    /// A `succ_index_table`, which leads from an instruction to its place in `lines`.
    index: Box<[u8]>,
    lines: Box<[u32]>,
}

impl RubyCode {
    pub fn decode(head: &CodeHead, mut text: &[u8]) -> Option<Self> {
        let mut next = |len: usize| text.split_off(..len);
        let [label, file, class, method] =
            [head.lengths[0], head.lengths[1], head.widths[0], head.widths[1]]
                .map(|len| next(len.into()));
        let instructions: Instructions =
            bytemuck::pod_read_unaligned(next(size_of::<Instructions>())?);
        let (index, lines) =
            text.split_at_checked(instructions.index_bytes as usize).unwrap_or_default();
        let (name, enclosing) = names(head.shape, label?, class?, method?);
        let is_anonymous = !enclosing.is_empty();
        let function = RuntimeFunction {
            language: NAME.into(),
            name: name.as_slice().into(),
            enclosing: enclosing.as_slice().into(),
            file: if instructions.words == 0 { NATIVE_FILE.into() } else { file?.into() },
            first_line: (head.first_line as i32).max(0) as u32,
            column: if is_anonymous { instructions.column.wrapping_add(1) } else { 0 },
            ..RuntimeFunction::default()
        };
        // An entry begins with its line, which an `eval` can make negative.
        let line =
            |entry: &[u8; 12]| bytemuck::pod_read_unaligned::<i32>(&entry[..4]).max(0) as u32;
        let lines = lines.as_chunks().0.iter().map(line).collect();
        Some(Self { function: Arc::new(function), instructions, index: index.into(), lines })
    }

    fn line_at(&self, pc: u32) -> Option<u32> {
        let position = pc.wrapping_sub(self.instructions.start) / 8;
        // A frame points to the instruction after the one that it is in.
        let rank =
            self.rank((position <= self.instructions.words).then(|| position.saturating_sub(1))?)?;
        self.lines.get(rank.checked_sub(1)? as usize).copied()
    }

    /// How many entries begin up to this position.
    fn rank(&self, position: u32) -> Option<u64> {
        let word = |at: u32| Some(u64::from_le_bytes(*self.index.as_chunks().0.get(at as usize)?));
        let Some(rest) = position.checked_sub(Instructions::DIRECTLY_INDEXED) else {
            return Some(word(position / 9)? >> (position % 9 * 7) & 0x7f);
        };
        // A block has the rank before it, those before each of its words but the first, and a bit for each position.
        let block = Instructions::DIRECTLY_INDEXED / 9
            + rest / Instructions::PER_BLOCK * (Instructions::BLOCK_BYTES / 8);
        let (within, bit) = (rest % Instructions::PER_BLOCK / 64, rest % 64);
        let before = if within == 0 { 0 } else { word(block + 1)? >> (9 * (within - 1)) & 0x1ff };
        let own = (word(block + 2 + within)? << (63 - bit)).count_ones();
        Some(u64::from(word(block)? as u32) + before + u64::from(own))
    }
}

/// The function's name, and what it is written in if it has none of its own.
fn names(kind: u8, label: &[u8], class: &[u8], method: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (prefix, base) = (label.split_once_str(" in "))
        .and_then(|(prefix, _)| ANONYMOUS.into_iter().find(|it| prefix.starts_with(it.as_bytes())))
        .map_or((None, label), |prefix| {
            (Some(prefix), label.rsplit_str(" in ").next().unwrap_or(label))
        });
    // A class without a name has its address in its path.
    let has_class = class.chars().next().is_some_and(char::is_uppercase);
    let separator = if kind & shape::IS_OF_CLASS != 0 { b"." } else { b"#" };
    let own = if method.is_empty() { base } else { method };
    let whole = if has_class { [class, separator, own].concat() } else { own.into() };
    match prefix {
        _ if kind & shape::IS_METHOD != 0 => (whole, Vec::new()),
        _ if kind & shape::IS_EVAL != 0 && !method.is_empty() => (EVAL.into(), whole),
        Some(prefix) => (prefix.into(), whole),
        None => (label.into(), Vec::new()),
    }
}

impl Code for RubyCode {
    fn bytes(&self) -> usize {
        let RuntimeFunction { name, enclosing, file, .. } = &*self.function;
        let text: usize = [name, enclosing, file].map(|text| text.as_bytes().len()).iter().sum();
        text + self.index.len() + size_of_val(&*self.lines)
    }

    fn add_calls(&self, site: &CallSite<'_>, calls: &mut Vec<Call>) {
        let number = self.line_at(site.instruction as u32).unwrap_or(0);
        calls.push(Call::Named(Line { number, ..Line::somewhere_in(self.function.clone()) }));
    }
}
