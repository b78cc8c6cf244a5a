//! The counter values that a sample of `perf record -e EVENT:S` carries, which the parser misreads.

use std::ops::Range;

use linux_perf_data::linux_perf_event_reader::{RawEventRecord, ReadFormat, SampleFormat};

/// The words of a sample that come before its values and its call chain.
pub(super) fn fixed_words(format: SampleFormat) -> usize {
    let fixed = SampleFormat::IDENTIFIER
        | SampleFormat::IP
        | SampleFormat::TID
        | SampleFormat::TIME
        | SampleFormat::ADDR
        | SampleFormat::ID
        | SampleFormat::STREAM_ID
        | SampleFormat::CPU
        | SampleFormat::PERIOD;
    (format & fixed).bits().count_ones() as usize
}

struct Layout {
    /// All of it, in words.
    words: Range<usize>,
    first_value: usize,
    /// From one value to the next, and from a value to its id.
    stride: usize,
    to_id: usize,
}

fn layout(raw: &RawEventRecord<'_>, words: &[[u8; 8]]) -> Option<Layout> {
    const LOST: ReadFormat = ReadFormat::from_bits_retain(1 << 4);
    let (format, start) = (raw.parse_info.read_format, fixed_words(raw.parse_info.sample_format));
    let count = |fields: ReadFormat| (format & fields).bits().count_ones() as usize;
    let times = count(ReadFormat::TOTAL_TIME_ENABLED | ReadFormat::TOTAL_TIME_RUNNING);
    let stride = 1 + count(ReadFormat::ID | LOST);
    let layout = if format.contains(ReadFormat::GROUP) {
        let (members, first_value) =
            (u16::try_from(u64::from_le_bytes(*words.get(start)?)).ok()?, start + 1 + times);
        Layout {
            words: start..first_value + usize::from(members) * stride,
            first_value,
            stride,
            to_id: 1,
        }
    } else {
        Layout {
            words: start..start + stride + times,
            first_value: start,
            stride: stride + times,
            to_id: 1 + times,
        }
    };
    (layout.words.end <= words.len()).then_some(layout)
}

/// The sample's body without them.
pub(super) fn without_counter_values(raw: &RawEventRecord<'_>, body: &[u8]) -> Option<Vec<u8>> {
    let words = layout(raw, body.as_chunks().0)?.words;
    Some([&body[..8 * words.start], &body[8 * words.end..]].concat())
}

/// The id and the value of each counter. Without ids they say nothing.
pub fn counter_values(raw: &RawEventRecord<'_>) -> Vec<(u64, u64)> {
    let info = &raw.parse_info;
    if !info.sample_format.contains(SampleFormat::READ)
        || !info.read_format.contains(ReadFormat::ID)
    {
        return Vec::new();
    }
    let body = raw.data.as_slice();
    let words = body.as_chunks().0;
    let Some(layout) = layout(raw, words) else { return Vec::new() };
    let counters = words[layout.first_value..layout.words.end].chunks_exact(layout.stride);
    counters
        .map(|counter| (u64::from_le_bytes(counter[layout.to_id]), u64::from_le_bytes(counter[0])))
        .collect()
}
