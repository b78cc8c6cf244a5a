//! Threads and processes, and the namespaces and containers that they are in.

pub mod attachments;
pub mod change;
pub mod container;
pub mod names;
pub mod nsinfo;
pub mod process;
pub mod sharing;
pub mod thread;

mod workload;
