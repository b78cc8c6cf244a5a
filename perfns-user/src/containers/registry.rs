//! The cgroups that have been seen. Files are read for them on a thread of their own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::time::{Duration, Instant};

use rustc_hash::{FxHashMap, FxHashSet};

use super::engine_folders::Shim;
use super::memory_readings::MemoryReadings;
use super::{Hierarchies, describe_cgroup, layout, runtime_files, runtime_inits};
use crate::model::{CgroupId, CgroupInfo, MemoryUsage, NsInfo, SYSTEMD, Usage};
use crate::sys::Text;
use crate::sys::clock::{self, Time};

/// In a storm of containers, some keep just their id rather than make the queue grow.
const MAX_QUEUED: usize = 1024;
/// A runtime may write its files only after the container has begun to run.
const MAX_LOOKUPS: u8 = 8;
/// The pauses between looks at a sampled container, which may be gone again within a second.
const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LAST_PAUSE: Duration = Duration::from_millis(320);
enum Job {
    Complete(CgroupId, CgroupInfo),
    /// The same, again and again until the files name the container.
    Follow(CgroupId, CgroupInfo),
    MeasureMemory(Vec<(CgroupId, Text)>),
    Measure {
        reported_as: CgroupId,
        unified: Option<(CgroupId, Text)>,
        legacy: Option<(CgroupId, Text)>,
    },
}

enum Done {
    Completed(CgroupId, CgroupInfo),
    /// Nobody waits for this one.
    Followed(CgroupId, CgroupInfo),
    Measured(CgroupId, Time, Vec<Usage>),
    MeasuredMemory(Vec<(CgroupId, Time, MemoryUsage)>),
}

struct Entry {
    info: Arc<CgroupInfo>,
    lookups: u8,
    is_used: bool,
}

pub struct Cgroups {
    entries: FxHashMap<CgroupId, Entry>,
    /// The v2 and v1 cgroups of sampled containers, by the one that they are reported as.
    measured: FxHashMap<CgroupId, (CgroupId, CgroupId)>,
    /// Spares most samples a look at `measured`.
    last_sampled: Option<(CgroupId, CgroupId)>,
    readings: Vec<(CgroupId, Time, Usage)>,
    memory: MemoryReadings,
    jobs: SyncSender<Job>,
    done: Receiver<Done>,
    outstanding: usize,
}

impl Cgroups {
    pub fn new() -> std::io::Result<Self> {
        let ((jobs, queue), (results, done)) = (mpsc::sync_channel(MAX_QUEUED), mpsc::channel());
        std::thread::Builder::new()
            .name("perfns-cgroups".into())
            .spawn(move || work(&queue, &results))?;
        Ok(Self {
            entries: FxHashMap::default(),
            measured: FxHashMap::default(),
            last_sampled: None,
            readings: Vec::new(),
            memory: MemoryReadings::new(),
            jobs,
            done,
            outstanding: 0,
        })
    }

    pub fn add(&mut self, id: CgroupId, path: Text) {
        if self.entries.get(&id).is_none_or(|known| known.info.path != path) {
            self.entries.insert(
                id,
                Entry { info: Arc::new(describe_cgroup(path)), lookups: 0, is_used: true },
            );
            self.look_up(id);
        }
    }

    pub fn get(&self, id: CgroupId) -> Option<&Arc<CgroupInfo>> {
        self.entries.get(&id).map(|entry| &entry.info)
    }

    /// The cgroup that a thread is shown under.
    fn of(&self, nsinfo: &NsInfo) -> Option<&Arc<CgroupInfo>> {
        CgroupInfo::better(self.get(nsinfo.cgroup), self.get(nsinfo.legacy_cgroup))
    }

    /// Of the cgroup that a thread is shown under.
    pub fn id_of(&self, nsinfo: &NsInfo) -> CgroupId {
        let both = self.of(nsinfo).zip(self.get(nsinfo.legacy_cgroup));
        let is_legacy = both.is_some_and(|(shown, legacy)| Arc::ptr_eq(shown, legacy));
        if is_legacy { nsinfo.legacy_cgroup } else { nsinfo.cgroup }
    }

