//! The attributes before a perf.data file's data, and the header features after it.

use std::collections::BTreeMap;

use perf_event_open_sys::bindings as sys;

use crate::format::records::{Encoder, KERNEL_NAME, RecordBuilder, SAMPLE_TYPE};
use crate::model::{BuildId, CallGraph, Counter, RunInfo};
use crate::sys::clock::Time;
use crate::sys::{Text, attr_bytes, cpus};

/// The oldest size with a clock id. perf refuses attributes that are newer than itself.
pub const ATTR_SIZE: usize = sys::PERF_ATTR_SIZE_VER3 as usize;
pub const BUILD_IDS: u32 = 2;
pub const HOSTNAME: u32 = 3;
pub const OS_RELEASE: u32 = 4;
pub const VERSION: u32 = 5;
pub const ARCH: u32 = 6;
const CPU_COUNT: u32 = 7;
pub const COMMAND_LINE: u32 = 11;
pub const EVENT_DESCRIPTIONS: u32 = 12;
const SAMPLE_TIMES: u32 = 21;
const CLOCK_RESOLUTION: u32 = 23;
pub const FOLDER_FORMAT: u32 = 24;
pub const COMPRESSION: u32 = 27;
pub const CLOCK_DATA: u32 = 29;
/// As proposed to perf. Released versions ignore it.
pub const BOOT_ID: u32 = 36;

pub fn attr(counter: &Counter, index: usize, call_graph: CallGraph) -> Vec<u8> {
    let mut attr = counter.attr();
    attr.size = ATTR_SIZE as u32;
    let call_chain = if call_graph == CallGraph::None { 0 } else { sys::PERF_SAMPLE_CALLCHAIN };
    let weight = if counter.has_weight() { sys::PERF_SAMPLE_WEIGHT } else { 0 };
    attr.sample_type = (SAMPLE_TYPE | call_chain | weight).into();
    if index == 0 {
        // Every side-band record is written as the first event's.
        let flags = [
            sys::perf_event_attr::set_mmap,
            sys::perf_event_attr::set_mmap2,
            sys::perf_event_attr::set_build_id,
            sys::perf_event_attr::set_comm,
            sys::perf_event_attr::set_comm_exec,
            sys::perf_event_attr::set_task,
            sys::perf_event_attr::set_namespaces,
            sys::perf_event_attr::set_cgroup,
        ];
        flags.iter().for_each(|set| set(&mut attr, 1));
    }
    attr_bytes(&attr)[..ATTR_SIZE].to_vec()
}

/// What is known only when the file is finished.
pub struct Trailer<'a> {
    pub build_ids: &'a [(Text, BuildId)],
    pub sample_times: Option<(Time, Time)>,
    /// The zstd level, the ratio, and the most that one record unpacks to.
    pub compression: Option<[u32; 3]>,
}

/// Each feature's bytes, by its bit.
pub fn sections(run: &RunInfo, ending: &Trailer<'_>) -> BTreeMap<u32, Vec<u8>> {
    const ZSTD: u32 = 1;
    let numbers = |numbers: &[u32]| {
        numbers.iter().flat_map(|number| number.to_le_bytes()).collect::<Vec<_>>()
    };
    let words =
        |words: &[u64]| words.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>();
    let arguments: Vec<_> =
        std::env::args_os().map(|argument| string(argument.as_encoded_bytes())).collect();
    let mut events = numbers(&[run.counters.len() as u32, ATTR_SIZE as u32]);
    for (index, counter) in run.counters.iter().enumerate() {
        let id = words(&[Encoder::id_of(index)]);
        events.extend(
            [
                attr(counter, index, run.call_graph),
                numbers(&[1]),
                string(counter.name.as_bytes()),
                id,
            ]
            .concat(),
        );
    }
    let wall_time = run.time.wrapping_add_signed(run.wall_offset);
    let mut sections = BTreeMap::from([
        (HOSTNAME, string(run.hostname.as_bytes())),
        (OS_RELEASE, string(run.kernel_release.as_bytes())),
        (VERSION, string(format!("perfns {}", run.perfns_version).as_bytes())),
        (ARCH, string(run.arch.as_bytes())),
        (
            CPU_COUNT,
            numbers(&[
                cpus::present().last().map_or(1, |last| last + 1),
                cpus::online().len() as u32,
            ]),
        ),
        (COMMAND_LINE, [numbers(&[arguments.len() as u32]), arguments.concat()].concat()),
        (EVENT_DESCRIPTIONS, events),
        (CLOCK_RESOLUTION, words(&[1])),
        (
            CLOCK_DATA,
            [numbers(&[1, libc::CLOCK_MONOTONIC as u32]), words(&[wall_time, run.time])].concat(),
        ),
        (BOOT_ID, string(run.boot_id.as_bytes())),
    ]);
    sections.insert(BUILD_IDS, build_ids(ending.build_ids));
    sections.extend(ending.sample_times.map(|(first, last)| (SAMPLE_TIMES, words(&[first, last]))));
    sections.extend(
        ending.compression.map(|[level, ratio, largest]| {
            (COMPRESSION, numbers(&[0, ZSTD, level, ratio, largest]))
        }),
    );
    sections
}

fn build_ids(files: &[(Text, BuildId)]) -> Vec<u8> {
    const HAS_SIZE: u32 = 1 << 15;
    const ANY_PROCESS: i32 = -1;
    let mut out = Vec::new();
    for (path, id) in files {
        let mode = if path.as_bytes() == KERNEL_NAME.as_bytes() {
            sys::PERF_RECORD_MISC_KERNEL
        } else {
            sys::PERF_RECORD_MISC_USER
        };
        let id = id.as_bytes();
        let mut record = RecordBuilder::new(&mut out, 0, mode | HAS_SIZE);
        record.bytes(&ANY_PROCESS.to_le_bytes()).bytes(id).bytes(&[0; 20][id.len()..]).bytes(&[
            id.len() as u8,
            0,
            0,
            0,
        ]);
        record.string(path.as_bytes());
    }
    out
}

/// A length, and then the text padded with zeros.
fn string(text: &[u8]) -> Vec<u8> {
    let len = (text.len() + 1).next_multiple_of(64);
    let mut bytes = [&(len as u32).to_le_bytes(), text].concat();
    bytes.resize(4 + len, 0);
    bytes
}
