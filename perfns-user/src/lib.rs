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
//!
//! [`Recording::read`] also says whether a recording is whole, and [`Tracker`] follows live threads.

#![warn(missing_docs)]

// From the bottom floor up. A room imports only from those below it: see docs/internals/architecture.md.
mod sys;

mod model;

mod format;
mod runtimes;
mod symbols;
mod unwind;

mod capture;
mod containers;
mod profile;
mod sampler;
mod tracker;

mod recorder;
mod replay;

mod output;

mod agent;
mod api;
mod cli;

#[cfg(any(test, feature = "testing"))]
#[doc(hidden)]
pub mod testing;

pub use api::{
    Cause, Change, Error, Filter, Frame, FrameKind, Recording, Sample, Selection, Summary,
    TrackedThread, Tracker, Unnamed, Update,
};
#[doc(hidden)]
pub use cli::main;
pub use model::{Attachments, Container, Namespaces, NsInfo, NsPid, Thread};
pub use sys::{Pid, Text};
