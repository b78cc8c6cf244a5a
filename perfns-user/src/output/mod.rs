//! What people and other programs read.

pub mod changes;
mod command_line;
pub mod diff;
mod differences;
pub mod dump;
pub mod events;
pub mod firefox;
pub mod flamegraph;
pub mod folded;
mod frame_json;
mod labels_json;
pub mod node;
pub mod otlp;
pub mod page;
pub mod perf_export;
pub mod pprof;
pub mod progress;
pub mod recording;
pub mod report;
pub mod screen;
pub mod script;
pub mod speedscope;
mod table;
pub mod thread_json;
pub mod thread_list;
pub mod timeline;
pub mod top;
