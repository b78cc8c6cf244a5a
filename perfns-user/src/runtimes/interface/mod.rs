//! What each runtime's folder implements, and what it is given for that.

mod code;
mod described;
mod image;
mod inspection;
mod pages;
mod runtime;
mod waits;

pub use self::code::{Call, CallSite, Code, KnownCode, Line, OriginalSource};
pub use self::described::{Described, Memory, NotRunning, Process};
pub use self::image::{Image, OpenImage, Symbols};
pub use self::inspection::{Inspected, Inspection, TaskStack, Tasks};
pub use self::pages::{Pages, read_twice};
pub use self::runtime::{Advice, AllocationHooks, Recognised, Replaces, Role, Runtime};
pub use self::waits::{TaskKind, WaitRule};
