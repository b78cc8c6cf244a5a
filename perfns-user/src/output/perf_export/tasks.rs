//! What perf has been told of threads and their mappings so far.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::model::{AddressSpace, Event, Ids, Mapping};
use crate::profile::NamedSample;
use crate::sys::{Pid, Text};

/// perf opens a file in the mount namespace of the last process that mapped it, if that one still
/// runs, and a container cannot see the export. No process has this pid.
const NOBODY: Ids = Ids { pid: Pid(i32::MAX), tid: Pid(i32::MAX) };

#[derive(Default)]
pub struct Tasks {
    /// Each thread's process and name.
    threads: FxHashMap<Pid, (Pid, Text)>,
    spaces: FxHashMap<Pid, AddressSpace>,
}

impl Tasks {
    /// Returns the ids to give the sample.
    pub fn introduce(&mut self, sample: &NamedSample<'_>, emit: &mut impl FnMut(Event)) -> Ids {
        // 0 would make an outsider pass for idle.
        let ids = if sample.is_outside { Ids::new(-1, -1) } else { sample.ids };
        if !ids.is_leader() {
            self.name(Ids { tid: ids.pid, ..ids }, sample.process_name, emit);
        }
        self.name(ids, sample.comm, emit);
        ids
    }

    fn name(&mut self, ids: Ids, name: &Text, emit: &mut impl FnMut(Event)) {
        match self.threads.get(&ids.tid) {
            Some((pid, known)) if (*pid, known) == (ids.pid, name) => return,
            // Only a fork moves a reused tid to another process.
            Some((pid, _)) if *pid != ids.pid && ids.is_thread() => {
                self.spaces.remove(&ids.tid);
                emit(Event::Fork { parent: Ids::default(), child: ids });
            }
            _ => {}
        }
        self.threads.insert(ids.tid, (ids.pid, name.clone()));
        emit(Event::Comm { ids, name: name.to_string().into(), exec: false });
    }

    /// Makes all of one sample's `mappings` hold.
    pub fn map(&mut self, ids: Ids, mut mappings: Vec<Mapping>, emit: &mut impl FnMut(Event)) {
        if !ids.is_thread() {
            return;
        }
        let space = self.spaces.entry(ids.pid).or_default();
        // A generated function may lie within a page that is mapped too.
        mappings.sort_by_key(|mapping| Reverse(mapping.end.0 - mapping.start.0));
        for wanted in mappings {
            let holds = match space.overlapping(&wanted.range()) {
                [] => wanted.path.as_bytes() == Mapping::UNKNOWN_PATH.as_bytes(),
                [known] => {
                    known.start <= wanted.start
                        && wanted.end <= known.end
                        && (known.load_bias(), &known.path) == (wanted.load_bias(), &wanted.path)
                }
                _ => false,
            };
            if !holds {
                let mapping = Arc::new(wanted);
                space.insert(mapping.clone());
                [ids, NOBODY]
                    .into_iter()
                    .for_each(|ids| emit(Event::Map { ids, mapping: mapping.clone() }));
            }
        }
    }
}
