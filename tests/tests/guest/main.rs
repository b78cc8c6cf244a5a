//! Tests that record or reconfigure the whole machine. They run only in a guest of `cargo xtask vm`.

mod hooks;
mod hotplug;
mod kernel_symbols;
mod machine;
mod neighbours;
mod privileges;
mod service;
mod whole_machine;
