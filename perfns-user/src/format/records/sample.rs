//! Reads a sample record. The parser takes several times as long over its fixed fields, so it is
//! asked only for the stack copy, which lies behind fields of varying size.

use byteorder::LittleEndian;
use linux_perf_data::linux_perf_event_reader::{
    CpuMode, RawEventRecord, SampleFormat, SampleRecord,
};
use perf_event_open_sys::bindings as sys;

use super::{MISC_UNWOUND_FULLY, MISC_WAIT_SHIFT, MISC_WAKING};
use crate::model::{Address, CgroupId, Ids, RawSample, StackCopy, UserStack, WaitReason, Waking};
use crate::sys::clock::Time;
use crate::sys::{Pid, arch};

/// With the raw data that it has, if any.
pub fn sample_with_data<'a>(
    raw: &RawEventRecord<'_>,
    body: &'a [u8],
) -> Option<(Time, RawSample, &'a [u8])> {
    let (format, mut words) = (raw.parse_info.sample_format, body.as_chunks::<8>().0);
    let mut field = |field, absent| match format.contains(field) {
        true => words.split_off_first().map(|word| u64::from_le_bytes(*word)),
        false => Some(absent),
    };
    let identifier = field(SampleFormat::IDENTIFIER, 0)?;
    let ip = field(SampleFormat::IP, 0)?;
    let ids = field(SampleFormat::TID, u64::MAX)?;
    let time = field(SampleFormat::TIME, 0)?;
    field(SampleFormat::ADDR, 0)?;
    let perf_event = field(SampleFormat::ID, identifier)?;
    field(SampleFormat::STREAM_ID, 0)?;
    let cpu = field(SampleFormat::CPU, u64::MAX)? as u32;
    let period = field(SampleFormat::PERIOD, 0)?;
    let chain_len = field(SampleFormat::CALLCHAIN, 0)?;
    let (chain, rest) = words.split_at_checked(usize::try_from(chain_len).ok()?)?;
    // Its size comes first.
    let data = rest.as_flattened().get(4..).filter(|_| format.contains(SampleFormat::RAW));

    let after_cgroup =
        SampleFormat::DATA_PAGE_SIZE | SampleFormat::CODE_PAGE_SIZE | SampleFormat::AUX;
    let ends_with_cgroup =
        format.contains(SampleFormat::CGROUP) && !format.intersects(after_cgroup);
    let cgroup =
        body.last_chunk().filter(|_| ends_with_cgroup).map_or(0, |id| u64::from_le_bytes(*id));
    let mode = CpuMode::from_misc(raw.misc);
    let mut sample = RawSample {
        ids: Ids::new(ids as i32, (ids >> 32) as i32),
        cpu,
        perf_event,
        period,
        wait: WaitReason::ALL
            .get(usize::from(raw.misc >> MISC_WAIT_SHIFT & 7).wrapping_sub(1))
            .copied(),
        cgroup: CgroupId(cgroup),
        in_kernel: mode != CpuMode::User,
        unwound_fully: raw.misc & MISC_UNWOUND_FULLY != 0,
        user_stack: format.contains(SampleFormat::STACK_USER).then(|| user_stack(raw)).flatten(),
        ..RawSample::default()
    };
    let weight = rest.first().filter(|_| format.contains(SampleFormat::WEIGHT));
    let weight = weight.map(|word| u64::from_le_bytes(*word));
    if raw.misc & MISC_WAKING != 0 {
        let wakes = weight.map(|tid| Waking::Wakes(Pid(tid as i32)));
        sample.waking = sample.wait.map_or(wakes, |_| Some(Waking::WasWoken));
    }
    // Only a sample of memory has a weight for no other reason.
    sample.memory_id =
        weight.filter(|_| sample.wait.is_none() && sample.waking.is_none()).unwrap_or(0);
    if sample.wait.is_some() {
        // Without a weight, the wait ended at the sample's time.
        let age = weight.unwrap_or(period);
        sample.wait_began_at = if age == 0 { 0 } else { time.saturating_sub(age) };
    }
    read_chain(chain, &mut sample);
    let has_leaf =
        if sample.in_kernel { sample.kernel_frames > 0 } else { !sample.frames.is_empty() };
    if !has_leaf {
        // A guest's or a hypervisor's address means nothing in our kernel.
        let is_ours = matches!(mode, CpuMode::User | CpuMode::Kernel);
        sample.frames.insert(0, Address(if is_ours { ip } else { 0 }));
        sample.kernel_frames = sample.in_kernel.into();
    }
    if let Some(stack) = &sample.user_stack {
        // With a precise event, the sample's own address is better than the saved register.
        sample.frames.push(Address(stack.cursor.place));
        sample.frames.truncate(sample.kernel_frames + 1);
    }
    Some((time, sample, data.unwrap_or_default()))
}

fn read_chain(chain: &[[u8; 8]], sample: &mut RawSample) {
    let mut context =
        if sample.in_kernel { sys::PERF_CONTEXT_KERNEL } else { sys::PERF_CONTEXT_USER };
    // At least one entry is a mark, not a frame.
    sample.frames.reserve_exact(chain.len().saturating_sub(1));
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

fn user_stack(raw: &RawEventRecord<'_>) -> Option<Box<UserStack>> {
    // The fields after it are left unread, since newer kernels change them.
    let mut layout = raw.parse_info;
    layout.sample_format &=
        SampleFormat::from_bits_truncate(2 * SampleFormat::STACK_USER.bits() - 1)
            | SampleFormat::IDENTIFIER;
    let record = SampleRecord::parse::<LittleEndian>(raw.data, raw.misc, &layout).ok()?;
    let (saved, (memory, used)) = (record.user_regs.as_ref()?, record.user_stack?);
    let cursor = arch::innermost_frame(|number| saved.get(number));
    let bytes = memory.get(0..memory.len().min(used as usize))?.as_slice();
    let memory = StackCopy::new(cursor.sp(), &bytes);
    Some(Box::new(UserStack::new(cursor, memory)))
}