    /// Reads the memory of these threads' cgroups, if that is due. Idle ones have memory too.
    pub fn measure_memory<'a>(&mut self, nsinfos: impl Iterator<Item = &'a NsInfo>) {
        if !self.memory.begin_round() {
            return;
        }
        let ids = FxHashSet::from_iter(nsinfos.map(|nsinfo| self.id_of(nsinfo)));
        let with_path = |id| Some((id, self.get(id)?.path.clone()));
        let all = ids.into_iter().filter_map(with_path).filter(|(_, path)| path.as_bytes() != b"/");
        self.submit(Job::MeasureMemory(all.collect()));
    }

    pub fn take_memory_readings(&mut self) -> Vec<(CgroupId, Time, MemoryUsage)> {
        std::mem::take(&mut self.memory.new)
    }

    /// A thread that was called `comm` has run exec. If it was a runtime's, it shows a container
    /// even where the layout does not and the runtime's files cannot be found.
    pub fn saw_exec(&mut self, comm: &Text, nsinfo: &NsInfo, has_own_cgroup: bool) {
        let runtime = runtime_inits::runtime_of(comm);
        for id in [nsinfo.cgroup, nsinfo.legacy_cgroup] {
            let Some(entry) = self.entries.get_mut(&id) else { continue };
            let name = id_of_unknown(&entry.info)
                .filter(|name| has_own_cgroup && *name == entry.info.path.file_name());
            if let Some((runtime, name)) = runtime.zip(name) {
                // Unless told otherwise, these runtimes name the cgroup after the container.
                let container = Some(layout::named(name.as_bytes(), runtime));
                entry.info = Arc::new(CgroupInfo { path: entry.info.path.clone(), container });
                entry.lookups = entry.lookups.min(MAX_LOOKUPS - 1);
                self.look_up(id);
            } else if runtime.is_some()
                || entry.info.container.as_ref().is_some_and(|container| container.name.is_none())
            {
                self.look_up(id);
            }
        }
    }

    /// Notes a sample of a thread with this nsinfo. Its cgroup's usage is read from now on.
    pub fn sampled(&mut self, nsinfo: &NsInfo) {
        let pair = (nsinfo.cgroup, nsinfo.legacy_cgroup);
        if self.last_sampled.replace(pair) == Some(pair) {
            return;
        }
        let reported_as = self.id_of(nsinfo);
        if self.measured.insert(reported_as, pair).is_none() {
            self.measure(reported_as, pair.0, pair.1);
            if let Some(info) = self.get(reported_as).filter(|info| is_in_doubt(info)) {
                let _ = self.jobs.try_send(Job::Follow(reported_as, CgroupInfo::clone(info)));
            }
        }
    }

    /// Also looks again for the sampled containers whose runtime had not written its files.
    pub fn measure_all(&mut self) {
        self.last_sampled = None;
        for (id, pair) in self.measured.clone() {
            self.measure(id, pair.0, pair.1);
            if self.get(id).is_some_and(|info| is_in_doubt(info)) {
                self.look_up(id);
            }
        }
    }

    /// Takes in what the reading thread has finished.
    pub fn collect(&mut self) {
        while let Ok(done) = self.done.try_recv() {
            self.accept(done);
        }
    }

    pub fn is_settled(&self) -> bool {
        self.outstanding == 0
    }

    pub fn take_readings(&mut self) -> Vec<(CgroupId, Time, Usage)> {
        std::mem::take(&mut self.readings)
    }

    /// Forgets, and returns, the cgroups that were not `live` at this call or the last.
    pub fn tidy(&mut self, live: &FxHashSet<CgroupId>) -> Vec<CgroupId> {
        self.measured.clear();
        self.last_sampled = None;
        let is_stale = |id: &CgroupId, entry: &mut Entry| {
            !std::mem::replace(&mut entry.is_used, live.contains(id)) && !entry.is_used
        };
        self.entries.extract_if(is_stale).map(|(id, _)| id).collect()
    }

    fn accept(&mut self, done: Done) {
        self.outstanding -= usize::from(!matches!(done, Done::Followed(..)));
        match done {
            Done::Completed(id, info) | Done::Followed(id, info) => {
                // A later look finds less once the runtime has cleaned up.
                let detail = |info: &CgroupInfo| {
                    info.container.as_ref().map(|found| {
                        (found.runtime != SYSTEMD, found.name.is_some(), found.image.is_some())
                    })
                };
                if let Some(entry) = self
                    .entries
                    .get_mut(&id)
                    .filter(|entry| *entry.info != info && detail(&info) >= detail(&entry.info))
                {
                    entry.info = Arc::new(info);
                }
            }
            Done::MeasuredMemory(all) => {
                all.into_iter().for_each(|(id, time, usage)| self.memory.add(id, time, usage))
            }
            Done::Measured(id, _, levels) if levels.is_empty() => drop(self.measured.remove(&id)),
            Done::Measured(id, time, levels) => {
                self.readings.extend(levels.into_iter().map(|usage| (id, time, usage)))
            }
        }
    }

    fn look_up(&mut self, id: CgroupId) {
        if let Some(entry) = self.entries.get_mut(&id).filter(|entry| entry.lookups < MAX_LOOKUPS) {
            entry.lookups += 1;
            let job = Job::Complete(id, CgroupInfo::clone(&entry.info));
            self.submit(job);
        }
    }

    fn measure(&mut self, reported_as: CgroupId, unified: CgroupId, legacy: CgroupId) {
        let with_path = |id| Some((id, self.get(id)?.path.clone()));
        // The root has no quota, and its pressure is the machine's.
        if self.get(reported_as).is_some_and(|info| info.path.as_bytes() != b"/") {
            // Where only the v1 cgroup is the container's, the v2 one has the pressure of others too.
            let unified = with_path(unified).filter(|_| reported_as == unified);
            self.submit(Job::Measure { reported_as, unified, legacy: with_path(legacy) });
        }
    }

    fn submit(&mut self, job: Job) {
        self.outstanding += usize::from(self.jobs.try_send(job).is_ok());
    }
}

