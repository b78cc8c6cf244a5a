//! The entry points. The recorder loads them by their function names.

mod iterator;
mod lifecycle;
mod sample;
mod syscalls;
