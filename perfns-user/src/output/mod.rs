//! What people and other programs read.

pub mod changes;
pub mod script;
pub mod thread_json;
pub mod thread_list;
