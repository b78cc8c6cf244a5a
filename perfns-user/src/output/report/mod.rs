//! `report`: where the time went, by container and then by function.

mod advice;
mod call_graph;
mod explain;
mod header;
mod hottest;
mod idleness;
mod limits;
mod memory;
mod options;
mod overview;
mod own_functions;
mod pools;
mod releasers;
mod rows;
mod sections;
mod text;
mod times;

pub use self::advice::warn_of_broken_stacks;
pub use self::call_graph::CallGraphOptions;
pub use self::explain::Explanation;
pub use self::header::HeaderInfo;
pub use self::memory::{describe_growth, describe_kill};
pub use self::options::{DEFAULT_KEYS, Options};
pub use self::overview::Overview;
pub use self::sections::Report;
