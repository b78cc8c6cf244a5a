//! Keeps the model that a reader of the file will have, and writes whatever that lacks to name a
//! sample. So a recording can begin at any moment.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use crate::format::file::FileWriter;
use crate::format::notes::Note;
use crate::model::{
    Address, AddressSpace, CgroupId, CgroupInfo, Event, Fact, FileId, Ids, Mapping, Model,
    ThreadKey, ThreadNames,
};
use crate::profile::{Frame, Metadata, ProcessCode, SampleInfo, Stack};
use crate::sys::clock::Time;
use crate::sys::{Pid, Text};

/// After this many stacks for each mapping, it is cheaper to compare all mappings once.
const STACKS_PER_MAPPING: usize = 8;

#[derive(Clone, Copy, Default)]
struct Agreement {
    live_epoch: u64,
    /// The stacks that have been checked one by one in that epoch.
    stacks: usize,
    /// The reader's epoch in which it had exactly those mappings.
    equal_epoch: Option<u64>,
}

pub struct Announcer {
    pub writer: FileWriter,
    pub model: Model,
    /// Those that have been written, each with its last reading.
    pub cgroups: FxHashMap<CgroupId, Arc<CgroupInfo>>,
    /// The paths under which each file was sampled.
    pub paths: FxHashSet<(FileId, Text)>,
    /// How the reader's view of each process compares with the live one.
    agreements: FxHashMap<Pid, Agreement>,
}

impl Announcer {
    pub fn new(writer: FileWriter) -> Self {
        let (model, cgroups, paths, agreements) = Default::default();
        Self { writer, model, cgroups, paths, agreements }
    }

    pub fn emit(&mut self, time: Time, event: &Event) {
        if let Event::Exit(ids) = event {
            self.agreements.remove(&ids.tid);
        }
        let time = self.writer.event(time, event);
        self.model.apply(time, event);
    }

    /// Writes all but the mappings. Returns the epoch of those that the reader has.
    pub fn task(&mut self, info: &SampleInfo, stack: &Stack, metadata: &dyn Metadata) -> u64 {
        let SampleInfo { time, ids, cpu, is_outside: outside, .. } = *info;
        if stack.kernel_frames > 0 && self.model.kernel != stack.kernel {
            self.emit(
                time,
                &Event::Fact(Fact::Bind {
                    pid: Fact::KERNEL,
                    address: Address(0),
                    file: stack.kernel,
                }),
            );
        }
        if !ids.is_thread() {
            if ids.pid.0 == 0 && self.model.pid_zero_is_outside(cpu) != Some(outside) {
                self.emit(time, &Event::Fact(Fact::PidZero { cpu, outside }));
            }
            return 0;
        }
        self.leader(info);
        let (thread, process) = self.model.entry(ids);
        let knows_thread = (&thread.comm, &thread.nsinfo, thread.identity)
            == (&info.comm, &info.nsinfo, info.identity);
        if knows_thread && (process.jit == stack.jit() || stack.code.is_err()) {
            return process.space.epoch();
        }
        if !knows_thread {
            self.thread(info, metadata);
        }
        if stack.code.is_ok() && self.model.entry(ids).1.jit != stack.jit() {
            self.emit(time, &Event::Fact(Fact::Jit { pid: ids.pid, jit: stack.jit() }));
        }
        self.epoch(ids)
    }

    /// A process has the name of its first thread, which may never be sampled.
    fn leader(&mut self, info: &SampleInfo) {
        let Some(name) = &info.leader_comm else { return };
        let ids = Ids { tid: info.ids.pid, ..info.ids };
        if self.model.process_name(ids.pid) != Some(name) {
            self.emit(info.time, &Event::Comm { ids, name: name.clone(), exec: false });
        }
    }

    /// Writes those that the reader lacks of its threads. A name is often read after a thread's samples.
    pub fn thread_names(&mut self, names: &ThreadNames) {
        #[derive(Default)]
        struct Written(Option<(ThreadKey, Time)>);

        if names.is_empty() {
            return;
        }
        for thread in self.model.threads_mut() {
            let key = thread.identity.map(|identity| ThreadKey::new(thread.tid(), identity));
            if let Some((key, (time, name))) =
                key.and_then(|it| Some((it, names.at(it, Time::MAX)?)))
            {
                let Written(last) = thread.attachments().get_or_insert_with(Written::default);
                if last.replace((key, *time)) != Some((key, *time)) {
                    self.writer.note(&Note::ThreadName(key, *time, name.clone()));
                }
            }
        }
    }

    pub fn cgroup(&mut self, time: Time, id: CgroupId, metadata: &dyn Metadata) {
        if let Some(cgroup) = metadata.cgroup(id).filter(|_| !self.cgroups.contains_key(&id)) {
            self.cgroups.insert(id, cgroup.clone());
            self.writer.note(&Note::Cgroup(id, CgroupInfo::clone(cgroup)));
            self.emit(time, &Event::Cgroup { id, path: cgroup.path.clone() });
        }
    }

    fn epoch(&self, ids: Ids) -> u64 {
        self.model.process(ids.pid).map_or(0, |process| process.space.epoch())
    }

