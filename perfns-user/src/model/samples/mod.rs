//! Events, and the samples and waits that they give.

pub mod counter;
pub(super) mod program_labels;
pub mod raw_sample;
pub mod runtime_frame;
pub mod user_stack;
pub mod wait;
pub mod waits_for;
pub mod walker_update;
