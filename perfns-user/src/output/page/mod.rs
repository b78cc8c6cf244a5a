//! One HTML file that works offline: a timeline, and the stacks and functions of any part of it.

mod blocks;
mod data;
mod details;
mod of_replay;
mod pruner;
mod tree;
mod two_sides;

pub use self::of_replay::Page;
pub use self::tree::Frame;
pub use self::two_sides::{Compared, TwoSides};
