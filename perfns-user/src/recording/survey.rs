//! A first pass over a perf.data file: checks every size that the parser would believe, finds
//! where the sound part ends, and gathers the notes.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, bail, ensure};
use zstd::stream::raw::{Decoder, InBuffer, Operation, OutBuffer};

use super::notes::{self, NewerVersion, Note};
use super::{
    Catalog, DATA_SECTION_AT, FEATURE_BITS_AT, HEADER_SIZE, MAGIC, RECORD_COMPRESSED,
    RECORD_FINISHED_ROUND, RECORD_NOTES,
};
use crate::perf;

const PIPE_HEADER_SIZE: u64 = 16;
const MAX_EVENTS: u64 = 4096;
const MAX_FEATURE_BYTES: u64 = 256 << 20;
/// The parser holds two rounds in memory.
const MAX_UNPACKED_ROUND: u64 = 256 << 20;

const FEATURE_EVENT_DESCRIPTIONS: u32 = 12;
const RECORD_TRACING_DATA: u32 = 66;
const RECORD_AUXTRACE: u32 = 71;
const RECORD_FEATURE: u32 = 80;
const RECORD_COMPRESSED_PADDED: u32 = 83;

pub struct Survey {
    /// What the parser is shown in place of the file's own header. It is 16 bytes in pipe mode.
    pub header: Vec<u8>,
    /// Where the parser must stop reading.
    pub end: u64,
    pub catalog: Catalog,
    /// Why only a part of the file can be read.
    pub damage: Option<String>,
}

fn word(bytes: &[u8], at: u64) -> u64 {
    bytes
        .get(at as usize..)
        .and_then(<[u8]>::first_chunk)
        .map_or(0, |word| u64::from_le_bytes(*word))
}

fn read_header(file: &File) -> Result<Vec<u8>> {
    let len = file.metadata()?.len();
    ensure!(len > 0, "it is empty: record it again");
    let mut header = vec![0; len.min(HEADER_SIZE) as usize];
    file.read_exact_at(&mut header, 0)?;
    ensure!(
        !header.starts_with(b"2ELIFREP"),
        "it comes from a big-endian machine: read it with perf"
    );
    ensure!(
        header.starts_with(&MAGIC),
        "it is not a perf.data file: give one that `perfns-user record` or `perf record` wrote"
    );
    if word(&header, 8) == PIPE_HEADER_SIZE {
        header.truncate(PIPE_HEADER_SIZE as usize);
        return Ok(header);
    }
    let (attr_size, attrs_at, attrs_size) =
        (word(&header, 16), word(&header, 24), word(&header, 32));
    let is_sound = len >= HEADER_SIZE
        && (64..=4096).contains(&attr_size)
        && (1..=MAX_EVENTS).contains(&(attrs_size / attr_size))
        && attrs_at.saturating_add(attrs_size) <= len
        && word(&header, DATA_SECTION_AT) <= len;
    ensure!(
        is_sound,
        "its header is damaged or cut short: copy the file again, or record it again"
    );
    Ok(header)
}

pub fn survey(file: &File) -> Result<Survey> {
    let (mut header, len) = (read_header(file)?, file.metadata()?.len());
    let mut catalog = Catalog::default();
    if header.len() as u64 == PIPE_HEADER_SIZE {
        let (end, damage) = walk(file, PIPE_HEADER_SIZE, len, &mut |note| catalog.add(note))?;
        return Ok(Survey { header, end, catalog, damage });
    }
    let (data_at, stated) = (word(&header, DATA_SECTION_AT), word(&header, DATA_SECTION_AT + 8));
    // A perf that is killed leaves the size at 0.
    let stated_end = if stated == 0 { len } else { data_at.saturating_add(stated) };
    let (end, mut damage) =
        walk(file, data_at, stated_end.min(len), &mut |note| catalog.add(note))?;
    if stated_end > len {
        damage = Some(format!("it is cut short at byte {len}"));
    } else if damage.is_none() && (stated == 0 || (catalog.start.is_some() && !catalog.has_ended)) {
        damage = Some("its recorder did not finish it".into());
    }
    if end != stated_end || stated == 0 || !features_are_sound(file, &header, end, len) {
        header[FEATURE_BITS_AT as usize..].fill(0);
        damage = damage.or_else(|| Some("its header features are cut short or damaged".into()));
    }
    header[DATA_SECTION_AT as usize + 8..][..8].copy_from_slice(&(end - data_at).to_le_bytes());
    // The list of event types is long retired.
    header[DATA_SECTION_AT as usize + 16..][..16].fill(0);
    Ok(Survey { header, end: len, catalog, damage })
}

/// Cuts a file that was not finished back to its sound part, and makes its header agree.
pub fn seal(file: &File) -> Result<()> {
    let (header, len) = (read_header(file)?, file.metadata()?.len());
    let data_at = word(&header, DATA_SECTION_AT);
    let stated_end = data_at.saturating_add(word(&header, DATA_SECTION_AT + 8));
    let (end, _) = walk(file, data_at, stated_end.min(len), &mut |_| {})?;
    if end != stated_end
        || header[FEATURE_BITS_AT as usize..] == [0; 32]
        || !features_are_sound(file, &header, end, len)
    {
        file.write_all_at(&(end - data_at).to_le_bytes(), DATA_SECTION_AT + 8)?;
        file.write_all_at(&[0; 32], FEATURE_BITS_AT)?;
        file.set_len(end)?;
    }
    Ok(())
}

