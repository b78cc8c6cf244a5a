//! Takes copies of mapped files, and follows generated code, while they still exist.
//!
//! A container's files are touched only by the fetcher, a process of its own. A thread that waits
//! for a stalled FUSE server cannot be killed, and would keep the recorder from ever exiting.

mod client;
pub mod fetcher;
mod files;
mod jits;
mod modules;
mod parses;
mod protocol;
mod store;

pub use self::client::Fetcher;
pub use self::files::{Files, Status, Witness};
pub use self::jits::{Jits, SLOWEST_PACE};
pub use self::parses::Origin;
pub use self::protocol::{Reply, Request, Stored};
pub use self::store::{Store, StoreConfig, cache_home};
