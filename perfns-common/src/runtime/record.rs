//! What the sample program writes about a runtime's frames, just before the sample's chain.

use bytemuck::{Pod, Zeroable};

use super::Sampled;
use super::window::Window;
use crate::unwind::{MAX_CHAIN, stack_kind};

/// As many as fit one value of a per-CPU map.
pub const MAX_FRAMES: usize = 2040;
/// The most bytes of a function's name, of its file's path, and of its table of lines.
pub const TEXT_LIMITS: [usize; 3] = [1 << 10, 1 << 10, 28 << 10];
const BLOCK_BYTES: usize = 64;
const TEXT_BYTES: usize = TEXT_LIMITS[0] + TEXT_LIMITS[1] + TEXT_LIMITS[2];

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct FramesHead {
    pub kind: u32,
    pub len: u32,
    /// The number of the `WalkerId` that has read them.
    pub walker: u16,
    /// For a walker that needs no description, the id of the layout that fit.
    pub layout: u16,
    /// Nonzero if no frame that was wanted is missing.
    pub is_whole: u32,
    /// An address in the interpreter's own data.
    pub interpreter: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct SampledFrame {
    /// The key of its `CodeRecord`, or 0 if that could not be read or sent.
    pub code: u64,
    /// Its place in that code, as the runtime counts.
    pub instruction: i32,
    /// For the outermost frame that one call of the interpreter runs, the low half of an address
    /// in that call's native frame. It is odd. Otherwise one of the constants below.
    pub anchor: u32,
}

impl SampledFrame {
    pub const OF_PROGRAM: u32 = 0;
    /// The runtime's own code, which has a `CodeRecord`.
    pub const OF_RUNTIME: u32 = 2;
    /// `code` is an address, to be named like a native frame's.
    pub const NATIVE: u32 = 4;
    /// In the heap, the outermost of frames that native code has pushed without any call of the interpreter.
    pub const WITHOUT_CALL: u32 = 6;
    /// In the heap, the outermost frame of a call of the interpreter that has left no address.
    pub const FIRST_OF_CALL: u32 = 8;
    /// In the heap, a native function's frame that other native code has pushed.
    pub const CALLED_NATIVELY: u32 = 10;
    /// For a frame whose place in its function is not known.
    pub const NO_INSTRUCTION: i32 = i32::MIN;

    #[inline(always)]
    pub fn of_program(code: u64, instruction: i32) -> Self {
        Self { code, instruction, anchor: Self::OF_PROGRAM }
    }

    #[inline(always)]
    pub fn of_runtime(code: u64) -> Self {
        Self { code, instruction: 0, anchor: Self::OF_RUNTIME }
    }

    #[inline(always)]
    pub fn native(address: u64) -> Self {
        Self { code: address, instruction: 0, anchor: Self::NATIVE }
    }
}

/// Innermost first. Only the frames that are in use are sent.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct FramesRecord {
    pub head: FramesHead,
    pub frames: [SampledFrame; MAX_FRAMES],
}

impl FramesRecord {
    /// The part that is in use.
    #[inline(always)]
    pub fn bytes<S: Sampled>(&self) -> &[u8] {
        let count = (S::opaque(&self.head.len) as usize).min(MAX_FRAMES);
        &bytemuck::bytes_of(self)[..size_of::<FramesHead>() + size_of::<SampledFrame>() * count]
    }
}

/// The low half of each native frame's stack pointer, which anchors are compared with.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct PointersRecord {
    pub kind: u32,
    pub len: u32,
    pub pointers: [u32; MAX_CHAIN],
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct CodeHead {
    pub kind: u32,
    /// Of `text`.
    pub len: u32,
    /// A hash of all that follows, or of what else tells this code from any other. It is never 0.
    pub key: u64,
    /// The number of the `WalkerId` that has sent it. The fields from here on mean what that says.
    pub walker: u8,
    pub layout: u8,
    /// What kind of code it is, and so what its text is.
    pub shape: u8,
    /// Nonzero if the table of lines was in memory, and fits.
    pub has_all_lines: u8,
    pub first_line: u32,
    /// The bytes of the text's first parts.
    pub lengths: [u16; 2],
    /// The bytes in each of their characters.
    pub widths: [u16; 2],
}

/// A function as text. It has no address that can be reused, so freed code passes nothing on.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct CodeRecord {
    pub head: CodeHead,
    pub text: [u8; TEXT_BYTES + BLOCK_BYTES],
}

