//! Engines that Debian lacks. They are tested where micromamba can install them.

mod compose;
mod kubernetes;
