//! Turns one of the kernel's records into an event.

use std::sync::Arc;

use byteorder::LittleEndian;
use linux_perf_data::linux_perf_event_reader::{
    CpuMode, EventRecord, Mmap2FileId, RawData, RawEventRecord, RecordType, SampleFormat,
    SampleRecord,
};
use perf_event_open_sys::bindings as sys;

use super::MISC_UNWOUND_FULLY;
use super::counter_values::{fixed_words, without_counter_values};
use crate::arch;
use crate::event::{Event, Registers, Sample, UserStack};
use crate::ids::{Address, BuildId, CgroupId, FileOffset, Ids, Time};
use crate::model::{Claim, Mapping, Namespaces};
use crate::text::Text;

/// `None` for a record that is malformed, or of no use to a CPU profile.
pub fn decode(raw: &RawEventRecord<'_>) -> Option<(Time, Event)> {
    let body = raw.data.as_slice();
    if raw.record_type == RecordType::SAMPLE
        && raw.parse_info.sample_format.contains(SampleFormat::READ)
    {
        let (body, mut layout) = (without_counter_values(raw, &body)?, raw.parse_info);
        layout.sample_format.remove(SampleFormat::READ);
        return decode(&RawEventRecord::new(
            raw.record_type,
            raw.misc,
            RawData::Single(&body),
            layout,
        ));
    }
    if would_panic(raw, &body) {
        return None;
    }
    if raw.record_type == RecordType::SAMPLE {
        // The fields that we have no use for are left unread, since newer kernels change them.
        let parse_up_to = |last: SampleFormat| {
            let mut layout = raw.parse_info;
            layout.sample_format &=
                SampleFormat::from_bits_truncate(2 * last.bits() - 1) | SampleFormat::IDENTIFIER;
            SampleRecord::parse::<LittleEndian>(raw.data, raw.misc, &layout).ok()
        };
        let record = parse_up_to(SampleFormat::STACK_USER)
            .or_else(|| parse_up_to(SampleFormat::STREAM_ID))?;
        return Some((record.timestamp.unwrap_or(0), Event::Sample(sample(&record, raw, &body))));
    }
    let time = raw.timestamp().unwrap_or(0);
    let map = |ids, start: u64, len, offset, path: &[u8], claim| {
        let (end, offset) = (Address(start.checked_add(len)?), FileOffset(offset));
        let mapping = Mapping {
            start: Address(start),
            end,
            offset,
            path: path.into(),
            claim,
            time,
            ..Mapping::default()
        };
        Some(Event::Map { ids, mapping: Arc::new(mapping) })
    };
    let event = match raw.parse().ok()? {
        EventRecord::Comm(comm) => {
            let name = Text::from(&*comm.name.as_slice());
            Event::Comm { ids: Ids::new(comm.pid, comm.tid), name, exec: comm.is_execve }
        }
        EventRecord::Fork(fork) => {
            // perf marks the forks that it makes up for threads that exist already.
            let is_made_up = u32::from(raw.misc) & sys::PERF_RECORD_MISC_FORK_EXEC != 0;
            let parent = if is_made_up { Ids::default() } else { Ids::new(fork.ppid, fork.ptid) };
            Event::Fork { parent, child: Ids::new(fork.pid, fork.tid) }
        }
        EventRecord::Exit(exit) => Event::Exit(Ids::new(exit.pid, exit.tid)),
        EventRecord::Mmap(old) if old.is_executable => {
            let ids = Ids::new(old.pid, old.tid);
            map(ids, old.address, old.length, old.page_offset, &old.path.as_slice(), Claim::None)?
        }
        EventRecord::Mmap2(new) if u32::from(raw.misc) & sys::PERF_RECORD_MISC_MMAP_DATA == 0 => {
            let ids = Ids::new(new.pid, new.tid);
            map(
                ids,
                new.address,
                new.length,
                new.page_offset,
                &new.path.as_slice(),
                claim(&new.file_id),
            )?
        }
        EventRecord::Lost(lost) => Event::LostSamples(lost.count),
        // The kernel takes a CPU that sleeps through its ticks for one that is sampled too fast.
        EventRecord::Throttle(_) if raw.common_data().ok()?.tid != Some(0) => Event::Throttled,
        // perf sums up the losses in records of this kind too, but those have no time.
        EventRecord::Raw(_) if raw.record_type == RecordType::LOST_SAMPLES && time != 0 => {
            Event::LostSamples(word(&body, 0)?)
        }
        EventRecord::Raw(_) if raw.record_type == RecordType::NAMESPACES => namespaces(&body)?,
        EventRecord::Raw(_) if raw.record_type == RecordType::CGROUP => {
            Event::Cgroup { id: CgroupId(word(&body, 0)?), path: Text::until_nul(body.get(8..)?) }
        }
        _ => return None,
    };
    Some((time, event))
}

/// The record parser trusts two lengths that a damaged file can get wrong.
fn would_panic(raw: &RawEventRecord<'_>, body: &[u8]) -> bool {
    const BUILD_ID_LENGTH_AT: usize = 32;
    let format = raw.parse_info.sample_format;
    match raw.record_type {
        RecordType::MMAP2 if u32::from(raw.misc) & sys::PERF_RECORD_MISC_MMAP_BUILD_ID != 0 => {
            body.get(BUILD_ID_LENGTH_AT).is_some_and(|&len| len > 20)
        }
        RecordType::SAMPLE if format.contains(SampleFormat::CALLCHAIN) => {
            call_chain(format, body).is_none()
        }
        _ => false,
    }
}

