//! What tests, fuzz targets and benchmarks need of several rooms at once.

#[cfg(all(test, target_arch = "x86_64"))]
mod captured;
#[cfg(test)]
mod code_heaps;
#[cfg(test)]
mod kernel_stacks;
#[cfg(all(test, target_arch = "x86_64"))]
mod machine_code;
pub mod parsers;
#[cfg(test)]
mod recorder_tests;
mod script;
pub mod simulation;