/// For a cgroup that is no known container, what one in it would be called.
fn id_of_unknown(info: &CgroupInfo) -> Option<Text> {
    let is_unknown = info.container.as_ref().is_none_or(|container| container.runtime == SYSTEMD);
    layout::chosen_id(&info.path).filter(|_| is_unknown)
}

/// Whether the container has no name, or only its cgroup's.
fn is_in_doubt(info: &CgroupInfo) -> bool {
    let container = info.container.as_ref().filter(|found| found.runtime != SYSTEMD);
    container
        .is_some_and(|found| found.name.as_ref().is_none_or(|name| *name == info.path.file_name()))
}

fn completed(id: CgroupId, mut info: CgroupInfo) -> CgroupInfo {
    let folder = Hierarchies::mounted().folder(id, &info.path);
    // ctr's cgroups can have any name, so only a shim shows where to look for their files.
    if let Some((folder, id)) = folder.as_ref().zip(id_of_unknown(&info)) {
        Shim::of(folder, &id.inert());
    }
    runtime_files::complete(&mut info, folder.as_ref());
    info
}

fn work(jobs: &Receiver<Job>, results: &Sender<Done>) {
    let mut retries = BTreeMap::<(Instant, CgroupId), (Duration, CgroupInfo)>::new();
    loop {
        let next_retry =
            retries.keys().next().map(|(due, _)| due.saturating_duration_since(Instant::now()));
        let (job, pause) = match jobs.recv_timeout(next_retry.unwrap_or(Duration::MAX)) {
            Ok(job) => (job, FIRST_PAUSE),
            Err(RecvTimeoutError::Timeout) => match retries.pop_first() {
                Some(((_, id), (pause, info))) => (Job::Follow(id, info), pause),
                None => continue,
            },
            Err(RecvTimeoutError::Disconnected) => return,
        };
        let done = match job {
            Job::Complete(id, info) => Done::Completed(id, completed(id, info)),
            Job::Follow(id, info) => {
                let info = completed(id, info);
                if is_in_doubt(&info) && pause <= LAST_PAUSE && retries.len() < MAX_QUEUED {
                    retries.insert((Instant::now() + pause, id), (2 * pause, info.clone()));
                }
                Done::Followed(id, info)
            }
            Job::MeasureMemory(all) => {
                let read =
                    |(id, path)| Some((id, clock::now(), super::memory::read_memory(id, &path)?));
                Done::MeasuredMemory(all.into_iter().filter_map(read).collect())
            }
            Job::Measure { reported_as, unified, legacy } => {
                let usage = super::usage::read_usage(
                    unified.as_ref().map(|(id, path)| (*id, path)),
                    legacy.as_ref().map(|(id, path)| (*id, path)),
                );
                Done::Measured(reported_as, clock::now(), usage)
            }
        };
        if results.send(done).is_err() {
            return;
        }
    }
}
