//! A CPU profiler for Linux containers: every sample gets the right name, even after the container
//! is gone, and none gets a wrong one.
//!
//! Most users want the `perfns-user` program. The library reads recordings, and lets you keep your
//! own data with each thread:
//!
//! ```no_run
//! #[derive(Default)]
//! struct SamplesSinceExec(u64);
//!
//! perfns_user::Recording::open("perf.data")?.for_each_sample(|mut sample| {
//!     if let Some(thread) = sample.thread() {
//!         thread.attachments().get_or_insert_with(SamplesSinceExec::default).0 += 1;
//!     }
//! })?;
//! # Ok::<(), perfns_user::Error>(())
//! ```

#![warn(missing_docs)]

// In the order in which data flows. docs/architecture.md has the picture.
mod sampler;
mod tracker;

mod merge;

mod model;

mod capture;
mod containers;
mod unwind;

mod pipeline;

mod recording;

mod replay;
mod symbols;

mod output;

mod agent;
mod api;
mod cli;

// What the stages share.
mod allocator;
mod arch;
mod clock;
mod event;
mod file_handle;
mod ids;
mod output_file;
#[cfg(any(test, feature = "fuzzing"))]
#[doc(hidden)]
pub mod parsers;
mod perf;
mod procfs;
mod segments;
#[cfg(test)]
mod testing;
mod text;
mod trusted_path;
mod wake;

pub use api::{Error, Frame, Recording, Sample};
#[doc(hidden)]
pub use cli::main;
pub use containers::Container;
pub use ids::{NsPid, Pid};
pub use model::{Attachments, Namespaces, NsInfo, Thread};
pub use text::Text;
