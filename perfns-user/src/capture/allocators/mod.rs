//! Finds allocators' functions in the selected processes, and has uprobes set on them.

pub(super) mod attach;
mod cost;
pub(super) mod functions;
mod place;
pub(super) mod probes;
