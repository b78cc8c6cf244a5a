//! What the recorder has found out about a runtime's file, and where a process has that file.

use core::ops::Range;

use bytemuck::{Pod, Zeroable};

/// How large the builtins of a runtime that has any may be.
pub const BUILTIN_BYTES: Range<u64> = 1 << 20..8 << 20;
const LAYOUT_WORDS: usize = 64;

/// Where a runtime keeps its frames, which decides how they are put among the native ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In structures of their own. They are read before the native stack, and each goes above the
    /// native frame that runs it.
    InHeap,
    /// On the thread's stack, in spans between native frames. The unwinder stops at the first, the
    /// walker reads them all, and the unwinder then steps over each.
    OnStack,
    /// Nowhere: its walker finds the thread's labels, whatever runtimes the thread is in.
    Labels,
}

impl Placement {
    pub const COUNT: usize = 3;
}

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Description {
    /// The number of a `WalkerId`.
    pub walker: u8,
    /// The number of its [`Placement`].
    pub placement: u8,
    /// Nonzero if this was read from a process's memory, and so serves that container alone.
    pub is_from_memory: u8,
    /// Nonzero if frame pointers lead through the runtime's generated code.
    pub has_frame_pointers: u8,
    /// How many bytes from `landmark` on are code of the kind that the runtime otherwise generates.
    pub builtin_bytes: u32,
    /// An offset in the file's code, from which addresses are counted.
    pub landmark: u64,
    layout: [u32; LAYOUT_WORDS],
}

impl Description {
    /// The part that only the runtime's own walker reads.
    #[inline(always)]
    pub fn layout<T: Pod>(&self) -> &T {
        const { assert!(size_of::<T>().is_multiple_of(4) && align_of::<T>() <= 4) };
        &bytemuck::cast_slice(&self.layout[..size_of::<T>() / 4])[0]
    }

    pub fn set_layout<T: Pod>(&mut self, layout: &T) {
        bytemuck::bytes_of_mut(&mut self.layout)[..size_of::<T>()]
            .copy_from_slice(bytemuck::bytes_of(layout));
    }

    /// The key of the description of a file that was read from the memory of one container.
    #[inline(always)]
    pub fn key_in_namespace(file: u64, mnt_ns_id: u64) -> u64 {
        crate::mix(file, &mnt_ns_id)
    }
}

/// Where a process has the file of a described runtime.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Mapped {
    /// The file's key, or 0.
    pub file: u64,
    /// A runtime may map its builtins a second time, near the code that it generates.
    pub landmarks: [u64; 2],
    /// Where it cannot, as on an overlay, it copies them. These are the start and the length of the
    /// last anonymous code that may be such a copy.
    pub copy: [u64; 2],
}

impl Mapped {
    #[inline(always)]
    pub fn note(&mut self, file: u64, landmark: u64) {
        if self.file != file {
            (self.file, self.landmarks) = (file, [landmark; 2]);
        } else if self.landmarks[0] != landmark && self.landmarks[1] != landmark {
            self.landmarks = [landmark, self.landmarks[0]];
        }
    }

    /// Takes anonymous code that cannot be written to.
    #[inline(always)]
    pub fn note_anonymous(&mut self, start: u64, len: u64) {
        if BUILTIN_BYTES.contains(&len) {
            self.copy = [start, len];
        }
    }

    /// Makes the copy the second landmark, if it has the size of these builtins.
    #[inline(always)]
    pub fn adopt_copy(&mut self, builtin_bytes: u32) {
        let [start, len] = self.copy;
        if builtin_bytes != 0 && len == builtin_bytes.into() {
            self.landmarks[1] = start;
        }
    }
}
