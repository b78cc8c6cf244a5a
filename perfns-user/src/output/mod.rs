//! What people and other programs read.

pub mod script;
pub mod thread_json;
