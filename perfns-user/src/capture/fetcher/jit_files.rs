//! Reads what has been added to a perf map or a jitdump since the last look.

use std::fs::File;
use std::io::Seek;
use std::os::unix::fs::FileExt;

use bstr::ByteSlice;
use linux_perf_data::jitdump::{JitDumpReader, JitDumpRecord};
use rustc_hash::FxHashMap;
use rustix::fs::fstat;

use crate::clock;
use crate::ids::{Address, Time};
use crate::symbols::JitEntry;
use crate::text::Text;

const MAX_NAME: usize = 1024;
/// The most that one look reads.
const MAX_READ: u64 = 64 << 20;
const MAX_DUMP_RECORD: u32 = 16 << 20;

pub struct Line {
    start: u64,
    size: u32,
    name: Text,
    time: Option<Time>,
}

impl Line {
    fn new(start: u64, size: u64, name: &[u8], time: Option<Time>) -> Option<Self> {
        let size = u32::try_from(size).ok().filter(|&size| size > 0 && !name.is_empty())?;
        Some(Self { start, size, name: name[..name.len().min(MAX_NAME)].into(), time })
    }

    /// Reads `START SIZE NAME`, with the numbers in hexadecimal.
    pub fn from_perf_map(line: &[u8]) -> Option<Self> {
        let hex = |digits: &[u8]| {
            u64::from_str_radix(digits.to_str().ok()?.trim_start_matches("0x"), 16).ok()
        };
        let (start, rest) = line.trim_ascii().split_once_str(" ")?;
        let (size, name) = rest.trim_ascii_start().split_once_str(" ")?;
        Self::new(hex(start)?, hex(size)?, name.trim_ascii_start(), None)
    }

    pub fn into_entry(self, serial: u32, not_before: Time, by: Time) -> JitEntry {
        // Equal times would claim to be exact.
        let (not_before, by) =
            self.time.map_or((not_before, by.max(not_before + 1)), |time| (time, time));
        JitEntry {
            serial,
            start: Address(self.start),
            size: self.size,
            name: self.name,
            not_before,
            by,
        }
    }
}

pub struct PerfMap {
    file: File,
    /// How far it has been read, which is always to the end of a line.
    position: u64,
    /// The bytes before `position`. If they change, the file was rewritten rather than added to.
    last_bytes: Vec<u8>,
    /// The size and the time of change as of the last look.
    seen: (i64, i64),
}

impl PerfMap {
    pub fn new(file: File) -> Self {
        Self { file, position: 0, last_bytes: Vec::new(), seen: (0, 0) }
    }

    pub fn is_deleted(&self) -> bool {
        fstat(&self.file).is_ok_and(|stat| stat.st_nlink == 0)
    }

    /// The new lines, and when the file was last written.
    pub fn read(&mut self, has_exited: bool) -> Option<(Vec<Line>, i64)> {
        let stat = fstat(&self.file).ok()?;
        let now = (stat.st_size, clock::changed(&stat));
        if std::mem::replace(&mut self.seen, now) == now {
            return None;
        }
        let mut before = vec![0; self.last_bytes.len()];
        let reread =
            self.file.read_exact_at(&mut before, self.position - self.last_bytes.len() as u64);
        if reread.is_err() || before != self.last_bytes {
            // After the exit, that is the work of the next process to have this pid.
            if has_exited {
                return None;
            }
            self.position = 0;
            self.last_bytes.clear();
        }
        let mut new =
            vec![0; (stat.st_size as u64).saturating_sub(self.position).min(MAX_READ) as usize];
        self.file.read_exact_at(&mut new, self.position).ok()?;
        let whole_lines = &new[..=new.rfind_byte(b'\n')?];
        self.position += whole_lines.len() as u64;
        self.last_bytes = whole_lines[whole_lines.len().saturating_sub(256)..].to_vec();
        Some((whole_lines.lines().filter_map(Line::from_perf_map).collect(), now.1))
    }
}

pub struct JitDump {
    file: File,
    /// `None` until the header is there.
    reader: Option<JitDumpReader<File>>,
    /// How far the process's time namespace is ahead.
    clock_shift: i64,
    /// For records that move code, which give only its index.
    names: FxHashMap<u64, Text>,
}

impl JitDump {
    pub fn new(file: File, clock_shift: i64) -> Self {
        Self { file, reader: None, clock_shift, names: FxHashMap::default() }
    }

    pub fn read(&mut self) -> Vec<Line> {
        let mut lines = Vec::new();
        self.read_into(&mut lines);
        lines
    }

    fn read_into(&mut self, lines: &mut Vec<Line>) -> Option<()> {
        const HEADER_SIZES: std::ops::RangeInclusive<u32> = 40..=4096;
        const RECORD_HEADER_SIZE: u32 = 16;
        const USES_CYCLE_COUNTER: u64 = 1;
        if self.reader.is_none() {
            // The reader believes the sizes that it is told.
            let mut header_size = [0; 4];
            self.file
                .read_exact_at(&mut header_size, 8)
                .ok()
                .filter(|()| HEADER_SIZES.contains(&u32::from_le_bytes(header_size)))?;
            self.file.rewind().ok()?;
            self.reader = JitDumpReader::new(self.file.try_clone().ok()?).ok();
        }
        let reader = self.reader.as_mut()?;
        let has_our_clock = reader.header().flags & USES_CYCLE_COUNTER == 0;
        let stop_at = reader.next_record_offset() + 16 * MAX_READ;
        while reader.next_record_offset() < stop_at && lines.len() < 1 << 20 {
            reader.next_record_header().ok()?.filter(|header| {
                (RECORD_HEADER_SIZE..=MAX_DUMP_RECORD).contains(&header.total_size)
            })?;
            let record = reader.next_record().ok()??;
            let time = record
                .timestamp
                .checked_add_signed(-self.clock_shift)
                .filter(|&time| has_our_clock && time > 0 && time <= clock::now());
            if !matches!(record.record_type.0, 0 | 1) {
                continue;
            }
            match record.parse() {
                Ok(JitDumpRecord::CodeLoad(load)) => {
                    let line = Line::new(
                        load.code_addr,
                        load.code_bytes.len() as u64,
                        &load.function_name.as_slice(),
                        time,
                    );
                    self.names
                        .extend(line.as_ref().map(|line| (load.code_index, line.name.clone())));
                    lines.extend(line);
                }
                Ok(JitDumpRecord::CodeMove(moved)) => {
                    let name = self.names.get(&moved.code_index);
                    lines.extend(name.and_then(|name| {
                        Line::new(moved.new_code_addr, moved.code_size, name.as_bytes(), time)
                    }));
                }
                _ => {}
            }
        }
        Some(())
    }
}
