//! What a live run knows besides its items.

use std::sync::Arc;

use crate::capture::Capture;
use crate::containers::Cgroups;
use crate::format::file::Header;
use crate::model::{
    CgroupId, CgroupInfo, FileId, FileStatus, JitCode, JitId, JitProgress, Losses, Reason,
    ThreadNames, Usage,
};
use crate::profile::Metadata;
use crate::sys::clock::{self, Time};

pub struct LiveMetadata {
    pub header: Header,
    pub cgroups: Cgroups,
    /// `None` without sampling.
    pub capture: Option<Capture>,
    pub thread_names: ThreadNames,
    pub losses: Losses,
    pub reached: Time,
}

impl LiveMetadata {
    pub fn new() -> anyhow::Result<Self> {
        let (header, thread_names, losses) = Default::default();
        Ok(Self {
            header,
            cgroups: Cgroups::new()?,
            capture: None,
            thread_names,
            losses,
            reached: clock::now(),
        })
    }
}

impl Metadata for LiveMetadata {
    fn header(&self) -> &Header {
        &self.header
    }

    fn is_live(&self) -> bool {
        true
    }

    fn reached(&self) -> Time {
        self.reached
    }

    fn file(&mut self, file: FileId) -> FileStatus {
        match self.capture.as_mut().map(|capture| capture.files.status(file)) {
            Some(FileStatus::Ready(origin, object)) => FileStatus::Ready(origin, object),
            Some(FileStatus::Pending) => FileStatus::Pending,
            Some(FileStatus::Failed(reason)) => FileStatus::Failed(reason),
            None => FileStatus::Failed(Reason::NotRecorded),
        }
    }

    fn generated_code(&self, jit: JitId) -> Option<&JitCode> {
        self.capture.as_ref()?.jits.code(jit)
    }

    fn generated_code_progress(&self, jit: JitId) -> JitProgress {
        self.capture.as_ref().map_or(JitProgress::COMPLETE, |capture| capture.jits.progress(jit))
    }

    fn cgroup(&self, id: CgroupId) -> Option<&Arc<CgroupInfo>> {
        self.cgroups.get(id)
    }

    fn thread_names(&self) -> &ThreadNames {
        &self.thread_names
    }

    fn take_usage(&mut self) -> Vec<(CgroupId, Time, Usage)> {
        self.cgroups.take_readings()
    }

    fn losses(&self) -> Losses {
        self.losses
    }
}
