//! A sample as one line of JSON.

use std::borrow::Cow;
use std::io::{self, Write};

use serde::Serialize;

use crate::model::WaitReason;
use crate::output::frame_json::FrameJson;
use crate::output::labels_json::LabelsJson;
use crate::output::thread_json::{ThreadJson, write_line};
use crate::profile::{Functions, NamedFrame, NamedSample, WakingThread};
use crate::sys::{Pid, Text};

#[derive(Serialize)]
struct SampleJson<'a> {
    time_ns: u64,
    #[serde(flatten)]
    thread: ThreadJson<'a>,
    cpu: Option<u32>,
    event: &'a str,
    period: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    wait: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    waits_for: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    task_reason: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread_name: Option<Cow<'a, str>>,
    wall_time_ns: Option<i64>,
    complete: Option<bool>,
    frames: Vec<FrameJson<'a>>,
    #[serde(flatten)]
    labels: Option<LabelsJson<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    woken_by: Option<WakerJson<'a>>,
}

#[derive(Serialize)]
struct WakerJson<'a> {
    pid: Pid,
    tid: Pid,
    comm: Option<Cow<'a, str>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    thread_name: Option<Cow<'a, str>>,
    frames: Vec<FrameJson<'a>>,
}

pub fn write_json<'a>(
    out: &mut impl Write,
    sample: &'a NamedSample<'_>,
    functions: &'a Functions,
) -> io::Result<()> {
    let frames =
        |all: &'a [NamedFrame]| all.iter().map(|it| FrameJson::new(it, functions)).collect();
    let waker = |thread: &'a WakingThread| WakerJson {
        pid: thread.ids.pid,
        tid: thread.ids.tid,
        comm: thread.comm.as_ref().map(Text::for_json),
        thread_name: thread.thread_name.as_ref().map(Text::for_json),
        frames: frames(&thread.frames),
    };
    let json = SampleJson {
        time_ns: sample.time,
        thread: ThreadJson::new(
            sample.pid(),
            sample.tid(),
            sample.comm,
            sample.nsinfo,
            sample.cgroup.map(|cgroup| &**cgroup),
        ),
        cpu: sample.cpu,
        event: &sample.event.counter.name,
        period: sample.period,
        wait: sample.wait.map(WaitReason::name),
        waits_for: sample.waits_for.map(|kind| kind.name()),
        task_reason: sample.task_reason.map(Text::for_json),
        thread_name: sample.thread_name.map(Text::for_json),
        wall_time_ns: sample.wall_time,
        complete: sample.is_complete,
        frames: frames(sample.frames),
        labels: sample.labels.map(|labels| LabelsJson::new(labels)),
        woken_by: sample.woken_by.map(|it| waker(&it.thread)),
    };
    write_line(out, &json)
}
