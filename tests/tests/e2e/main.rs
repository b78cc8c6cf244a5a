//! End-to-end tests that are safe on any machine: each records only what it starts.

mod bad_input;
mod containers;
mod debug_files;
mod dwarf;
mod ending;
mod file_identity;
mod jit;
mod nested_recorder;
mod obstacles;
mod report;
mod sampling;
mod selectors;
mod short_lived;
mod stock_perf;
mod store;
mod symbols;
mod threads;
