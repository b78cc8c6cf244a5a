//! Writes events as the kernel's records, which stock perf reads.

use std::sync::Arc;

use perf_event_open_sys::bindings as sys;

use super::{HEADER_SIZE, MISC_UNWOUND_FULLY, MISC_WAIT_SHIFT, MISC_WAKING};
use crate::model::{
    Address, BuildId, CgroupId, Claim, Event, FileOffset, Ids, Mapping, WaitReason, Waking,
};
use crate::sys::clock::Time;

/// The fields of every sample that is written. A call chain and a weight are optional.
pub const SAMPLE_TYPE: u32 = sys::PERF_SAMPLE_IDENTIFIER
    | sys::PERF_SAMPLE_IP
    | sys::PERF_SAMPLE_TID
    | sys::PERF_SAMPLE_TIME
    | sys::PERF_SAMPLE_CPU
    | sys::PERF_SAMPLE_PERIOD
    | sys::PERF_SAMPLE_CGROUP;
/// Both keep a record within its 16-bit size.
const MAX_FRAMES: usize = 4096;
const MAX_PATH: usize = 4095;

/// Appends one record to a buffer, and sets its size when dropped.
pub struct RecordBuilder<'a> {
    out: &'a mut Vec<u8>,
    start: usize,
}

impl<'a> RecordBuilder<'a> {
    pub fn new(out: &'a mut Vec<u8>, kind: u32, misc: u32) -> Self {
        let start = out.len();
        out.extend(kind.to_le_bytes());
        out.extend([(misc as u16).to_le_bytes(), [0; 2]].as_flattened());
        Self { out, start }
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self
    }

    pub fn word(&mut self, word: u64) -> &mut Self {
        self.bytes(&word.to_le_bytes())
    }

    pub fn pair(&mut self, first: u32, second: u32) -> &mut Self {
        self.bytes(&first.to_le_bytes()).bytes(&second.to_le_bytes())
    }

    /// Pads with zeros to a multiple of 8 bytes.
    pub fn align(&mut self) -> &mut Self {
        self.out.resize(self.start + (self.out.len() - self.start).next_multiple_of(8), 0);
        self
    }

    pub fn string(&mut self, text: &[u8]) -> &mut Self {
        self.bytes(&text[..text.len().min(MAX_PATH)]).bytes(&[0]).align()
    }

    fn ids(&mut self, ids: Ids) -> &mut Self {
        self.pair(ids.pid.0 as u32, ids.tid.0 as u32)
    }

    /// What ends every record but a sample: the thread, the time, a CPU, and the first event's id.
    fn trailer(&mut self, ids: Ids, time: Time) {
        self.ids(ids).word(time).word(0).word(Encoder::id_of(0));
    }
}

impl Drop for RecordBuilder<'_> {
    fn drop(&mut self) {
        let size = (self.out.len() - self.start) as u16;
        self.out[self.start + HEADER_SIZE - 2..][..2].copy_from_slice(&size.to_le_bytes());
    }
}

/// A sample as it is written.
#[derive(Default)]
pub struct SampleFields<'a> {
    pub ids: Ids,
    pub cpu: u32,
    pub event: usize,
    pub period: u64,
    pub wait: Option<WaitReason>,
    pub wait_began_at: Time,
    pub waking: Option<Waking>,
    pub memory_id: u64,
    pub cgroup: CgroupId,
    pub in_kernel: bool,
    pub unwound_fully: bool,
    pub frames: &'a [Address],
    pub kernel_frames: usize,
    /// The number of the note that lists them, or 0. It goes in the spare half of the CPU's word.
    pub runtime_frames: u32,
}

/// The reverse, for the body of a sample that perfns wrote.
pub fn runtime_frames_of(body: &[u8]) -> u32 {
    const AT: usize = 36;
    body.get(AT..).and_then(<[u8]>::first_chunk).map_or(0, |number| u32::from_le_bytes(*number))
}

pub struct Encoder {
    pub has_call_chains: bool,
    /// The places of the events whose samples have a weight: how long before them a wait began,
    /// which thread they wake, or their memory's id.
    pub weighted_events: Vec<usize>,
    /// The device of the namespace file system.
    pub ns_device: u64,
}

impl Encoder {
    /// The id that the samples of an event carry.
    pub fn id_of(event: usize) -> u64 {
        event as u64 + 1
    }