impl CodeRecord {
    /// The part that is in use.
    #[inline(always)]
    pub fn bytes(&self) -> &[u8] {
        let len = (self.head.len as usize).min(TEXT_BYTES);
        &bytemuck::bytes_of(self)[..size_of::<CodeHead>() + len]
    }

    #[inline(always)]
    pub(super) fn begin(&mut self, shape: u8, key: u64) {
        let (kind, walker) = (stack_kind::RUNTIME_CODE, self.head.walker);
        self.head = CodeHead { kind, key, walker, shape, ..CodeHead::zeroed() };
    }

    /// Makes sure that the recorder has it, and returns whether it does.
    #[inline(always)]
    pub(super) fn publish<S: Sampled>(&self, sampled: &S) -> bool {
        sampled.publish(self.head.key, self.bytes())
    }

    /// Adds a value, if there is room.
    #[inline(always)]
    pub(super) fn push<S: Sampled, T: Pod>(&mut self, value: &T) {
        let start = S::opaque(&self.head.len) as usize;
        if start <= TEXT_BYTES - size_of::<T>() {
            self.text[start..][..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(value));
            self.head.len += size_of::<T>() as u32;
        }
    }

    /// Adds up to `LIMIT` of the bytes at `address`, if there is room for so many. Returns how many.
    #[inline(always)]
    pub(super) fn copy<S: Sampled, const LIMIT: usize>(
        &mut self,
        sampled: &S,
        address: u64,
        len: u64,
    ) -> u64 {
        let (start, len) =
            (S::opaque(&self.head.len) as usize, (S::opaque(&len) as usize).min(LIMIT));
        if start > TEXT_BYTES - LIMIT || !sampled.read(address, &mut self.text[start..][..len]) {
            return 0;
        }
        self.head.len += len as u32;
        len as u64
    }

    /// Adds as much of the text at `address` as `PART` may have. Returns whether it could be read.
    #[inline(always)]
    pub(super) fn append<S: Sampled, const PART: usize>(
        &mut self,
        sampled: &S,
        window: &mut Window,
        address: u64,
        len: u64,
    ) -> bool {
        let start = (S::opaque(&self.head.len) as usize).min(TEXT_BYTES - TEXT_LIMITS[PART]);
        let len = (S::opaque(&len) as usize).min(TEXT_LIMITS[PART]);
        let is_read = window.read(sampled, address, &mut self.text[start..][..len]);
        self.head.len += if is_read { len as u32 } else { 0 };
        if let Some(length) = self.head.lengths.get_mut(PART) {
            *length = len as u16;
        }
        is_read
    }

    /// Sets the key. `next` is working memory.
    #[inline(always)]
    pub(super) fn seal<S: Sampled>(&mut self, seed: u64, next: &mut u32) {
        let end = (S::opaque(&self.head.len) as usize).min(TEXT_BYTES);
        self.text[end..][..BLOCK_BYTES].copy_from_slice(&[0; BLOCK_BYTES]);
        (self.head.kind, self.head.key, *next) = (stack_kind::RUNTIME_CODE, 0, 0);
        self.head.key = bytemuck::cast_ref::<_, [u64; 4]>(&self.head).iter().fold(seed, scramble);
        S::repeat((TEXT_BYTES / BLOCK_BYTES) as u32, || {
            let words = bytemuck::cast_ref::<_, [u64; size_of::<Self>() / 8]>(self);
            let (blocks, _) = words[size_of::<CodeHead>() / 8..].as_chunks::<{ BLOCK_BYTES / 8 }>();
            let Some(block) = blocks.get(S::opaque(next) as usize) else { return false };
            self.head.key = block.iter().fold(self.head.key, scramble);
            *next += 1;
            *next * (BLOCK_BYTES as u32) < self.head.len
        });
        self.head.key |= 1;
    }
}

/// A key for code that these words tell from any other.
#[inline(always)]
pub(super) fn key_of<const N: usize>(seed: u64, words: [u64; N]) -> u64 {
    words.iter().fold(seed, scramble) | 1
}

/// Unlike `mix`, it leaves no room for two small changes of a name to cancel out.
#[inline(always)]
fn scramble(hash: u64, word: &u64) -> u64 {
    let once = (hash ^ word).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let twice = (once ^ (once >> 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    twice ^ (twice >> 29)
}
