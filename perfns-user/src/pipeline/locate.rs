//! Gives a sample all that its thread and process were at its time, and unwinds its stack.

use std::sync::Arc;

use super::Sampling;
use crate::capture::{Status, Witness};
use crate::event::{Event, Fact, Sample, Stream};
use crate::ids::{FileId, Ids, JitId, Time};
use crate::merge::Merge;
use crate::model::{AddressSpace, Identity, Model, NsInfo};
use crate::text::Text;
use crate::unwind::Lookup;

/// Past this, samples stop waiting for files, and their stacks end where a file is missing.
const MAX_HELD_STACK_BYTES: usize = 24 << 20;

#[derive(Default)]
pub struct Located {
    pub sample: Sample,
    pub comm: Option<Text>,
    pub identity: Option<Identity>,
    pub nsinfo: Option<Arc<NsInfo>>,
    pub space: AddressSpace,
    pub jit: Option<JitId>,
    /// The symbols of the kernel, with the modules that it had.
    pub kernel: FileId,
    /// For a sample with pid 0, if the tracker has said.
    pub is_outside: Option<bool>,
}

/// Attached to a thread whose state has been asked of /proc. It goes at an exec, so we ask again.
struct WasDescribed;

/// Attached to a thread: for each event and CPU, the perf event whose samples count.
#[derive(Default)]
struct OwnCounters(Vec<(usize, u32, u64)>);

impl OwnCounters {
    fn accepts(&mut self, sample: &Sample) -> bool {
        match self.0.iter().find(|(event, cpu, _)| (*event, *cpu) == (sample.event, sample.cpu)) {
            Some((.., counter)) => *counter == sample.counter,
            None => {
                self.0.push((sample.event, sample.cpu, sample.counter));
                true
            }
        }
    }
}

impl Sampling {
    /// `None` for a sample that another event has taken as well, or that is not wanted.
    pub(super) fn locate(
        &mut self,
        model: &mut Model,
        upcoming: &Merge<Event>,
        time: Time,
        mut sample: Sample,
    ) -> Option<Located> {
        let (ids, kernel) = (sample.ids, model.kernel);
        if !ids.is_thread() {
            let is_outside = model.pid_zero_is_outside(sample.cpu).filter(|_| ids.pid.0 == 0);
            sample.user_stack = None;
            let is_wanted = ids.pid.0 != 0 || !self.is_unwanted_idle(is_outside);
            return is_wanted.then(|| Located { sample, is_outside, kernel, ..Located::default() });
        }
        let (maps_are_stale, threads_are_stale) =
            (model.is_in_gap(Stream::SideBand), model.is_in_gap(Stream::Tracker));
        let (thread, process) = model.entry(ids);
        if self.sampler.may_sample_twice()
            && !thread.attachments().get_or_insert_with(OwnCounters::default).accepts(&sample)
        {
            return None;
        }
        if process.in_exec {
            sample.frames.truncate(sample.kernel_frames);
            sample.user_stack = None;
        }
        let (identity, nsinfo, comm) =
            (thread.identity, thread.nsinfo.clone(), thread.comm.clone());
        let witness = |sampling: &Self| sampling.witness(ids, identity, nsinfo.as_deref(), time);
        if !self.has_tracker
            && !process.in_exec
            && thread.attachments().get::<WasDescribed>().is_none()
        {
            thread.attachments().get_or_insert_with(|| WasDescribed);
            witness(self)
                .subject
                .into_iter()
                .for_each(|subject| self.listings.ask_for_description(subject));
        }
        let (mut space, mut jit) = (None, None);
        if !maps_are_stale && (sample.user_stack.is_some() || !sample.user_frames().is_empty()) {
            if !process.is_fully_known
                && !std::mem::replace(&mut process.listing_was_asked_for, true)
            {
                witness(self)
                    .subject
                    .into_iter()
                    .for_each(|subject| self.listings.ask_for_mappings(subject));
            }
            let must_follow_anew = process.jit.is_some_and(|jit| self.jits.sampled(jit));
            let process = if process.has_new_mappings || must_follow_anew {
                self.capture_new_mappings(model, upcoming, time, ids, witness(self));
                model.entry(ids).1
            } else {
                process
            };
            (space, jit) = (Some(process.space.clone()), process.jit);
            let leaf =
                sample.frames.get(sample.kernel_frames).and_then(|&leaf| process.space.find(leaf));
            if let Some((leaf, file)) = leaf
                .and_then(|leaf| Some((leaf, leaf.file?)))
                .filter(|(_, file)| self.files.has_failed(*file))
            {
                let witness = witness(self);
                self.files.needed(&mut self.fetcher, file, leaf, witness);
            }
        }
        let (nsinfo, space) = (nsinfo.filter(|_| !threads_are_stale), space.unwrap_or_default());
        let mut located =
            Located { sample, comm, identity, nsinfo, space, jit, kernel, is_outside: None };
        if !self.unwind(&mut located) {
            self.held_stack_bytes += stack_size(&located);
        }
        Some(located)
    }

    /// Tries again on a sample that waits for a file, and returns whether it is done.
    pub(super) fn finish_unwinding(&mut self, located: &mut Located) -> bool {
        let size = stack_size(located);
        let is_done = self.unwind(located);
        if is_done {
            self.held_stack_bytes -= size;
        }
        is_done
    }

    fn unwind(&mut self, located: &mut Located) -> bool {
        let may_wait = self.held_stack_bytes < MAX_HELD_STACK_BYTES;
        self.unwinder.unwind(&mut located.sample, &located.space, &mut |mapping| match mapping
            .file
            .map(|file| self.files.status(file))
        {
            Some(Status::Ready(_, object)) => Lookup::Ready(object),
            Some(Status::Pending) if may_wait => Lookup::Pending,
            _ => Lookup::Unavailable,
        })
    }

    /// Finds a file for each mapping that the tracker has not, and any generated code.
    fn capture_new_mappings(
        &mut self,
        model: &mut Model,
        upcoming: &Merge<Event>,
        time: Time,
        ids: Ids,
        witness: Witness,
    ) {
        let (pid, process) = (ids.pid, model.entry(ids).1);
        process.has_new_mappings = false;
        let space = process.space.clone();
        // If the pid has gone to another process, the map in its /tmp is not this one's.
        let is_superseded = || {
            upcoming
                .waiting()
                .any(|(_, event)| matches!(event, Event::Fork { child, .. } if child.tid == pid))
        };
        let has_generated_code = space
            .mappings()
            .iter()
            .any(|mapping| mapping.may_hold_generated_code() || mapping.is_jitdump());
        if has_generated_code && !is_superseded() {
            self.follow_generated(model, time, pid, witness);
        }
        for mapping in space.mappings() {
            if let Some(file) = mapping.file {
                self.files.needed(&mut self.fetcher, file, mapping, witness);
            } else if let Some(file) = self.files.for_mapping(&mut self.fetcher, mapping, witness) {
                model.apply(time, &Event::Fact(Fact::Bind { pid, address: mapping.start, file }));
            }
        }
    }
}

fn stack_size(located: &Located) -> usize {
    located.sample.user_stack.as_ref().map_or(0, |stack| stack.bytes.len())
}
