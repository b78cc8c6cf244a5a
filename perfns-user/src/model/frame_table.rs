//! A file's unwind tables, and an index of the functions that they describe.

use std::ops::Range;
use std::sync::Arc;

use super::{CodeSegment, FileOffset};

#[derive(Default)]
pub struct FrameTable {
    /// `.eh_frame`, or `.debug_frame` if `address` is `None`. Empty unless kept for unwinding.
    pub data: Arc<[u8]>,
    pub address: Option<u64>,
    /// Sorted by start.
    pub functions: Vec<DescribedFunction>,
}

pub struct DescribedFunction {
    pub start: u64,
    pub len: u32,
    /// Where its description is in `data`.
    pub at: u32,
}

/// All that unwinding through one file takes.
#[derive(Default)]
pub struct UnwindInfo {
    pub table: FrameTable,
    pub segments: Vec<CodeSegment>,
    /// Where the program starts.
    pub entry: Option<FileOffset>,
    /// All of its code keeps frame pointers, as Go's does.
    pub has_frame_pointers: bool,
}

impl FrameTable {
    pub fn function_at(&self, address: u64) -> Option<&DescribedFunction> {
        let after = self.functions.partition_point(|function| function.start <= address);
        self.functions[..after]
            .last()
            .filter(|function| address - function.start < function.len.into())
    }

    /// The addresses of the function around `address`.
    pub fn function_range(&self, address: u64) -> Option<Range<u64>> {
        self.function_at(address)
            .map(|function| function.start..function.start.saturating_add(function.len.into()))
    }
}
