//! Frames that are not addresses: those that an interpreter keeps in its own structures.

use std::sync::Arc;

use crate::sys::Text;

/// A function in a runtime is its text, so equal ones are one, wherever they were in memory.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeFunction {
    /// Such as `python`.
    pub language: Text,
    pub name: Text,
    pub file: Text,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RuntimeFrame {
    /// How many of the stack's addresses come before it, counted from the leaf.
    pub position: u32,
    pub function: Arc<RuntimeFunction>,
    /// 0 if it is not known.
    pub line: u32,
}

/// Those of one stack, leaf first.
pub type RuntimeFrames = Arc<[RuntimeFrame]>;
