//! A profile for the Firefox Profiler. Its "processes" are containers, with a track for each thread.

use std::io::Write;

use anyhow::Result;
use fxprof_processed_profile::{
    CategoryColor, CategoryPairHandle, CpuDelta, Frame, FrameFlags, FrameInfo, ProcessHandle,
    Profile, ReferenceTimestamp, SamplingInterval, ThreadHandle, Timestamp,
};
use rustc_hash::FxHashMap;
use serde_json::Value;

use super::events::Shown;
use super::progress;
use crate::model::{Container, Counter, Ids, WaitReason};
use crate::profile::{
    CodeKind, Function, FunctionId, Functions, Homonyms, NamedSample, Set, names, running_event,
};
use crate::replay::Replay;
use crate::sys::Text;
use crate::sys::clock::{MILLISECOND, Time};

/// Unlike the other outputs, it holds each sample in memory.
pub fn write(replay: Replay, shown: Shown, out: &mut dyn Write) -> Result<()> {
    let events = &replay.header().events;
    let first = match shown {
        Shown::Event(event) => event,
        Shown::WallClock => running_event(events).unwrap_or(0),
    };
    let counter = events.get(first).map(|event| &event.counter);
    let tells_cpu_time = counter.is_some_and(Counter::tells_running_time);
    let mut builder = Builder::new(counter.map_or(MILLISECOND, Counter::interval).max(1));
    let sink = progress::run(replay, |sample, _| {
        if sample.event_index == first
            || (shown == Shown::WallClock && sample.event.counter.is_off_cpu())
        {
            builder.add(sample);
        }
        Ok(())
    })?;
    builder.add_samples(sink.namer.functions());
    let written = match tells_cpu_time {
        true => serde_json::to_writer(out, &builder.profile),
        false => {
            serde_json::to_writer(out, &without_cpu_times(serde_json::to_value(&builder.profile)?))
        }
    };
    Ok(written.map_err(std::io::Error::from)?)
}

/// The viewer would take zeros for idle threads and draw nothing. Without them it draws the samples.
fn without_cpu_times(mut profile: Value) -> Value {
    let remove = |object: &mut Value, key| object.as_object_mut().map(|fields| fields.remove(key));
    remove(&mut profile["meta"], "sampleUnits");
    for thread in profile["threads"].as_array_mut().into_iter().flatten() {
        remove(&mut thread["samples"], "threadCPUDelta");
    }
    profile
}

/// A sample, until it is known which functions' names are shared.
struct Sample {
    thread: ThreadHandle,
    time: Timestamp,
    /// An index into the builder's stacks.
    stack: usize,
    wait: Option<WaitReason>,
    cpu_time: CpuDelta,
    weight: i32,
}

struct Builder {
    profile: Profile,
    categories: [CategoryPairHandle; 3],
    /// The frame that tops each stack of a wait.
    reasons: FxHashMap<WaitReason, FrameInfo>,
    interval: Time,
    /// The time of waits that is too little to have been given weight yet.
    carried: Time,
    first_time: Option<Time>,
    containers: FxHashMap<Option<Container>, ProcessHandle>,
    threads: FxHashMap<(ProcessHandle, Ids, bool), (ThreadHandle, Option<Text>)>,
    /// Root first.
    stacks: Set<Box<[FunctionId]>>,
    samples: Vec<Sample>,
}

impl Builder {
    fn new(interval: Time) -> Self {
        let start = ReferenceTimestamp::from_millis_since_unix_epoch(0.0);
        let mut profile = Profile::new("perfns", start, SamplingInterval::from_nanos(interval));
        profile.set_symbolicated(true);
        let categories = [
            ("User", CategoryColor::Yellow),
            ("Kernel", CategoryColor::Orange),
            ("JIT", CategoryColor::Green),
        ];
        let categories = categories.map(|(name, colour)| profile.add_category(name, colour).into());
        let (reasons, containers, threads, stacks, samples) = Default::default();
        Self {
            profile,
            categories,
            reasons,
            interval,
            carried: 0,
            first_time: None,
            containers,
            threads,
            stacks,
            samples,
        }
    }

    fn add(&mut self, sample: &NamedSample<'_>) {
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
        let stack = sample.frames.iter().rev().map(|frame| frame.function).collect();
        let stack = self.stacks.insert_full(stack).0;
        let counter = &sample.event.counter;
        let (cpu_time, weight) = match counter.measure.is_amount() {
            true => (0, self.intervals_in(sample.period)),
            false => (counter.time_of_sample(sample.period), 1),
        };
        let cpu_time = CpuDelta::from_nanos(cpu_time);
        self.samples.push(Sample { thread, time, stack, wait: sample.wait, cpu_time, weight });
    }

    fn add_samples(&mut self, functions: &Functions) {
        let stacks = std::mem::take(&mut self.stacks);
        let used = Set::from_iter(stacks.iter().flatten().copied());
        let homonyms =
            Homonyms::beside_files(used.iter().filter_map(|&id| functions[id].source.as_ref()));
        let frame_of: FxHashMap<_, _> =
            used.into_iter().map(|id| (id, self.frame(&functions[id], &homonyms))).collect();
        for Sample { thread, time, stack, wait, cpu_time, weight } in
            std::mem::take(&mut self.samples)
        {
            let reason = wait.map(|reason| self.reason(reason));
            let frames = stacks[stack].iter().map(|id| frame_of[id].clone()).chain(reason);
            let stack = self.profile.intern_stack_frames(thread, frames);
            self.profile.add_sample(thread, time, stack, cpu_time, weight);
        }
    }

    fn intervals_in(&mut self, length: Time) -> i32 {
        let time = self.carried.saturating_add(length);
        self.carried = time % self.interval;
        (time / self.interval).try_into().unwrap_or(i32::MAX)
    }

    fn reason(&mut self, reason: WaitReason) -> FrameInfo {
        let colour = match reason {
            WaitReason::Sleep => CategoryColor::Blue,
            WaitReason::Io => CategoryColor::LightGreen,
            WaitReason::Runqueue => CategoryColor::Brown,
            WaitReason::Throttled => CategoryColor::Purple,
        };
        let describe = || FrameInfo {
            frame: Frame::Label(self.profile.intern_string(&names::wait(reason))),
            category_pair: self.profile.add_category(reason.name(), colour).into(),
            flags: FrameFlags::empty(),
        };
        self.reasons.entry(reason).or_insert_with(describe).clone()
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
        if name.as_ref() != Some(sample.best_name()) {
            let comm = name.insert(sample.best_name().clone());
            let pid = if sample.ids.is_thread() { format!(" (pid {pid})") } else { String::new() };
            self.profile.set_thread_name(*thread, &format!("{comm}{pid}"));
        }
        *thread
    }

    fn frame(&mut self, function: &Function, homonyms: &Homonyms) -> FrameInfo {
        let [user, kernel, jit] = self.categories;
        // The viewer joins the frames that have one label.
        let label = match function.source {
            Some(_) => homonyms.name_and_file(function, " "),
            None => names::function(function),
        };
        FrameInfo {
            frame: Frame::Label(self.profile.intern_string(&label)),
            category_pair: match function.module.kind {
                CodeKind::User => user,
                CodeKind::Kernel => kernel,
                CodeKind::Jit => jit,
            },
            flags: FrameFlags::empty(),
        }
    }
}
