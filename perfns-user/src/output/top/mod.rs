//! `top`: the last few seconds, by container and by function.

mod terminal;
mod view;
mod window;

pub use self::terminal::Terminal;
pub use self::view::View;
pub use self::window::Window;
