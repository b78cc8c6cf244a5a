//! What `--off-cpu` adds: the waits of threads, and those of tasks.

mod inspections;
mod listings;
mod look_schedule;
mod task_samples;
mod threads;

pub use self::inspections::{Inspections, TaskReading};
pub use self::listings::WaitListings;
pub use self::threads::{WaitId, Waits};
