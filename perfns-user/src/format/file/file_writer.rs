//! Lays out a perf.data file. After every flush it is one that can be read.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::unix::fs::FileExt;

use zstd::stream::raw::{Encoder as Compressor, InBuffer, Operation, OutBuffer};

use super::features::{self, ATTR_SIZE, Trailer};
use super::{
    DATA_SECTION_AT, FEATURE_BITS_AT, HEADER_SIZE, MAGIC, RECORD_COMPRESSED, RECORD_FINISHED_ROUND,
    checksum,
};
use crate::format::notes::{Note, Packer};
use crate::format::records::{Encoder, RecordBuilder, SampleFields};
use crate::model::{BuildId, CallGraph, Event, RunInfo};
use crate::sys::clock::Time;
use crate::sys::{Text, procfs};

/// Even if it does not compress at all, this much fits one record.
const COMPRESSION_CHUNK: usize = 60 << 10;

pub struct FileWriter {
    file: File,
    run: RunInfo,
    encoder: Encoder,
    compressor: Option<(Compressor<'static>, i32)>,
    /// The kernel's kind of records, which are the ones that perf compresses.
    records: Vec<u8>,
    notes: Packer,
    /// Records that go before those, and that are compressed already if at all.
    ready: Vec<u8>,
    /// All before the data, until the first flush has made its checksum.
    head: Vec<u8>,
    data_offset: u64,
    data_size: u64,
    uncompressed_size: u64,
    last_time: Time,
    sample_times: Option<(Time, Time)>,
    /// The times of the samples that are still to be written.
    reserved: BTreeSet<Time>,
    /// The last time before the last round mark. Readers pass on all up to it at the next.
    round_time: Time,
}

impl FileWriter {
    pub fn new(file: File, run: RunInfo, compression_level: Option<i32>) -> io::Result<Self> {
        let count = run.counters.len() as u64;
        let (entry_size, attrs_at) = (ATTR_SIZE as u64 + 16, HEADER_SIZE + 8 * count);
        let data_offset = attrs_at + count * entry_size;
        let mut head = MAGIC.to_vec();
        let words = |head: &mut Vec<u8>, words: &[u64]| {
            head.extend(words.iter().flat_map(|word| word.to_le_bytes()))
        };
        words(&mut head, &[HEADER_SIZE, entry_size, attrs_at, count * entry_size, data_offset]);
        head.resize(HEADER_SIZE as usize, 0);
        (0..run.counters.len()).for_each(|index| words(&mut head, &[Encoder::id_of(index)]));
        for (index, counter) in run.counters.iter().enumerate() {
            head.extend(features::attr(counter, index, run.call_graph));
            words(&mut head, &[HEADER_SIZE + 8 * index as u64, 8]);
        }
        file.write_all_at(&head, 0)?;

        let has_call_chains = run.call_graph != CallGraph::None;
        Ok(Self {
            file,
            encoder: Encoder {
                weighted_events: (0..run.counters.len())
                    .filter(|&it| run.counters[it].has_weight())
                    .collect(),
                has_call_chains,
                ns_device: procfs::own_namespace("mnt").map_or(0, |(device, _)| device),
            },
            compressor: compression_level
                .map(|level| Compressor::new(level).map(|compressor| (compressor, level)))
                .transpose()?,
            run,
            records: Vec::new(),
            notes: Packer::default(),
            ready: Vec::new(),
            head,
            data_offset,
            data_size: 0,
            uncompressed_size: 0,
            last_time: 0,
            sample_times: None,
            reserved: BTreeSet::new(),
            round_time: 0,
        })
    }

    /// Writes a fact as a note, and any other event as the kernel would. Returns the time that it
    /// was given: times strictly increase, so that readers, which sort by them, keep our order.
    pub fn event(&mut self, time: Time, event: &Event) -> Time {
        let time = self.next_time(time);
        match event {
            Event::Fact(fact) => self.note(&Note::Fact(time, fact.clone())),

            _ => self.encoder.encode(&mut self.records, time, event),
        }
        time
    }

    pub fn sample(&mut self, time: Time, sample: &SampleFields<'_>) {
        let time = self.next_time(time);
        self.encode_sample(time, sample);
    }

    /// Keeps a place in the order for a sample that is written later, and returns its time.
    pub fn reserve(&mut self, time: Time) -> Time {
        let time = self.next_time(time);
        self.reserved.insert(time);
        time
    }

    pub fn reserved_sample(&mut self, time: Time, sample: &SampleFields<'_>) {
        self.reserved.remove(&time);
        self.encode_sample(time, sample);
    }