    /// Appends nothing for a sample, or for an event that perf has no record for.
    pub fn encode(&self, out: &mut Vec<u8>, time: Time, event: &Event) {
        const USER: u32 = sys::PERF_RECORD_MISC_USER;
        let task = |out, kind, misc, ids: Ids, parent: Ids| {
            let mut record = RecordBuilder::new(out, kind, misc);
            record
                .pair(ids.pid.0 as u32, parent.pid.0 as u32)
                .pair(ids.tid.0 as u32, parent.tid.0 as u32);
            record.word(time).trailer(ids, time);
        };
        match *event {
            Event::Fork { parent, child } => {
                let misc = if parent.is_thread() { 0 } else { sys::PERF_RECORD_MISC_FORK_EXEC };
                task(out, sys::PERF_RECORD_FORK, misc, child, parent);
            }
            Event::Exit(ids) => task(out, sys::PERF_RECORD_EXIT, 0, ids, ids),
            Event::Comm { ids, ref name, exec } => {
                let misc = if exec { sys::PERF_RECORD_MISC_COMM_EXEC } else { 0 };
                let name = &name.as_bytes()[..name.as_bytes().len().min(15)];
                RecordBuilder::new(out, sys::PERF_RECORD_COMM, misc)
                    .ids(ids)
                    .string(name)
                    .trailer(ids, time);
            }
            // perf's own record of the kernel's text belongs to no thread.
            Event::Map { ids, ref mapping } if ids.pid.0 == -1 => {
                map(out, time, sys::PERF_RECORD_MISC_KERNEL, ids, mapping)
            }
            Event::Map { ids, ref mapping } => map(out, time, USER, ids, mapping),
            Event::Namespaces { ids, namespaces: all } => {
                let inodes = [all.net, all.uts, all.ipc, all.pid, all.user, all.mnt, all.cgroup];
                let mut record = RecordBuilder::new(out, sys::PERF_RECORD_NAMESPACES, 0);
                record.ids(ids).word(inodes.len() as u64);
                for inode in inodes {
                    record.word(self.ns_device).word(inode.into());
                }
                record.trailer(ids, time);
            }
            Event::Cgroup { id, ref path } => {
                let mut record = RecordBuilder::new(out, sys::PERF_RECORD_CGROUP, 0);
                record.word(id.0).string(path.as_bytes()).trailer(Ids::default(), time);
            }
            Event::LostSamples(count) => {
                let mut record = RecordBuilder::new(out, sys::PERF_RECORD_LOST, 0);
                record.word(Self::id_of(0)).word(count).trailer(Ids::default(), time);
            }
            Event::Throttled => {
                let mut record = RecordBuilder::new(out, sys::PERF_RECORD_THROTTLE, 0);
                record
                    .word(time)
                    .word(Self::id_of(0))
                    .word(Self::id_of(0))
                    .trailer(Ids::new(-1, -1), time);
            }
            Event::Sample(_)
            | Event::Resumed(_)
            | Event::Allocated(..)
            | Event::Fact(_)
            | Event::Sighting { .. }
            | Event::NewMemory { .. }
            | Event::Descent { .. }
            | Event::CopiedText { .. }
            | Event::Listing { .. }
            | Event::RuntimeCode(..)
            | Event::Gap(..) => {}
        }
    }

    pub fn sample(&self, out: &mut Vec<u8>, time: Time, sample: &SampleFields<'_>) {
        let mode = if sample.in_kernel {
            sys::PERF_RECORD_MISC_KERNEL
        } else {
            sys::PERF_RECORD_MISC_USER
        };
        let complete = if sample.unwound_fully { MISC_UNWOUND_FULLY.into() } else { 0 };
        let wait = sample.wait.map_or(0, |reason| reason as u32 + 1) << MISC_WAIT_SHIFT;
        let misc = mode | complete | wait | sample.waking.map_or(0, |_| MISC_WAKING.into());
        let mut record = RecordBuilder::new(out, sys::PERF_RECORD_SAMPLE, misc);
        record.word(Self::id_of(sample.event)).word(sample.frames.first().map_or(0, |ip| ip.0));
        record
            .ids(sample.ids)
            .word(time)
            .pair(sample.cpu, sample.runtime_frames)
            .word(sample.period);
        if self.has_call_chains {
            let frames = &sample.frames[..sample.frames.len().min(MAX_FRAMES)];
            let (kernel, user) = frames.split_at(sample.kernel_frames.min(frames.len()));
            let parts = [(sys::PERF_CONTEXT_KERNEL, kernel), (sys::PERF_CONTEXT_USER, user)];
            let parts = parts.iter().filter(|(_, frames)| !frames.is_empty());
            record.word((frames.len() + parts.clone().count()) as u64);
            for (context, frames) in parts {
                record.word(*context);
                for frame in *frames {
                    record.word(frame.0);
                }
            }
        }
        if self.weighted_events.contains(&sample.event) {
            record.word(match (sample.waking, sample.wait_began_at) {
                (Some(Waking::Wakes(tid)), _) => tid.0 as u64,
                (_, 0) => sample.memory_id,
                (_, began_at) => time.saturating_sub(began_at).max(1),
            });
        }
        record.word(sample.cgroup.0);
    }
}

fn map(out: &mut Vec<u8>, time: Time, mode: u32, ids: Ids, mapping: &Mapping) {
    let has_build_id =
        if mapping.build_id().is_some() { sys::PERF_RECORD_MISC_MMAP_BUILD_ID } else { 0 };
    let mut record = RecordBuilder::new(out, sys::PERF_RECORD_MMAP2, mode | has_build_id);
    record
        .ids(ids)
        .word(mapping.start.0)
        .word(mapping.end.0 - mapping.start.0)
        .word(mapping.offset.0);
    match mapping.claim {
        Claim::BuildId(id) => {
            let id = id.as_bytes();
            record.bytes(&[id.len() as u8, 0, 0, 0]).bytes(id).bytes(&[0; 20][id.len()..])
        }
        Claim::Inode { major, minor, inode, generation } => {
            record.pair(major, minor).word(inode).word(generation)
        }
        Claim::None => record.bytes(&[0; 24]),
    };
    record.pair((libc::PROT_READ | libc::PROT_EXEC) as u32, libc::MAP_PRIVATE as u32);
    record.string(mapping.path.as_bytes()).trailer(ids, time);
}

pub const KERNEL_NAME: &str = "[kernel.kallsyms]";

/// The record by which perf finds the kernel's text, and how far it was moved at boot.
pub fn kernel_map(text: Address, build_id: Option<BuildId>) -> Event {
    let mapping = Mapping {
        start: text,
        end: Address(u64::MAX),
        offset: FileOffset(text.0),
        path: format!("{KERNEL_NAME}_text").into(),
        claim: build_id.map_or(Claim::None, Claim::BuildId),
        ..Mapping::default()
    };
    Event::Map { ids: Ids::new(-1, 0), mapping: Arc::new(mapping) }
}
