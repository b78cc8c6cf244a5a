//! The entry points. The recorder loads them by their function names.

mod iterator;
mod lifecycle;
mod mapping_store;
mod sample;
mod syscalls;
