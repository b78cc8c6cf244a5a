//! What a wait's stack says: who waited, for what, and who ended the wait.

mod kinds;
mod unread_tasks;
mod waiter;
mod wakers;

pub use self::kinds::{WaitClassifier, WaitStack};
pub use self::unread_tasks::unread_tasks;
pub use self::waiter::{call, waiter};
pub use self::wakers::{Wakers, WakingThread, WokenBy};
