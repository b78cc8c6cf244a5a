//! What is known of code that has no runtime: the kernel, and the usual libraries of C, C++ and Rust.

mod kernel;
mod libraries;

pub use self::kernel::{FUTEX_CALLS, KERNEL_RULES};
pub use self::libraries::{
    CONDITION_VARIABLES, LIBRARY_RULES, TASK_KINDS, is_library_file, is_library_function,
};
