//! Unwinding, as far as the sample program and the recorder do it alike.

mod cursor;
mod rule;
mod stack_record;
pub mod store;

pub use cursor::*;
pub use rule::*;
pub use stack_record::*;
