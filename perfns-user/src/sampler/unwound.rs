//! The samples that the sample program has written itself, with their user stacks.

use std::sync::Arc;

use linux_perf_data::linux_perf_event_reader::RawEventRecord;
use perfns_common::memory::MemoryHead;
use perfns_common::unwind::{ChainHead, ResumeRecord, STACK_PAGE, epoch_of, stack_kind, taken_by};
use perfns_common::wait::WaitHead;
use rustc_hash::FxHashMap;

use crate::format::records;
use crate::model::{
    Address, Event, Measure, RawSample, SampledCode, SampledWalks, SentCode, StackCopy, UserStack,
    Wait,
};
use crate::sys::clock::Time;
use crate::sys::split;

/// Puts together the records of one ring.
#[derive(Default)]
pub struct Assembler {
    /// For the next sample.
    unfinished: Option<Box<UserStack>>,
    walks: SampledWalks,
    /// The user stack of the next wait, or sample of memory.
    of_wait: Option<RawSample>,
    epoch: u64,
    /// By slot, with their addresses.
    pages: FxHashMap<u32, (u64, Arc<[u8]>)>,
}

impl Assembler {
    pub fn add(&mut self, record: &RawEventRecord<'_>) -> Option<(Time, Event)> {
        let body = record.data.as_slice();
        let (time, sample, mut data) = records::sample_with_data(record, &body)?;
        if let Some((stack_kind::BATCH, mut rest)) = split::<u32>(data) {
            // Only the last record of a batch can be a sample. perf pads the data with under 8 bytes.
            loop {
                let (len, after) = split::<u32>(rest)?;
                (data, rest) = after.split_at_checked(len as usize)?;
                if rest.len() < 8 {
                    break;
                }
                self.keep_for_next_sample(split(data)?.0, data);
            }
        }
        self.take(time, sample, data)
    }

    fn take(&mut self, time: Time, mut sample: RawSample, data: &[u8]) -> Option<(Time, Event)> {
        let (kind, _) = split::<u32>(data)?;
        if kind == stack_kind::RUNTIME_CODE {
            return Some((time, Event::RuntimeCode(Box::new(SentCode::read(sample.ids, data)?))));
        }
        if kind == stack_kind::WAIT {
            let (WaitHead { has_chain, woken, lengths, .. }, _) = split(data)?;
            let unwound = self.of_wait.take().filter(|_| has_chain != 0);
            // A wait without its stack still has its time, but a waker has nothing else.
            let sample = unwound.or((woken == 0).then_some(sample))?;
            // The woken thread may have run, and been written, while its waker was being unwound.
            let time = if woken == 0 { time } else { lengths[0] };
            return Some((time, Event::Resumed(Box::new(Wait::read(&mut &*data, sample)?))));
        }
        if matches!(kind, stack_kind::MEMORY | stack_kind::ALLOCATION | stack_kind::OBJECT) {
            let (MemoryHead { has_chain, bytes, id, .. }, _) = split(data)?;
            let mut sample = self.of_wait.take().filter(|_| has_chain != 0).unwrap_or(sample);
            // The kernel's frames are those of our own interrupt.
            sample.frames.drain(..std::mem::take(&mut sample.kernel_frames));
            sample.frames.resize(sample.frames.len().max(1), Address(0));
            let sample = RawSample {
                period: bytes.max(1),
                memory_id: if kind == stack_kind::OBJECT { 0 } else { id },
                object_type: (kind == stack_kind::OBJECT).then_some(Address(id)),
                perf_event: 0,
                in_kernel: false,
                ..sample
            };
            let measure = match (kind, bytes) {
                (stack_kind::ALLOCATION | stack_kind::OBJECT, _) => Measure::Allocations,
                (_, 0) => Measure::KillRequests,
                _ => Measure::Memory,
            };
            return Some((time, Event::Allocated(measure, Box::new(sample))));
        }
        if !matches!(kind, stack_kind::WHOLE | stack_kind::CUT | stack_kind::UNFINISHED) {
            self.keep_for_next_sample(kind, data);
            return None;
        }
        self.enter(epoch_of(time));
        let (ChainHead { len, perf_event, period, walks, is_of_own_work, taken_by, .. }, entries) =
            split(data)?;
        let entries = entries.as_chunks().0.get(..len as usize)?;
        sample.frames.truncate(sample.kernel_frames);
        if is_of_own_work != 0 && sample.kernel_frames > 0 {
            sample.frames.insert(0, Address::OWN_WORK);
            sample.kernel_frames += 1;
        }
        sample.frames.reserve_exact(entries.len());
        sample.frames.extend(entries.iter().map(|entry| Address(u64::from_le_bytes(*entry))));
        (sample.perf_event, sample.period) = (perf_event, period);
        sample.unwound_fully = kind == stack_kind::WHOLE;
        sample.user_stack = self.unfinished.take().filter(|_| kind == stack_kind::UNFINISHED);
        // Any earlier walks are of samples that perf had to write.
        let mut sampled = std::mem::take(&mut self.walks);
        sampled.walks.drain(..sampled.walks.len().saturating_sub(walks as usize));
        sample.walks = (walks != 0).then(|| Box::new(sampled));
        if taken_by == taken_by::WAIT {
            self.of_wait = Some(sample);
            return None;
        }
        Some((time, Event::Sample(sample)))
    }

    fn keep_for_next_sample(&mut self, kind: u32, data: &[u8]) -> Option<()> {
        match kind {
            stack_kind::RESUME => {
                let (ResumeRecord { code, offset, instructions, epoch, cursor, .. }, _) =
                    split(data)?;
                self.enter(epoch);
                let lacking = (code != 0).then_some((code, offset));
                let code = (instructions != 0)
                    .then(|| SampledCode { key: instructions, ..SampledCode::default() });
                let memory = StackCopy::default();
                self.unfinished = Some(Box::new(UserStack { cursor, memory, lacking, code }));
            }
            stack_kind::CODE_PAGE => {
                let ([_, address], bytes) = split::<[u64; 2]>(data)?;
                let code = self.unfinished.as_mut()?.code.as_mut()?;
                if code.bytes.is_empty() {
                    code.start = address;
                }
                code.bytes.extend(bytes.get(..STACK_PAGE)?);
            }
            stack_kind::RUNTIME_FRAMES | stack_kind::POINTERS | stack_kind::SPANS => {
                self.walks.add(data)?
            }
            _ => {
                let ([_, slot], rest) = split::<[u32; 2]>(data)?;
                let (address, bytes) = split::<u64>(rest)?;
                if kind == stack_kind::PAGE {
                    self.pages.insert(slot, (address, bytes.get(..STACK_PAGE)?.into()));
                }
                let (_, page) = self.pages.get(&slot).filter(|(at, _)| *at == address)?;
                self.unfinished.as_mut()?.memory.push(address, page.clone());
            }
        }
        Some(())
    }

    fn enter(&mut self, epoch: u64) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.pages.clear();
        }
    }
}
