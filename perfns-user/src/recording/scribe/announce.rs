//! Writes a sample, after whatever the reader's model lacks to name it.

use std::ops::Range;
use std::sync::Arc;

use super::Scribe;

use crate::containers::{CgroupInfo, Cgroups};
use crate::event::{Cause, Event, Fact, ThreadChange};
use crate::ids::{Address, CgroupId, FileOffset, Ids, Time};
use crate::model::Mapping;
use crate::pipeline::Located;
use crate::recording::notes::Note;

impl Scribe {
    pub(super) fn sample(&mut self, time: Time, mut located: Located, cgroups: &Cgroups) {
        self.tally.samples += 1;
        let sample = &located.sample;
        if sample.kernel_frames > 0 {
            self.has_kernel_frames = true;
            if self.readers_model.kernel != located.kernel {
                let (pid, address, file) = (Fact::KERNEL, Address(0), located.kernel);
                self.emit(time, &Event::Fact(Fact::Bind { pid, address, file }));
            }
        }
        for index in 0..sample.kernel_frames {
            self.embedder.need(
                located.kernel,
                FileOffset(sample.lookup_address(index).0),
                index == 0,
            );
        }
        if sample.ids.is_thread() {
            let (thread, process) = self.readers_model.entry(sample.ids);
            let knows_thread = (&thread.comm, &thread.nsinfo, thread.identity)
                == (&located.comm, &located.nsinfo, located.identity);
            let knows_jit = process.jit == located.jit;
            if !knows_thread {
                self.announce_thread(time, &located, cgroups);
            }
            if !knows_jit {
                self.emit(time, &Event::Fact(Fact::Jit { pid: sample.ids.pid, jit: located.jit }));
            }
            self.announce_frames(time, &located);
        } else if let Some(outside) = located
            .is_outside
            .filter(|&now| self.readers_model.pid_zero_is_outside(sample.cpu) != Some(now))
        {
            self.emit(time, &Event::Fact(Fact::PidZero { cpu: sample.cpu, outside }));
        }
        located.sample.cgroup = located.nsinfo.map_or(CgroupId(0), |nsinfo| nsinfo.cgroup);
        let time = self.writer.sample(time, &located.sample);
        self.readers_model.apply(time, &Event::Sample(located.sample));
    }

    fn announce_thread(&mut self, time: Time, located: &Located, cgroups: &Cgroups) {
        let ids = located.sample.ids;
        let (known, _) = self.readers_model.entry(ids);
        let (known_comm, known_identity, known_nsinfo) =
            (known.comm.clone(), known.identity, known.nsinfo.clone());
        if let Some(name) = located.comm.as_ref().filter(|_| known_comm != located.comm) {
            self.emit(time, &Event::Comm { ids, name: name.clone(), exec: false });
        }
        if known_nsinfo == located.nsinfo
            && (known_identity == located.identity || located.nsinfo.is_none())
        {
            return;
        }
        let Some(nsinfo) = located.nsinfo.clone() else {
            return self.emit(time, &Event::Fact(Fact::ThreadUnknown(ids)));
        };
        for id in [nsinfo.cgroup, nsinfo.legacy_cgroup] {
            if let Some(info) = cgroups.get(id).filter(|_| !self.cgroups.contains_key(&id)) {
                self.cgroups.insert(id, (info.clone(), None));
                self.writer.note(&Note::Cgroup(id, CgroupInfo::clone(info)));
                self.emit(time, &Event::Cgroup { id, path: info.path.clone() });
            }
        }
        if nsinfo.namespaces.mnt != 0
            && known_nsinfo.is_none_or(|known| known.namespaces != nsinfo.namespaces)
        {
            self.emit(time, &Event::Namespaces { ids, namespaces: nsinfo.namespaces });
        }
        let comm = located.comm.clone().unwrap_or_else(|| format!(":{}", ids.tid).into());
        let change = ThreadChange {
            cause: Cause::Existing,
            ids,
            other_tid: None,
            identity: located.identity,
            comm,
            nsinfo,
        };
        self.emit(time, &Event::Fact(Fact::Thread(change)));
    }

    fn announce_frames(&mut self, time: Time, located: &Located) {
        let (sample, ids) = (&located.sample, located.sample.ids);
        let (mut live, mut agreed) = (None, Address(0)..Address(0));
        for index in sample.user_frames() {
            let address = sample.lookup_address(index);
            if !agreed.contains(&address) {
                live = located.space.find(address).map(Arc::as_ref);
                agreed = self.announce_mapping(time, ids, address, live).unwrap_or_default();
            }
            let Some(mapping) = live else { continue };
            let jit = located.jit.filter(|_| mapping.build_id().is_none());
            if let Some(file) = mapping.file {
                self.embedder.need(file, mapping.offset_of(address), index == 0);
            }
            if let Some(jit) = jit {
                let is_leaf =
                    index == 0 && (mapping.file.is_none() || mapping.may_hold_generated_code());
                self.jit_embedder.need(jit, address, is_leaf.then_some(time));
            }
        }
    }

    /// Makes the reader see `live` at `address`. If it did already, returns how far they agree.
    fn announce_mapping(
        &mut self,
        time: Time,
        ids: Ids,
        address: Address,
        live: Option<&Mapping>,
    ) -> Option<Range<Address>> {
        let known =
            self.readers_model.process(ids.pid).and_then(|process| process.space.find(address));
        let Some(live) = live else {
            let stale =
                known.filter(|known| known.path.as_bytes() != Mapping::UNKNOWN_PATH.as_bytes())?;
            let mapping = Mapping {
                start: stale.start,
                end: stale.end,
                path: Mapping::UNKNOWN_PATH.into(),
                ..Mapping::default()
            };
            self.emit(time, &Event::Map { ids, mapping: Arc::new(mapping) });
            return None;
        };
        let known = known.filter(|known| {
            (known.load_bias(), &known.claim, &known.path)
                == (live.load_bias(), &live.claim, &live.path)
                && (known.file.is_none() || live.file.is_some())
        });
        match known {
            Some(known) if known.file == live.file => {
                return Some(known.start.max(live.start)..known.end.min(live.end));
            }
            Some(_) => {}
            None => {
                let mapping = Mapping { file: None, sighted_inode: None, ..live.clone() };
                self.emit(time, &Event::Map { ids, mapping: Arc::new(mapping) });
            }
        }
        if let Some(file) = live.file {
            self.paths.insert((file, live.path.clone()));
            self.emit(time, &Event::Fact(Fact::Bind { pid: ids.pid, address, file }));
        }
        None
    }
}
