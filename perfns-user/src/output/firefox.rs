//! A profile for the Firefox Profiler. Its "processes" are containers, with a track for each thread.

use std::io::Write;

use anyhow::Result;
use fxprof_processed_profile::{
    CategoryColor, CategoryPairHandle, CpuDelta, Frame, FrameFlags, FrameInfo, ProcessHandle,
    Profile, ReferenceTimestamp, SamplingInterval, ThreadHandle, Timestamp,
};
use rustc_hash::FxHashMap;

use super::progress;
use crate::model::{Container, Ids};
use crate::profile::{CodeKind, FunctionId, Functions, NamedSample, names};
use crate::replay::Replay;
use crate::sys::Text;
use crate::sys::clock::{SECOND, Time};

/// Writes the samples of one event. Unlike the other outputs, it holds each of them in memory.
pub fn write(replay: Replay, event: usize, out: &mut dyn Write) -> Result<()> {
    let rate =
        replay.header().events.get(event).map_or(1000, |event| event.counter.samples_per_second());
    let mut builder = Builder::new(SamplingInterval::from_nanos((SECOND / rate.max(1)).max(1)));
    progress::run(replay, |sample, functions| {
        if sample.event_index == event {
            builder.add(sample, functions);
        }
        Ok(())
    })?;
    Ok(serde_json::to_writer(out, &builder.profile).map_err(std::io::Error::from)?)
}

struct Builder {
    profile: Profile,
    categories: [CategoryPairHandle; 3],
    first_time: Option<Time>,
    containers: FxHashMap<Option<Container>, ProcessHandle>,
    threads: FxHashMap<(ProcessHandle, Ids, bool), (ThreadHandle, Option<Text>)>,
    frames: FxHashMap<FunctionId, FrameInfo>,
}

impl Builder {
    fn new(interval: SamplingInterval) -> Self {
        let mut profile =
            Profile::new("perfns", ReferenceTimestamp::from_millis_since_unix_epoch(0.0), interval);
        profile.set_symbolicated(true);
        let categories = [
            ("User", CategoryColor::Yellow),
            ("Kernel", CategoryColor::Orange),
            ("JIT", CategoryColor::Green),
        ];
        let categories = categories.map(|(name, colour)| profile.add_category(name, colour).into());
        let (containers, threads, frames) = Default::default();
        Self { profile, categories, first_time: None, containers, threads, frames }
    }

    fn add(&mut self, sample: &NamedSample<'_>, functions: &Functions) {
        // The time of day, where there is one, goes on across a folder's reboots.
        let time = sample.wall_time.map_or(sample.time, |time| time.max(0).cast_unsigned());
        let first_time = *self.first_time.get_or_insert_with(|| {
            let milliseconds = sample.wall_time.unwrap_or(0) as f64 / 1e6;
            self.profile.set_reference_timestamp(ReferenceTimestamp::from_millis_since_unix_epoch(
                milliseconds,
            ));
            time
        });
        let time = Timestamp::from_nanos_since_reference(time.saturating_sub(first_time));
        let thread = self.thread(sample, time);
        let frames: Vec<_> =
            sample.frames.iter().rev().map(|frame| self.frame(frame.function, functions)).collect();
        let stack = self.profile.intern_stack_frames(thread, frames.into_iter());
        let cpu_time =
            CpuDelta::from_nanos(if sample.event.counter.is_clock() { sample.period } else { 0 });
        self.profile.add_sample(thread, time, stack, cpu_time, 1);
    }

    fn thread(&mut self, sample: &NamedSample<'_>, time: Timestamp) -> ThreadHandle {
        let Ids { pid, tid } = sample.ids;
        let add_group = || {
            self.profile.add_process(
                &names::container(sample.container()),
                pid.0.cast_unsigned(),
                time,
            )
        };
        let group = *self.containers.entry(sample.container().cloned()).or_insert_with(add_group);
        let add_thread =
            || (self.profile.add_thread(group, tid.0.cast_unsigned(), time, false), None);
        let (thread, name) =
            self.threads.entry((group, sample.ids, sample.is_outside)).or_insert_with(add_thread);
        if name.as_ref() != Some(sample.comm) {
            let comm = name.insert(sample.comm.clone());
            let pid = if sample.ids.is_thread() { format!(" (pid {pid})") } else { String::new() };
            self.profile.set_thread_name(*thread, &format!("{comm}{pid}"));
        }
        *thread
    }

    fn frame(&mut self, id: FunctionId, functions: &Functions) -> FrameInfo {
        let ([user, kernel, jit], function) = (self.categories, &functions[id]);
        let describe = || FrameInfo {
            frame: Frame::Label(self.profile.intern_string(&names::function(function))),
            category_pair: match function.module.kind {
                CodeKind::User => user,
                CodeKind::Kernel => kernel,
                CodeKind::Jit => jit,
            },
            flags: FrameFlags::empty(),
        };
        self.frames.entry(id).or_insert_with(describe).clone()
    }
}
