//! Makes the stream from recordings: a file, standard input (`-`), or an agent's folder.

mod block;
mod file_stream;
mod foreign;
mod foreign_kernel;
mod inputs;
mod plan;
mod read_ahead;
mod reading;
mod stream;
mod summing;

pub use self::block::Block;
pub use self::reading::Reading;
pub use self::stream::{Replay, Replayed};
pub use self::summing::rollup_of;
