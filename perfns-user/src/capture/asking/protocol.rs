//! What the recorder and the fetcher say to each other.
//!
//! The recorder first sends the tracker's thread map, then a `StoreConfig`, and then requests.
//! With no store, the fetcher serves only [`Request::Runtime`].

use std::io::{self, Read};
use std::mem::Discriminant;
use std::ops::Range;

use perfns_common::FileVersion;
use perfns_common::runtime::Placement;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::capture::ThreadRef;
use crate::model::{
    Address, BuildId, CgroupId, ContentHash, FileId, Ids, JitEntry, JitId, Mapping, NsInfo, Reason,
    Rewrite, Stored,
};
use crate::runtimes::{
    CodeQuery, Described, FoundCode, Inspected, Inspection, NotRunning, RuntimeId,
};
use crate::sys::clock::Time;
use crate::sys::{Pid, Text};

/// The recorder's end of it. Neither call waits.
pub trait Fetcher: Send {
    fn send(&mut self, request: Request);
    /// The next reply that has arrived.
    fn receive(&mut self) -> anyhow::Result<Option<Reply>>;
    fn pid(&self) -> Option<Pid>;
    /// Why requests are not being served at the moment.
    fn problem(&self) -> Option<String> {
        None
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Request {
    File(FileId, Box<Wanted>),
    Vdso(FileId),
    /// Compare the thread's memory with the file, of which the store may have a copy.
    Compare(Box<Wanted>, Option<ContentHash>),
    /// Look in the file for a runtime whose walker needs a description.
    DescribeRuntime(FileInNamespace, Box<Wanted>),
    /// Have the runtime read what the code with this key lacks.
    ReadLater {
        key: u64,
        thread: ThreadRef,
        runtime: RuntimeId,
        request: Vec<u8>,
    },
    /// Have the runtime say what code is at some addresses. Each such request has a number.
    LookUpCode {
        number: u64,
        thread: ThreadRef,
        runtime: RuntimeId,
        query: Box<CodeQuery>,
    },
    /// Read the stack of a thread that is waiting.
    Stack(WantedStack),
    /// Have the runtime read the process's tasks and the names of its threads.
    Inspect {
        thread: ThreadRef,
        runtime: RuntimeId,
        inspection: Box<Inspection>,
    },
    /// Set uprobes on the process's allocators, with the programs that have these ids.
    Probe {
        thread: ThreadRef,
        programs: [u32; 2],
    },
    /// List the process's mappings.
    Listing(ThreadRef),
    /// Read the thread's nsinfo, when there is no tracker to tell it.
    Describe(ThreadRef),
    /// Read the name of the thread's process.
    ProcessName(ThreadRef),
    /// Look for a language's runtime in the process.
    Runtime(ThreadRef),
    /// Follow the process's perf map until it exits. Asked again, go on through this thread.
    Follow(JitId, ThreadRef),
    /// Follow the jitdump of this mapping too.
    FollowDump(JitId, Mapping),
    /// Look for new entries this often.
    Pace(JitId, Time),
    /// Compare the generated code at these addresses with what was there before.
    Watch(JitId, Vec<Address>),
    Unfollow(JitId),
    /// Answer at once, to show that requests are being read.
    Ping,
}

impl Request {
    /// The cgroup whose share of the fetcher's threads the request takes.
    pub fn cgroup(&self) -> CgroupId {
        match self {
            Self::File(_, wanted) | Self::Compare(wanted, _) | Self::DescribeRuntime(_, wanted) => {
                wanted.thread
            }
            Self::Listing(thread)
            | Self::Describe(thread)
            | Self::ProcessName(thread)
            | Self::ReadLater { thread, .. }
            | Self::LookUpCode { thread, .. }
            | Self::Inspect { thread, .. }
            | Self::Probe { thread, .. }
            | Self::Stack(WantedStack { thread, .. }) => Some(*thread),
            _ => None,
        }
        .map_or(CgroupId(0), |thread| thread.cgroup)
    }

    /// The reply which says that it could not be served, for a request that has exactly one.
    pub fn into_failure(self) -> Option<Reply> {
        Some(match self {
            Self::File(file, _) | Self::Vdso(file) => Reply::File(file, Err(Reason::TimedOut)),
            Self::Compare(wanted, _) => {
                let ids = wanted.thread.map(|thread| thread.ids).unwrap_or_default();
                Reply::Compared(ids, wanted.mapping, Vec::new())
            }
            Self::DescribeRuntime(subject, _) => Reply::DescribedRuntime(subject, Err(NotRunning)),
            Self::ReadLater { key, .. } => Reply::ReadLater(key, None),
            Self::LookUpCode { number, .. } => Reply::FoundCode(number, 0..0, Vec::new()),
            Self::Stack(wanted) => {
                Reply::Stack(wanted.thread.ids.tid, wanted.since, Some(WaitingStack::default()))
            }
            Self::Inspect { thread, runtime, inspection } => {
                let (is_of_heap, found, cpu_time) = (inspection.wants_heap, None, 0);
                Reply::Inspected(InspectionOutcome { is_of_heap, thread, runtime, found, cpu_time })
            }
            Self::Listing(thread) => Reply::Listing { ids: thread.ids, since: 0, mappings: None },
            Self::Describe(thread) => Reply::Described { ids: thread.ids, since: 0, thread: None },
            Self::ProcessName(thread) => Reply::ProcessName(thread.ids, None),
            _ => return None,
        })
    }
}

/// A file as the processes of one mount namespace have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FileInNamespace {
    pub file: FileId,
    pub namespace: u64,
}

/// A mapped file: how to recognise it, and where it may be found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Wanted {
    pub mapping: Mapping,
    /// A thread that has the mapping.
    pub thread: Option<ThreadRef>,
    /// That thread sees the same files as the recorder.
    pub shares_our_root: bool,
    pub root_inode: Option<u64>,
    pub real: Option<RealFile>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WantedStack {
    pub thread: ThreadRef,
    /// When the wait began.
    pub since: Time,
    /// The bytes of a walker's `Start`, for each `Placement`.
    pub starts: [Vec<u8>; Placement::COUNT],
    /// How much of the stack to copy.
    pub len: usize,
}

/// With the bytes of the sample program's records. It is empty if the memory could not be read.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct WaitingStack {
    /// From the stack pointer on.
    pub stack: Vec<u8>,
    /// Each walker's frames and spans.
    pub walks: Vec<Vec<u8>>,
    pub code: Vec<Vec<u8>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct InspectionOutcome {
    pub is_of_heap: bool,
    pub thread: ThreadRef,
    pub runtime: RuntimeId,
    /// `None` if the process has gone, or its runtime has yet to start.
    pub found: Option<Box<Inspected>>,
    /// What it has cost the fetcher.
    pub cpu_time: Time,
}

/// A runtime that a process has.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FoundRuntime {
    /// Its name and version.
    pub title: String,
    /// Whether a recording would have its frames.
    pub is_read: bool,
}

