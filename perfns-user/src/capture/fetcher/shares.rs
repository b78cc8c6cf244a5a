//! Gives each cgroup a share of the fetcher's threads, so that one whose file system has stalled
//! leaves the rest to the others.

use std::sync::Arc;

use dashmap::DashMap;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::model::CgroupId;

const THREADS_PER_CGROUP: usize = 32;
const REMEMBERED_CGROUPS: usize = 1024;

#[derive(Default)]
pub struct Shares(DashMap<CgroupId, Arc<Semaphore>>);

impl Shares {
    /// Leave to use the calling thread, unless the cgroup has used up its share.
    pub fn try_take(&self, cgroup: CgroupId) -> Option<OwnedSemaphorePermit> {
        self.of(cgroup).try_acquire_owned().ok()
    }

    /// Runs `job` on another thread, once the cgroup's share has room. `None` if it panics.
    pub async fn run<T: Send + 'static>(
        &self,
        cgroup: CgroupId,
        job: impl FnOnce() -> T + Send + 'static,
    ) -> Option<T> {
        let _permit = self.of(cgroup).acquire_owned().await.ok()?;
        tokio::task::spawn_blocking(job).await.ok()
    }

    fn of(&self, cgroup: CgroupId) -> Arc<Semaphore> {
        if let Some(share) = self.0.get(&cgroup) {
            return share.clone();
        }
        if self.0.len() > REMEMBERED_CGROUPS {
            self.0.retain(|_, share| Arc::strong_count(share) > 1);
        }
        self.0.entry(cgroup).or_insert_with(|| Arc::new(Semaphore::new(THREADS_PER_CGROUP))).clone()
    }
}
