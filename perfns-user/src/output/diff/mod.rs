//! `diff`: how each container and function changed from one profile to another.

mod causes;
mod changes;
mod comparison;
mod matching;
mod moved_files;
mod moved_functions;
mod page;
mod scale;
mod side;
mod text;

pub use self::changes::{Changes, Options};
pub use self::comparison::Comparison;
pub use self::page::write_page;
pub use self::scale::Basis;
pub use self::side::Side;