/// The parser gives a call chain only a word at a time, which is slow.
fn call_chain(format: SampleFormat, body: &[u8]) -> Option<&[[u8; 8]]> {
    let at = fixed_words(format);
    let (len, rest) = body.as_chunks().0.get(at..)?.split_first()?;
    rest.get(..usize::try_from(u64::from_le_bytes(*len)).ok()?)
}

fn word(body: &[u8], index: usize) -> Option<u64> {
    body.as_chunks().0.get(index).map(|word| u64::from_le_bytes(*word))
}

fn claim(file: &Mmap2FileId) -> Claim {
    match file {
        Mmap2FileId::BuildId(id) => BuildId::new(id).map_or(Claim::None, Claim::BuildId),
        Mmap2FileId::InodeAndVersion(file) if file.inode == 0 => Claim::None,
        Mmap2FileId::InodeAndVersion(file) => Claim::Inode {
            major: file.major,
            minor: file.minor,
            inode: file.inode,
            generation: file.inode_generation,
        },
    }
}

fn namespaces(body: &[u8]) -> Option<Event> {
    // After the ids and a count come pairs of a device and an inode.
    let inode = |index: u32| word(body, 3 + 2 * index as usize).map(|inode| inode as u32);
    let ids = word(body, 0)?;
    let namespaces = Namespaces {
        net: inode(sys::NET_NS_INDEX)?,
        uts: inode(sys::UTS_NS_INDEX)?,
        ipc: inode(sys::IPC_NS_INDEX)?,
        pid: inode(sys::PID_NS_INDEX)?,
        user: inode(sys::USER_NS_INDEX)?,
        mnt: inode(sys::MNT_NS_INDEX)?,
        cgroup: inode(sys::CGROUP_NS_INDEX)?,
        ..Namespaces::default()
    };
    Some(Event::Namespaces { ids: Ids::new(ids as i32, (ids >> 32) as i32), namespaces })
}

fn sample(record: &SampleRecord<'_>, raw: &RawEventRecord<'_>, body: &[u8]) -> Sample {
    let format = raw.parse_info.sample_format;
    let after_cgroup =
        SampleFormat::DATA_PAGE_SIZE | SampleFormat::CODE_PAGE_SIZE | SampleFormat::AUX;
    let ends_with_cgroup =
        format.contains(SampleFormat::CGROUP) && !format.intersects(after_cgroup);
    let cgroup =
        body.last_chunk().filter(|_| ends_with_cgroup).map_or(0, |id| u64::from_le_bytes(*id));
    let mut sample = Sample {
        ids: Ids::new(record.pid.unwrap_or(-1), record.tid.unwrap_or(-1)),
        cpu: record.cpu.unwrap_or(u32::MAX),
        counter: record.id.unwrap_or(0),
        period: record.period.unwrap_or(0),
        cgroup: CgroupId(cgroup),
        in_kernel: record.cpu_mode != CpuMode::User,
        unwound_fully: raw.misc & MISC_UNWOUND_FULLY != 0,
        user_stack: user_stack(record),
        ..Sample::default()
    };
    if format.contains(SampleFormat::CALLCHAIN) {
        read_chain(call_chain(format, body).unwrap_or_default(), &mut sample);
    }
    let has_leaf =
        if sample.in_kernel { sample.kernel_frames > 0 } else { !sample.frames.is_empty() };
    if !has_leaf {
        // A guest's or a hypervisor's address means nothing in our kernel.
        let is_ours = matches!(record.cpu_mode, CpuMode::User | CpuMode::Kernel);
        sample.frames.insert(0, Address(record.ip.filter(|_| is_ours).unwrap_or(0)));
        sample.kernel_frames = sample.in_kernel.into();
    }
    sample
}

fn read_chain(chain: &[[u8; 8]], sample: &mut Sample) {
    let mut context =
        if sample.in_kernel { sys::PERF_CONTEXT_KERNEL } else { sys::PERF_CONTEXT_USER };
    sample.frames.reserve_exact(chain.len());
    for entry in chain.iter().copied().map(u64::from_le_bytes) {
        if entry >= sys::PERF_CONTEXT_MAX {
            context = entry;
        } else if context == sys::PERF_CONTEXT_USER {
            sample.frames.push(Address(entry));
        } else if context == sys::PERF_CONTEXT_KERNEL && sample.kernel_frames == sample.frames.len()
        {
            sample.frames.push(Address(entry));
            sample.kernel_frames += 1;
        }
    }
}

fn user_stack(record: &SampleRecord<'_>) -> Option<Box<UserStack>> {
    let (saved, (memory, used)) = (record.user_regs.as_ref()?, record.user_stack?);
    let registers = Registers {
        ip: saved.get(arch::PERF_IP)?,
        sp: saved.get(arch::PERF_SP)?,
        fp: saved.get(arch::PERF_FP)?,
        link: arch::PERF_LINK.and_then(|link| saved.get(link)).unwrap_or(0),
    };
    let bytes = memory.get(0..memory.len().min(used as usize))?.as_slice().into_owned();
    Some(Box::new(UserStack { registers, bytes }))
}
