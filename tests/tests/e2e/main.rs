//! End-to-end tests that are safe on any machine: each records only what it starts.

mod agent;
mod bad_input;
mod conda;
mod confinement;
mod containers;
mod damage;
mod debug_files;
mod debug_twins;
mod dice;
mod doctor;
mod dwarf;
mod ending;
mod faults;
mod file_identity;
mod formats;
mod host;
mod jit;
mod kernel_programs;
mod large;
mod layouts;
mod library;
mod lines;
mod memory;
mod memory_random;
mod messages;
mod nested_recorder;
mod obstacles;
#[cfg(target_arch = "x86_64")]
mod oracle;
mod outputs_diff;
mod outputs_export;
mod outputs_page;
mod outputs_report;
mod packaging;
mod perf_habits;
mod perfs_files;
mod perfs_odd_files;
mod ps;
#[cfg(target_arch = "x86_64")]
mod python;
mod report;
mod runtimes;
mod sampling;
mod selectors;
mod short_lived;
mod stock_perf;
mod store;
mod symbols;
mod threads;
mod truth;
#[cfg(target_arch = "x86_64")]
mod vms;
#[cfg(target_arch = "x86_64")]
mod waits;
mod watch;
mod watch_loss;
mod watch_storm;
mod whole_stacks;
