//! What each runtime's folder implements, and what it is given for that.

mod code;
mod described;
mod image;
mod inspection;
mod lookup;
mod pages;
mod runtime;
pub mod stripped;
mod waits;

pub use self::code::{Call, CallSite, Code, KnownCode, Line, OriginalSource};
pub use self::described::{Described, Memory, NotRunning, Process};
pub use self::image::{Image, OpenImage, Symbols};
pub use self::inspection::{Inspected, Inspection, TaskStack, Tasks};
pub use self::lookup::{CodeQuery, FoundCode};
pub use self::pages::{Pages, read_twice};
pub use self::runtime::{
    Advice, AllocationHooks, NATIVE_FILE, Recognised, Replaces, Role, Runtime, is_named_for,
};
pub use self::waits::{TaskKind, WaitRule};
