//! What it takes to turn a walk into frames.

use std::sync::Arc;

use super::looked_up::Origin;
use crate::runtimes::Described;

/// What is known of a sample's process and its recording.
pub struct Context<'a> {
    /// The runtimes that have been described for the process.
    pub described: &'a [Arc<Described>],
    /// Only the innermost function was wanted.
    pub is_for_leaf: bool,
    /// The process writes a perf map, which may name what no walker has.
    pub has_perf_map: bool,
    pub origin: Option<Origin>,
}