    fn encode_sample(&mut self, time: Time, sample: &SampleFields<'_>) {
        let (first, last) = self.sample_times.unwrap_or((time, time));
        self.sample_times = Some((first.min(time), last.max(time)));
        self.encoder.sample(&mut self.records, time, sample);
    }

    pub fn note(&mut self, note: &Note) {
        self.notes.add(note, self.compressor.is_some(), &mut self.ready);
    }

    pub fn unflushed_bytes(&self) -> usize {
        self.records.len() + self.ready.len()
    }

    pub fn size(&self) -> u64 {
        self.data_offset + self.data_size
    }

    pub fn file(&self) -> &File {
        &self.file
    }

    /// Copies what has been flushed to the empty file `to`, and goes on there.
    pub fn move_to(&mut self, mut to: File) -> io::Result<()> {
        (&self.file).rewind()?;
        io::copy(&mut (&self.file).take(self.size()), &mut to)?;
        self.file = to;
        Ok(())
    }

    /// After a failure the file holds all up to the last flush, and must not be written further.
    pub fn flush(&mut self) -> io::Result<()> {
        self.notes.flush(self.compressor.is_some(), &mut self.ready);
        if self.unflushed_bytes() == 0 {
            return Ok(());
        }
        self.uncompressed_size += self.unflushed_bytes() as u64;
        if let Some((compressor, _)) = &mut self.compressor {
            compress(compressor, &self.records, &mut self.ready)?;
            self.records.clear();
        }
        if self.reserved.first().is_none_or(|&reserved| reserved > self.round_time) {
            RecordBuilder::new(&mut self.records, RECORD_FINISHED_ROUND, 0);
            self.round_time = self.last_time;
        }
        let checksum =
            checksum::of_flush(&std::mem::take(&mut self.head), &[&self.ready, &self.records]);
        self.ready.splice(..0, checksum);
        let written = self.file.write_all_at(&self.ready, self.size()).and_then(|()| {
            self.file.write_all_at(&self.records, self.size() + self.ready.len() as u64)
        });
        if let Err(error) = written {
            let _ = self.file.set_len(self.size());
            return Err(error);
        }
        self.data_size += self.unflushed_bytes() as u64;
        self.ready.clear();
        self.records.clear();
        self.file.write_all_at(&self.data_size.to_le_bytes(), DATA_SECTION_AT + 8)
    }

    /// Adds the header features. `build_ids` must have no path twice.
    pub fn finish(&mut self, build_ids: &[(Text, BuildId)]) -> io::Result<()> {
        self.flush()?;
        let ratio = (self.uncompressed_size / self.data_size.max(1)).max(1) as u32;
        let compression = self
            .compressor
            .as_ref()
            .map(|(_, level)| [*level as u32, ratio, 2 * COMPRESSION_CHUNK as u32]);
        let sections = features::sections(
            &self.run,
            &Trailer { build_ids, sample_times: self.sample_times, compression },
        );
        let (mut table, mut bits) = (Vec::new(), [0_u8; 32]);
        let mut offset = self.size() + checksum::RECORD_SIZE as u64 + 16 * sections.len() as u64;
        for (&bit, section) in &sections {
            bits[bit as usize / 8] |= 1 << (bit % 8);
            table.extend(
                [offset.to_le_bytes(), (section.len() as u64).to_le_bytes()].as_flattened(),
            );
            offset += section.len() as u64;
        }
        table.extend(sections.into_values().flatten());
        table.splice(..0, checksum::of_features(&bits, &table));
        self.file.write_all_at(&table, self.size())?;
        self.data_size += checksum::RECORD_SIZE as u64;
        self.file.write_all_at(&self.data_size.to_le_bytes(), DATA_SECTION_AT + 8)?;
        self.file.write_all_at(&bits, FEATURE_BITS_AT)
    }

    fn next_time(&mut self, time: Time) -> Time {
        self.last_time = time.max(self.last_time.saturating_add(1));
        self.last_time
    }
}

/// As perf does it: one zstd stream over the whole file, flushed at the end of each record.
fn compress(compressor: &mut Compressor<'_>, records: &[u8], out: &mut Vec<u8>) -> io::Result<()> {
    let mut packed = Vec::with_capacity(usize::from(u16::MAX) - 8);
    for chunk in records.chunks(COMPRESSION_CHUNK) {
        packed.clear();
        let (mut input, mut output) = (InBuffer::around(chunk), OutBuffer::around(&mut packed));
        while input.pos() < chunk.len() {
            compressor.run(&mut input, &mut output)?;
        }
        if compressor.flush(&mut output)? != 0 {
            return Err(io::Error::other("zstd made a chunk larger than its bound"));
        }
        RecordBuilder::new(out, RECORD_COMPRESSED, 0).bytes(&packed);
    }
    Ok(())
}
