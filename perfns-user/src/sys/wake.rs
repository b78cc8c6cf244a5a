//! Wakes the event loop when any of many descriptors or threads has something for it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::sync::Arc;

use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::sync::Notify;
use tokio::task::AbortHandle;

#[derive(Clone, Default)]
pub struct Waker(Arc<Notify>);

/// Polls one descriptor until it hangs up, or until this is dropped.
pub struct Watch(AbortHandle);

#[expect(unsafe_code, reason = "tokio cannot tell that the descriptor is owned")]
pub fn pollable(fd: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` keeps its one descriptor open for as long as it lives.
    Ok(unsafe { AsyncFd::register_with_interest(fd, Interest::READABLE) }?)
}

impl Waker {
    pub fn wake(&self) {
        self.0.notify_one();
    }

    pub async fn woken(&self) {
        self.0.notified().await;
    }

    /// Wakes on each edge of readiness, so the loop must read all there is every time.
    pub fn watch(&self, fd: &impl AsFd) -> io::Result<Watch> {
        // A copy, because the task may let go of it after the caller has closed the original.
        let fd = pollable(fd.as_fd().try_clone_to_owned()?)?;
        let waker = self.clone();
        let task = tokio::spawn(async move {
            while let Ok(mut event) = fd.readable().await {
                waker.wake();
                // A descriptor that has hung up is ready for ever.
                if event.ready().is_read_closed() {
                    tracing::trace!("descriptor {} has hung up", fd.as_raw_fd());
                    break;
                }
                event.clear_ready();
            }
        });
        Ok(Watch(task.abort_handle()))
    }
}

impl Watch {
    pub fn has_hung_up(&self) -> bool {
        self.0.is_finished()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.0.abort();
    }
}
