//! What language runtimes say about the code that they generate.

mod jitdump;
mod listed_function;
mod perf_map;
mod runtime;

pub use self::jitdump::JitDump;
pub use self::listed_function::ListedFunction;
pub use self::perf_map::PerfMap;
pub use self::runtime::Runtime;
