//! What the kernel is to be given, so that it reads a runtime's frames.

use perfns_common::runtime::{Description, WalkerId};

pub enum WalkerUpdate {
    /// A process is likely to need this walker soon.
    Load(WalkerId),
    /// Load the second set of programs, with which a hook can have a thread unwound.
    LoadForKills,
    Describe {
        key: u64,
        description: Box<Description>,
        /// Processes whose mappings have been reported have yet to notice the file.
        is_new_file: bool,
    },
    Forget {
        key: u64,
    },
}
