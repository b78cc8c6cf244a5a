//! A recorder whose kernel and fetcher are scripts.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;

use crate::capture::{AccessRules, Capture, Fetcher, Files, Listings, Reply, Request};
use crate::containers::Cgroups;
use crate::format::file::Header;
use crate::format::store::{Store, StoreConfig};
use crate::model::{
    Address, CallGraph, Cause, Claim, Counter, Event, Fact, Identity, Ids, Losses, Mapping, NsInfo,
    Rate, RunInfo, ThreadChange,
};
use crate::recorder::{Batch, LiveMetadata, Pace, Recorder, SampleRules, Source};
use crate::sys::clock::{self, Time};
use crate::sys::{Pid, Text, Waker, arch};
use crate::tracker::TrackerRecord;

pub const READ_EVERY: Duration = Duration::from_millis(50);

/// What the next read brings.
#[derive(Default)]
pub struct ScriptedSource {
    pub batch: Batch,
    pub complete_until: Time,
    pub losses: Losses,
}

impl Source for ScriptedSource {
    fn read(&mut self, batch: &mut Batch) -> Result<Time> {
        batch.samples.append(&mut self.batch.samples);
        batch.side_band.append(&mut self.batch.side_band);
        batch.tracked.append(&mut self.batch.tracked);
        Ok(self.complete_until)
    }

    fn read_last(&mut self, batch: &mut Batch) -> Result<()> {
        self.read(batch).map(drop)
    }

    fn losses(&self) -> Losses {
        self.losses
    }
}

/// Keeps the requests, and gives the replies that it is handed.
#[derive(Clone, Default)]
pub struct ScriptedFetcher {
    pub requests: Arc<Mutex<Vec<Request>>>,
    pub replies: Arc<Mutex<VecDeque<Reply>>>,
}

impl Fetcher for ScriptedFetcher {
    fn send(&mut self, request: Request) {
        self.requests.lock().unwrap().push(request);
    }

    fn receive(&mut self) -> Result<Option<Reply>> {
        Ok(self.replies.lock().unwrap().pop_front())
    }

    fn pid(&self) -> Option<Pid> {
        None
    }
}

/// It samples user code with call graphs, and captures files as they are mapped.
pub fn recorder(
    store: &StoreConfig,
    fetcher: ScriptedFetcher,
    call_graph: CallGraph,
) -> Result<Recorder<ScriptedSource>> {
    let run = RunInfo {
        counters: vec![Counter::parse("cpu-clock:u", Rate::Frequency(4000))?],
        call_graph,
        time: clock::now(),
        wall_offset: clock::wall_offset(),
        boot_id: String::new(),
        hostname: Text::default(),
        kernel_release: Text::default(),
        arch: arch::NAME.into(),
        perfns_version: String::new(),
        has_tracker: true,
        sees_every_task: true,
        is_of_command: false,
        store: store.path.clone(),
    };
    let waker = Waker::default();
    let files = Files::new(Store::open(store)?, &waker);
    let capture = Capture::new(
        Box::new(fetcher),
        AccessRules { has_tracker: true, own_mount_ns: 0 },
        true,
        files,
        Listings::new(&[], false),
    );
    let metadata = LiveMetadata {
        thread_names: Default::default(),
        header: Header::of_run(&run),
        cgroups: Cgroups::new()?,
        capture: Some(capture),
        losses: Losses::default(),
        reached: 0,
    };
    let pace = Pace {
        read_every: READ_EVERY,
        read_while_busy: READ_EVERY,
        flush_every: Duration::from_millis(1),
        measure_every: Duration::MAX,
    };
    Ok(Recorder::new(ScriptedSource::default(), waker, metadata, SampleRules::default(), pace))
}

impl ScriptedSource {
    /// A process runs exec, as perf and the tracker each tell it.
    pub fn exec(&mut self, time: Time, pid: i32, comm: &str) {
        let (ids, identity) = (
            Ids::new(pid, pid),
            Some(Identity { start_time: 1, exec_count: time, ..Identity::default() }),
        );
        self.batch.side_band.push((time, Event::Comm { ids, name: comm.into(), exec: true }));
        let nsinfo = Arc::new(NsInfo { mount_ns_id: 7, ..NsInfo::default() });
        let change = ThreadChange {
            cause: Cause::Exec,
            ids,
            other_tid: None,
            identity,
            comm: comm.into(),
            nsinfo,
            outcome: None,
        };
        self.track(time + 1, Event::Fact(Fact::Thread(change)));
    }

    pub fn track(&mut self, time: Time, event: Event) {
        self.batch.tracked.push((time, TrackerRecord::Event(event)));
    }

    pub fn map(&mut self, time: Time, pid: i32, range: Range<u64>, path: &str, inode: u64) {
        let claim = Claim::Inode { major: 8, minor: 1, inode, generation: 0 };
        let mapping = Arc::new(Mapping {
            start: Address(range.start),
            end: Address(range.end),
            path: path.into(),
            claim,
            time,
            ..Mapping::default()
        });
        self.batch.side_band.push((time, Event::Map { ids: Ids::new(pid, pid), mapping }));
    }
}
