//! Tests that record or reconfigure the whole machine. They run only in a guest of `cargo xtask vm`.

mod arm;
mod containerd;
mod docker;
mod engine;
mod from_conda;
mod hooks;
mod hotplug;
mod kernel_symbols;
mod machine;
mod neighbours;
mod old_kernel;
mod privileges;
mod service;
mod whole_machine;
