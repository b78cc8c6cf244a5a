//! Frames that are not addresses: those that an interpreter keeps in its own structures.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use perfns_common::runtime::{CodeHead, FramesHead, SampledFrame};
use perfns_common::unwind::{Span, stack_kind};
use serde::{Deserialize, Serialize};

use crate::model::mappings::mapping::{Backing, Mapping};
use crate::model::{Address, FileOffset, Ids, Reason};
use crate::sys::{Text, split};

/// A function in a runtime is its text, so equal ones are one, wherever they were in memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RuntimeFunction {
    pub language: Text,
    pub name: Text,
    pub file: Text,
    /// Tells apart functions of one name in one file. 0 if it is not known.
    pub first_line: u32,
    /// Counted from 1, and from the start of the file if the line is not known. 0 if it is not known.
    pub column: u32,
    /// The types of its parameters, such as `(int, String)`, in a language that has overloads.
    pub signature: Text,
    /// For one without a name of its own, the function or the class that it is written in, if that is known.
    pub enclosing: Text,
    /// Equal for equal versions of its file, or 0. It is no part of the function's identity.
    pub file_digest: u32,
    /// Set if this stands for the function's own code or any that was inlined in it, where the
    /// runtime has not kept which.
    pub is_inlined_code: bool,
    /// Set if this only stands for frames that are missing. `file` then names the runtime.
    pub missing: Option<Reason>,
    /// The file that its frame's line is in, if a compiler has inlined another's source. Otherwise it is
    /// empty. It is no part of the function's identity.
    pub line_file: Text,
    /// Why its script's source map is not used, if it has one. Nor is this part of its identity.
    pub unused_source_map: Option<Reason>,
}

impl RuntimeFunction {
    /// The name of a frame that `is_inlined_code`.
    pub const INLINED_CODE: &str = "[own or inlined code]";
    /// The file of a leaf that is no function: its name is why the runtime has suspended a task.
    pub const TASK_REASON: &str = "[reason]";
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuntimeFrame {
    /// How many of the stack's addresses come before it, counted from the leaf.
    pub position: u32,
    pub function: Arc<RuntimeFunction>,
    /// These two count from 1, and are 0 if they are not known.
    pub line: u32,
    pub column: u32,
    /// The address before it is in code that was generated for it, and is no frame of its own.
    pub replaces_address: bool,
    /// Its code is part of the next frame's.
    pub is_inlined: bool,
}

/// Those of one stack, leaf first.
pub type RuntimeFrames = Arc<[RuntimeFrame]>;

/// A `CodeRecord`, and the thread whose sample has sent it.
#[derive(Clone, Debug, PartialEq)]
pub struct SentCode {
    pub ids: Ids,
    pub head: CodeHead,
    pub text: Box<[u8]>,
}

impl SentCode {
    pub fn read(ids: Ids, record: &[u8]) -> Option<Self> {
        let (head, text) = split::<CodeHead>(record)?;
        Some(Self { ids, head, text: text.get(..head.len as usize)?.into() })
    }
}

/// A function, and the line of each of its instructions.
#[derive(Debug, PartialEq)]
pub struct RuntimeCode {
    /// `None` for code that the runtime makes for its own use.
    pub function: Option<Arc<RuntimeFunction>>,
    /// Where each stretch of instructions ends, and its line or 0.
    pub lines: Box<[(u32, u32)]>,
}

impl RuntimeCode {
    /// For a frame whose place in its function is not known.
    pub const NO_INSTRUCTION: i32 = SampledFrame::NO_INSTRUCTION;

    /// 0 if it has none.
    pub fn line_at(&self, instruction: i32) -> u32 {
        let Ok(instruction) = u32::try_from(instruction) else {
            // A frame that has yet to start may point just before a function's code.
            let function = self.function.as_ref().filter(|_| instruction != Self::NO_INSTRUCTION);
            return function.map_or(0, |function| function.first_line);
        };
        let index = self.lines.partition_point(|&(end, _)| end <= instruction);
        self.lines.get(index).map_or(0, |&(_, line)| line)
    }
}

/// What the walkers have read in one sample, before anything vouches for it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SampledWalks {
    pub walks: Vec<SampledWalk>,
    /// The low half of each native user frame's, if a walk has frames from the heap.
    pub stack_pointers: Vec<u32>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SampledWalk {
    /// The number of its walker.
    pub walker: u8,
    /// For a walker that needs no description, the id of the layout that it took the runtime to have.
    pub layout: u32,
    /// For frames from the heap, an address in the interpreter's own data.
    pub interpreter: Address,
    /// For those, that no frame that was wanted is missing.
    pub is_whole: bool,
    /// Innermost first.
    pub frames: Vec<SampledFrame>,
    /// Only frames from the stack have them.
    pub spans: Vec<Span>,
}

impl SampledWalks {
    /// Takes a `FramesRecord`, the `SpansRecord` after that, or a `PointersRecord`.
    pub fn add(&mut self, record: &[u8]) -> Option<()> {
        let ([kind, len], items) = split::<[u32; 2]>(record)?;
        match kind {
            stack_kind::SPANS => self.walks.last_mut()?.spans = list(items, len),
            stack_kind::POINTERS => self.stack_pointers = list(items, len),
            _ => {
                let (FramesHead { walker, layout, is_whole, interpreter, .. }, rest) =
                    split(record)?;
                self.walks.push(SampledWalk {
                    walker: walker as u8,
                    layout: layout.into(),
                    interpreter: Address(interpreter),
                    is_whole: is_whole != 0,
                    frames: list(rest, len),
                    spans: Vec::new(),
                });
            }
        }
        Some(())
    }
}

fn list<T: Pod>(bytes: &[u8], len: u32) -> Vec<T> {
    bytes
        .chunks_exact(size_of::<T>())
        .take(len as usize)
        .map(bytemuck::pod_read_unaligned)
        .collect()
}

/// What a file's content says about the interpreter in it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Interpreter {
    pub language: &'static str,
    /// For messages: the runtime's name and version.
    pub title: String,
    /// The id of its layout, if it has one that is known.
    pub layout: Option<u32>,
    /// The native code that runs the runtime's frames, beginning with the part that is called.
    pub loops: Vec<Range<FileOffset>>,
    /// Each of its frames has one call of that code.
    pub has_a_call_per_frame: bool,
    /// Its walker marks the first frame of each call of that code, but cannot tell where that call is.
    pub has_counted_calls: bool,
    pub jit: Option<JitFrames>,
}

/// How an interpreter runs the code that it generates.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum JitFrames {
    /// The loop jumps to it, so it has the loop's frame. It is in memory that processes share.
    InLoop,
    /// The loop calls it, and it has a small frame. It is in private memory.
    Called,
}

impl Interpreter {
    /// Whether a call may have made itself known here, and not yet its frame.
    pub fn may_be_starting_at(&self, offset: FileOffset) -> bool {
        const PROLOGUE_BYTES: u64 = 512;
        self.loops
            .first()
            .is_some_and(|first| offset.0.wrapping_sub(first.start.0) < PROLOGUE_BYTES)
    }

    /// How the code in this mapping is run, if it is the interpreter's own making.
    pub fn jit_in(&self, mapping: &Mapping) -> Option<JitFrames> {
        let is_its = |jit: &JitFrames| (*jit == JitFrames::InLoop) == mapping.is_shared_memory();
        self.jit.filter(|jit| mapping.backing() == Backing::Anonymous && is_its(jit))
    }

    pub fn runs_frames_at(&self, offset: FileOffset) -> bool {
        self.loops.iter().any(|range| range.contains(&offset))
    }
}