/// Returns where the last sound record ends, and what was wrong if that is before `end`.
fn walk(
    mut file: &File,
    start: u64,
    end: u64,
    each: &mut dyn FnMut(Note),
) -> Result<(u64, Option<String>)> {
    file.seek(SeekFrom::Start(start))?;
    let mut walker = Walker {
        reader: BufReader::with_capacity(1 << 16, file),
        body: Vec::new(),
        decoder: None,
        unpacked: 0,
    };
    let mut position = start;
    while position < end {
        match walker.record(end - position, each) {
            Ok(size) => position += size,
            Err(error) if error.is::<NewerVersion>() => return Err(error),
            Err(error) => {
                return Ok((
                    position,
                    Some(format!("it is damaged at byte {position}: {error:#}")),
                ));
            }
        }
    }
    Ok((position, None))
}

struct Walker<'a> {
    reader: BufReader<&'a File>,
    body: Vec<u8>,
    decoder: Option<(Decoder<'static>, Vec<u8>)>,
    /// In this round.
    unpacked: u64,
}

impl Walker<'_> {
    fn record(&mut self, room: u64, each: &mut dyn FnMut(Note)) -> Result<u64> {
        let mut header = [0; perf::HEADER_SIZE];
        self.reader.read_exact(&mut header).context("a record is cut short")?;
        let (kind, _, size) = perf::split_header(header);
        ensure!(
            kind != 0 && size >= perf::HEADER_SIZE && size as u64 <= room,
            "a record's size is {size}"
        );
        let body_size = size - perf::HEADER_SIZE;
        if kind < RECORD_NOTES {
            self.reader.seek_relative(body_size as i64)?;
            return Ok(size as u64);
        }
        self.body.resize(body_size, 0);
        self.reader.read_exact(&mut self.body)?;
        match kind {
            RECORD_NOTES => notes::unpack(&self.body, each)?,
            RECORD_FINISHED_ROUND => self.unpacked = 0,
            RECORD_COMPRESSED => self.unpack(0..body_size)?,
            RECORD_COMPRESSED_PADDED => {
                self.unpack(8..(word(&self.body, 0) as usize).saturating_add(8))?
            }
            RECORD_FEATURE if word(&self.body, 0) as u32 == FEATURE_EVENT_DESCRIPTIONS => {
                ensure!(
                    self.body.get(8..).and_then(check_event_descriptions).is_some(),
                    "the list of events is malformed"
                );
            }
            RECORD_AUXTRACE | RECORD_TRACING_DATA => {
                bail!("it holds trace data, which perfns does not read")
            }
            _ => {}
        }
        Ok(size as u64)
    }

    fn unpack(&mut self, part: std::ops::Range<usize>) -> Result<()> {
        let packed = self.body.get(part).context("a compressed record is cut short")?;
        let (decoder, scratch) = match &mut self.decoder {
            Some(decoder) => decoder,
            empty => empty.insert((Decoder::new()?, vec![0; 1 << 17])),
        };
        let mut input = InBuffer::around(packed);
        loop {
            let mut output = OutBuffer::around(&mut scratch[..]);
            decoder.run(&mut input, &mut output)?;
            self.unpacked += output.pos() as u64;
            ensure!(
                self.unpacked <= MAX_UNPACKED_ROUND,
                "one round unpacks to more than {} MiB",
                MAX_UNPACKED_ROUND >> 20
            );
            if output.pos() < output.capacity() && input.pos() == packed.len() {
                return Ok(());
            }
        }
    }
}

fn features_are_sound(file: &File, header: &[u8], table_at: u64, len: u64) -> bool {
    let bits = &header[FEATURE_BITS_AT as usize..];
    let (mut budget, present) =
        (MAX_FEATURE_BYTES, (0..256).filter(|&bit| bits[bit as usize / 8] >> (bit % 8) & 1 == 1));
    let mut check = |index: u64, feature: u32| -> io::Result<bool> {
        let mut entry = [0; 16];
        file.read_exact_at(&mut entry, table_at + 16 * index)?;
        let (offset, size) = (word(&entry, 0), word(&entry, 8));
        if offset.saturating_add(size) > len || size > budget {
            return Ok(false);
        }
        budget -= size;
        let mut section =
            vec![0; if feature == FEATURE_EVENT_DESCRIPTIONS { size as usize } else { 0 }];
        file.read_exact_at(&mut section, offset)?;
        Ok(feature != FEATURE_EVENT_DESCRIPTIONS || check_event_descriptions(&section).is_some())
    };
    (0..).zip(present).all(|(index, feature)| check(index, feature).unwrap_or(false))
}

/// The parser reserves memory by the counts in here.
fn check_event_descriptions(mut section: &[u8]) -> Option<()> {
    let number =
        |rest: &mut &[u8]| Some(u32::from_le_bytes(rest.split_off(..4)?.try_into().ok()?) as usize);
    let (count, attr_size) = (number(&mut section)?, number(&mut section)?);
    if !(1..=MAX_EVENTS).contains(&(count as u64)) || attr_size < 64 {
        return None;
    }
    for _ in 0..count {
        let attr = section.split_off(..attr_size)?;
        (number(&mut &attr[4..])? == attr_size).then_some(())?;
        let (ids, name_size) = (number(&mut section)?, number(&mut section)?);
        section.split_off(..name_size + 8 * ids)?;
    }
    Some(())
}
