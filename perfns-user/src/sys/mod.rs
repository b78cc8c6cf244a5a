//! The machine: clocks, plain /proc files, safe paths and the architecture.

pub mod allocator;
pub mod arch;
mod cache;
pub mod clock;
pub mod cpus;
mod descriptor_passing;
pub mod file_handle;
mod mapped_file;
mod output_file;
mod perf_event;
mod pid;
pub mod procfs;
pub mod realtime;
#[cfg(test)]
pub mod seeded;
mod text;
pub mod trusted_path;
mod wake;

pub use self::cache::cache_home;
pub use self::descriptor_passing::{receive_descriptor, send_descriptor};
pub use self::mapped_file::MappedFile;
pub use self::output_file::OutputFile;
pub use self::perf_event::{Attr, EventScope, PerfEvent, attr_bytes};
pub use self::pid::Pid;
pub use self::text::Text;
pub use self::wake::{Waker, Watch, pollable};
