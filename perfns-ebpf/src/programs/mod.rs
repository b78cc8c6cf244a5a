//! The entry points. The recorder loads them by their function names.

mod allocator;
mod iterator;
mod lifecycle;
mod mapping_store;
mod memory;
mod resumed;
mod sample;
mod scheduler;
mod syscalls;
mod waiting;
mod walkers;