/// The file below any overlay, as the tracker saw it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RealFile {
    version: [u64; size_of::<FileVersion>() / 8],
    /// Within its file system.
    pub path: Option<Text>,
    pub in_layer: bool,
}

impl RealFile {
    pub fn new(version: FileVersion, path: Option<Text>, in_layer: bool) -> Self {
        Self { version: bytemuck::cast(version), path, in_layer }
    }

    pub fn version(&self) -> FileVersion {
        bytemuck::cast(self.version)
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Reply {
    File(FileId, Result<Captured, Reason>),
    /// The file is large, and copying it goes on.
    Progress(FileId),
    /// The parts of the mapping in which the memory equals the file.
    Compared(Ids, Mapping, Vec<Range<Address>>),
    DescribedRuntime(FileInNamespace, Result<Option<Described>, NotRunning>),
    ReadLater(u64, Option<Vec<u8>>),
    /// With the number of its request, and the time in which it was read.
    FoundCode(u64, Range<Time>, Vec<FoundCode>),
    /// Of this thread's wait since this time. `None` if that has ended.
    Stack(Pid, Time, Option<WaitingStack>),
    Inspected(InspectionOutcome),
    /// With the reason, if it has failed.
    Probed(Option<String>),
    /// `mappings` is `None` if the thread has gone.
    Listing {
        ids: Ids,
        since: Time,
        mappings: Option<Vec<Mapping>>,
    },
    ProcessName(Ids, Option<Text>),
    Described {
        ids: Ids,
        since: Time,
        thread: Option<(Text, NsInfo, Option<Text>)>,
    },
    Runtime(Pid, Option<FoundRuntime>),
    JitRead(JitId, JitRead),
    JitEnded(JitId),
    Pong,
    /// No process is followed any more, because the fetcher was lost some time after this.
    FollowersLost(Time),
}

/// Tells which request a reply answers: its kind, and the numbers that both have.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Topic(Discriminant<Reply>, [u64; 2]);

impl Reply {
    /// `None` for one that ends no request.
    pub fn topic(&self) -> Option<Topic> {
        let numbers = match *self {
            Self::File(file, _) => [file.0.into(), 0],
            Self::DescribedRuntime(subject, _) => [subject.file.0.into(), subject.namespace],
            Self::ReadLater(key, _) | Self::FoundCode(key, ..) => [key, 0],
            Self::Stack(tid, since, _) => [tid.0 as u64, since],
            Self::Inspected(InspectionOutcome { thread, runtime, .. }) => {
                [thread.ids.pid.0 as u64, runtime.number().into()]
            }
            Self::Compared(ids, ref mapping, _) => [ids.tid.0 as u64, mapping.start.0],
            Self::Listing { ids, .. } | Self::Described { ids, .. } | Self::ProcessName(ids, _) => {
                [ids.tid.0 as u64, 0]
            }
            _ => return None,
        };
        Some(Topic(std::mem::discriminant(self), numbers))
    }
}

/// What a look at a process's perf map and jitdump has found.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct JitRead {
    pub has_source: bool,
    pub is_snapshot: bool,
    /// The perf map was written anew by this time.
    pub rewritten_by: Option<Time>,
    pub entries: Vec<JitEntry>,
    pub rewrites: Vec<Rewrite>,
    /// The last change of operands within each of the entries, where it has had one.
    pub patches: Vec<Rewrite>,
    /// If its runtime keeps them only when told to, the process was told.
    pub keeps_frame_pointers: bool,
    /// More waits to be read, which was written from this time on.
    pub unread_since: Option<Time>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Captured {
    pub stored: Stored,
    pub stamp: Stamp,
}

/// What an open file's metadata says. The device is left out, because each overlay has its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// An overlay may put a layer's number in the upper bits.
    pub inode: u32,
    pub size: u64,
    pub modified: i64,
    pub changed: i64,
    pub build_id: Option<BuildId>,
}

impl Stamp {
    /// Whether no other content has this stamp. The kernel sets the time of change, except in an
    /// image such as squashfs, whose times are whole seconds and may be the same in every build.
    pub fn is_unique(&self) -> bool {
        self.changed % 1_000_000_000 != 0
    }

    pub fn digest(&self) -> blake3::Hash {
        blake3::hash(&encode(self))
    }
}

pub fn encode(message: &impl Serialize) -> Vec<u8> {
    let mut frame = postcard::to_extend(message, vec![0; 4])
        .expect("messages hold nothing that postcard refuses");
    let len = (frame.len() - 4) as u32;
    frame[..4].copy_from_slice(&len.to_le_bytes());
    frame
}

pub fn receive<T: DeserializeOwned>(stream: &mut impl Read) -> io::Result<T> {
    let mut len = [0; 4];
    stream.read_exact(&mut len)?;
    let mut body = vec![0; u32::from_le_bytes(len) as usize];
    stream.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}