    /// Writes the mappings that the stack needs. Takes and returns the epoch of the reader's.
    pub fn mappings(&mut self, info: &SampleInfo, stack: &Stack, epoch: u64) -> u64 {
        if let Ok(ProcessCode { space, .. }) = &stack.code {
            let agreement = self.agreements.entry(info.ids.pid).or_default();
            if agreement.live_epoch != space.epoch() {
                *agreement = Agreement { live_epoch: space.epoch(), ..Agreement::default() };
            }
            if agreement.equal_epoch == Some(epoch) {
                return epoch;
            }
            agreement.stacks += 1;
            if agreement.stacks > STACKS_PER_MAPPING * space.mappings().len() {
                return self.all_mappings(info, space);
            }
        }
        self.frames(info, stack);
        self.epoch(info.ids)
    }

    fn frames(&mut self, info: &SampleInfo, stack: &Stack) {
        let mut agreed = Address(0)..Address(0);
        for frame in stack.frames().filter(|_| info.ids.is_thread()) {
            if let Frame::Native(place, mapping) = frame
                && !agreed.contains(&place.lookup_address())
            {
                agreed = match mapping {
                    Some(mapping) => self.mapping(info, place.lookup_address(), mapping),
                    None => self.no_mapping(info, place.lookup_address()),
                };
            }
        }
    }

    /// Makes the reader's mappings equal the live ones, and returns their epoch.
    pub fn all_mappings(&mut self, info: &SampleInfo, space: &AddressSpace) -> u64 {
        let known = self
            .model
            .process(info.ids.pid)
            .map(|process| process.space.clone())
            .unwrap_or_default();
        for known in known.mappings() {
            let live =
                space.overlapping(&known.range()).iter().map(|live| live.clipped(&known.range()));
            if live.map(|live| live.end.0 - live.start.0).sum::<u64>() < known.end.0 - known.start.0
            {
                self.no_mapping(info, known.start);
            }
        }
        for mapping in space.mappings() {
            let mut next = mapping.start;
            while next < mapping.end {
                next = self.mapping(info, next, mapping).end;
            }
        }
        let epoch = self.epoch(info.ids);
        self.agreements.insert(
            info.ids.pid,
            Agreement { live_epoch: space.epoch(), stacks: 0, equal_epoch: Some(epoch) },
        );
        epoch
    }

    fn thread(&mut self, info: &SampleInfo, metadata: &dyn Metadata) {
        let SampleInfo { time, ids, identity, .. } = *info;
        let (known, _) = self.model.entry(ids);
        let (known_comm, known_identity, known_nsinfo) =
            (known.comm.clone(), known.identity, known.nsinfo.clone());
        if let Some(name) = info.comm.as_ref().filter(|_| known_comm != info.comm) {
            self.emit(time, &Event::Comm { ids, name: name.clone(), exec: false });
        }
        if known_nsinfo == info.nsinfo && (known_identity == identity || info.nsinfo.is_none()) {
            return;
        }
        let Some(nsinfo) = info.nsinfo.clone() else {
            return self.emit(time, &Event::Fact(Fact::ThreadUnknown(ids)));
        };
        for id in [nsinfo.cgroup, nsinfo.legacy_cgroup] {
            self.cgroup(time, id, metadata);
        }
        if nsinfo.namespaces.mnt != 0
            && known_nsinfo.is_none_or(|known| known.namespaces != nsinfo.namespaces)
        {
            self.emit(time, &Event::Namespaces { ids, namespaces: nsinfo.namespaces });
        }
        let comm = info.comm.clone().unwrap_or_else(|| format!(":{}", ids.tid).into());
        self.emit(time, &Event::Fact(Fact::thread(ids, identity, comm, nsinfo)));
    }

    fn known(&self, ids: Ids, address: Address) -> Option<&Arc<Mapping>> {
        self.model.process(ids.pid)?.space.find(address)
    }

    /// Makes the reader see `live` at `address`, and returns how far it then does.
    fn mapping(&mut self, info: &SampleInfo, address: Address, live: &Mapping) -> Range<Address> {
        let SampleInfo { time, ids, .. } = *info;
        let known = self.known(ids, address).filter(|known| {
            (known.load_bias(), &known.claim, &known.path)
                == (live.load_bias(), &live.claim, &live.path)
                && (known.file.is_none() || live.file.is_some())
        });
        let (range, known_file) = match known {
            Some(known) => (known.start.max(live.start)..known.end.min(live.end), known.file),
            None => {
                let mapping = Arc::new(Mapping { file: None, sighted_inode: None, ..live.clone() });
                self.emit(time, &Event::Map { ids, mapping });
                (live.range(), None)
            }
        };
        if let Some(file) = live.file.filter(|_| live.file != known_file) {
            self.paths.insert((file, live.path.clone()));
            self.emit(time, &Event::Fact(Fact::Bind { pid: ids.pid, address, file }));
        }
        range
    }

    /// Takes away what the reader has at `address`. That says nothing of any other, so the range is empty.
    fn no_mapping(&mut self, info: &SampleInfo, address: Address) -> Range<Address> {
        let is_stale =
            |known: &&Arc<Mapping>| known.path.as_bytes() != Mapping::UNKNOWN_PATH.as_bytes();
        if let Some(stale) = self.known(info.ids, address).filter(is_stale) {
            let mapping = Mapping {
                start: stale.start,
                end: stale.end,
                path: Mapping::UNKNOWN_PATH.into(),
                ..Mapping::default()
            };
            self.emit(info.time, &Event::Map { ids: info.ids, mapping: Arc::new(mapping) });
        }
        address..address
    }
}
