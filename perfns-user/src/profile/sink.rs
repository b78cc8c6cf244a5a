//! The stream's two ends: a [`Sink`] takes items, and asks the stream's maker for [`Metadata`].

use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::Result;

use super::stack::StackId;
use super::{SampleInfo, Stack};
use crate::format::file::Header;
use crate::model::{
    Address, CgroupId, CgroupInfo, Change, Event, FileId, FileStatus, JitCode, JitId, JitProgress,
    Losses, Mapping, NsInfo, Reason, Thread, ThreadNames, Usage,
};
use crate::symbols::{Object, SourceLines};
use crate::sys::Text;
use crate::sys::clock::Time;

/// Items come in time order, but for the samples that were `Delayed`.
pub enum Item<'a> {
    /// A recording or a run begins. The ids of earlier ones mean nothing in it.
    Begin,
    Sample(MappedSample<'a>),
    /// The place of a sample that waits for a file to be unwound with. The stack is what is known of
    /// it so far. It comes later with the same ticket, and holds up no other meanwhile.
    Delayed(Ticket, &'a SampleInfo, &'a Stack),
    /// A loss, or one of perf's records about a task.
    Event(Time, &'a Event),
    /// Only without sampling.
    Change(Time, &'a Change),
    /// Only without sampling: changes have been lost here.
    Gap(Time),
}

impl Item<'_> {
    /// For passing it to one of several sinks.
    pub fn reborrow(&mut self) -> Item<'_> {
        match *self {
            Self::Begin => Item::Begin,
            Self::Sample(ref mut sample) => {
                Item::Sample(MappedSample { thread: sample.thread.as_deref_mut(), ..*sample })
            }
            Self::Delayed(ticket, info, stack) => Item::Delayed(ticket, info, stack),
            Self::Event(time, event) => Item::Event(time, event),
            Self::Change(time, change) => Item::Change(time, change),
            Self::Gap(time) => Item::Gap(time),
        }
    }
}

/// What names are still to come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Awaited {
    Nothing,
    /// A perf map or jitdump that may grow.
    GeneratedCode,
    /// A file that is being copied or parsed.
    Files,
}

pub trait Sink {
    fn accept(&mut self, item: Item<'_>, metadata: &mut dyn Metadata) -> Result<()>;

    /// What the samples so far lack. A flush waits a moment for files, and the end waits for all.
    fn awaited(&mut self, _: &mut dyn Metadata) -> Result<Awaited> {
        Ok(Awaited::Nothing)
    }

    /// When it wants a flush, if that may be before the next regular one.
    fn flush_at(&self) -> Option<Instant> {
        None
    }

    fn flush(&mut self, _: &mut dyn Metadata) -> Result<()> {
        Ok(())
    }

    /// The recording or the run has ended. Another may begin.
    fn finish(&mut self, metadata: &mut dyn Metadata) -> Result<()> {
        self.flush(metadata)
    }
}

/// Both get everything.
impl<A: Sink, B: Sink> Sink for (A, B) {
    fn accept(&mut self, mut item: Item<'_>, metadata: &mut dyn Metadata) -> Result<()> {
        self.0.accept(item.reborrow(), metadata)?;
        self.1.accept(item, metadata)
    }

    fn awaited(&mut self, metadata: &mut dyn Metadata) -> Result<Awaited> {
        Ok(self.0.awaited(metadata)?.max(self.1.awaited(metadata)?))
    }

    fn flush_at(&self) -> Option<Instant> {
        [self.0.flush_at(), self.1.flush_at()].into_iter().flatten().min()
    }

    fn flush(&mut self, metadata: &mut dyn Metadata) -> Result<()> {
        self.0.flush(metadata)?;
        self.1.flush(metadata)
    }

    fn finish(&mut self, metadata: &mut dyn Metadata) -> Result<()> {
        self.0.finish(metadata)?;
        self.1.finish(metadata)
    }
}

/// For a caller that wants only the model.
pub struct Discard;

impl Sink for Discard {
    fn accept(&mut self, _: Item<'_>, _: &mut dyn Metadata) -> Result<()> {
        Ok(())
    }
}

/// What has no place in time. A file has all of it from the start, and a live run gains it.
pub trait Metadata {
    fn header(&self) -> &Header;

    /// Whether more may come.
    fn is_live(&self) -> bool;

    /// No item that is still to come is before this time, unless it was delayed.
    fn reached(&self) -> Time;

    fn file(&mut self, file: FileId) -> FileStatus;

    /// The symbols of code that has no `FileId`, as in stock perf's recordings.
    fn foreign_file(&mut self, _: ForeignCode<'_>) -> Option<Arc<ForeignFile>> {
        None
    }

    fn generated_code(&self, jit: JitId) -> Option<&JitCode>;

    fn generated_code_progress(&self, _: JitId) -> JitProgress {
        JitProgress::COMPLETE
    }

    fn cgroup(&self, id: CgroupId) -> Option<&Arc<CgroupInfo>>;

    fn thread_names(&self) -> &ThreadNames;

    /// The readings of cgroups' CPU usage since the last call.
    fn take_usage(&mut self) -> Vec<(CgroupId, Time, Usage)>;

    /// Totals so far.
    fn losses(&self) -> Losses;

    /// The cgroup that a thread is shown under.
    fn cgroup_of(&self, nsinfo: &NsInfo) -> Option<&Arc<CgroupInfo>> {
        CgroupInfo::better(self.cgroup(nsinfo.cgroup), self.cgroup(nsinfo.legacy_cgroup))
    }
}

pub enum ForeignCode<'a> {
    Kernel(Address),
    Mapped(&'a Mapping),
}

/// What is provably the file, kernel or module that stock perf sampled.
pub struct ForeignFile {
    pub path: Text,
    pub object: Result<Arc<Object>, Reason>,
    /// What to add to an offset to look it up in the object.
    pub shift: u64,
    pub lines: Option<Arc<Mutex<SourceLines>>>,
}

pub struct MappedSample<'a> {
    pub info: &'a SampleInfo,
    pub stack: &'a Stack,
    pub stack_id: StackId,
    /// The model's own, with its attachments. `None` if there is none, or if it has moved on.
    pub thread: Option<&'a mut Thread>,
    /// Set if this is the sample that a `Delayed` item stood in for.
    pub ticket: Option<Ticket>,
}

/// Tells delayed samples apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ticket(pub u64);
