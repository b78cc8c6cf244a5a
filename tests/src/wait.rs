//! Waits on conditions.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a hang reaches this, even on an emulated machine.
const PATIENCE: Duration = Duration::from_secs(180);
const LONGEST_NAP: Duration = Duration::from_millis(100);

pub(crate) fn poll<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    while started.elapsed() < PATIENCE {
        if let Some(found) = attempt() {
            return Some(found);
        }
        sleep((started.elapsed() / 4).clamp(Duration::from_millis(1), LONGEST_NAP));
    }
    None
}

#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    let Some(found) = poll(attempt) else { panic!("gave up waiting for {what}") };
    found
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
