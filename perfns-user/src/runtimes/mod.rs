//! What language runtimes say about their functions: in their own structures, or in a perf map.
//!
//! Each runtime has a folder that implements [`Runtime`], and a line in `registry`. No other code
//! knows one runtime from another.

mod dotnet;
mod go;
mod interface;
mod java;
mod javascript;
mod labels;
mod listed;
pub mod native;
mod php;
mod python;
mod registry;
mod ruby;
mod unread;

pub use self::interface::*;
pub use self::listed::{CODE_MARGIN, CodeChanges, JitDump, ListedFunction, PerfMap};
pub use self::registry::{RuntimeId, is_anonymous};
