//! Makes a long history from a few seconds of an agent's segments.

use crate::{Cgroup, Scratch};

const MINUTE: i64 = 60_000_000_000;
const MINUTES_A_DAY: usize = 1440;
/// 2026-01-01.
const FIRST_DAY: i64 = 1_767_225_600_000_000_000;

impl Scratch {
    /// Replaces the folder's segments with one for each of these minutes of 2026, which are the
    /// given ones in turn.
    pub fn spread_segments(&self, segments: &[String], minutes: impl Iterator<Item = usize>) {
        let originals =
            Vec::from_iter(segments.iter().filter_map(|path| Original::read(self, path)));
        assert!(!originals.is_empty(), "no segment has samples");
        self.sh("rm -rf history/*.data history/index");
        for (minute, original) in minutes.zip(originals.iter().cycle()) {
            let (day, hour) = (1 + minute / MINUTES_A_DAY, minute / 60 % 24);
            let time = format!("202601{day:02}T{hour:02}{:02}", minute % 60);
            let moved = original.moved_to(FIRST_DAY + minute as i64 * MINUTE + MINUTE / 2);
            self.write(&format!("history/{time}00.000Z--{time}59.999Z.data"), moved);
        }
    }

    /// Runs an agent until it has made this file of its folder `index`, however long that takes.
    pub fn sum_up_until(&self, cgroup: &Cgroup, file: &str) {
        let agent = self.start_agent(cgroup, "--max-age 100y --max-size 100G");
        let mut made = 0;
        while !self.path(&format!("history/index/{file}")).metadata().is_ok_and(|it| it.len() > 0) {
            let count = || std::fs::read_dir(self.path("history/index")).map_or(0, Iterator::count);
            let is_done = || self.path(&format!("history/index/{file}")).exists();
            agent.wait_until(file, || count() > made || is_done());
            made = count();
        }
        agent.stop();
    }
}

/// A segment, with the one number in it that gives its samples their time of day.
struct Original {
    bytes: Vec<u8>,
    first_sample: i64,
    offset_at: usize,
}

impl Original {
    /// `None` if it has no samples.
    fn read(scratch: &Scratch, path: &str) -> Option<Self> {
        let first =
            scratch.sh(&format!("{} script --json -i {path} | head -1", crate::binary().display()));
        let first: serde_json::Value = serde_json::from_str(&first).ok()?;
        let (bytes, first_sample) = (scratch.read(path), first["time_ns"].as_i64()?);
        let offset = encoded(first["wall_time_ns"].as_i64()? - first_sample);
        let offset_at = bytes.windows(offset.len()).position(|found| found == offset);
        Some(Self {
            offset_at: offset_at.expect("a segment's first note is not compressed"),
            bytes,
            first_sample,
        })
    }

    fn moved_to(&self, wall_time: i64) -> Vec<u8> {
        let (mut bytes, offset) = (self.bytes.clone(), encoded(wall_time - self.first_sample));
        bytes[self.offset_at..][..offset.len()].copy_from_slice(&offset);
        // The first flush follows its CRC and its length. A CRC changes by the same, whatever else it covers.
        let at = bytes.windows(4).position(|found| found == b"PFCK").unwrap() + 4;
        let length = u64::from_le_bytes(bytes[at + 4..][..8].try_into().unwrap()) as usize;
        let [old, new] =
            [&self.bytes, &bytes].map(|all| crc32fast::hash(&all[at + 12..][..length]));
        bytes[at..]
            .iter_mut()
            .zip((old ^ new).to_le_bytes())
            .for_each(|(byte, change)| *byte ^= change);
        bytes
    }
}

/// As a note has a time of this century.
fn encoded(time: i64) -> [u8; 9] {
    std::array::from_fn(|index| {
        ((2 * time) >> (7 * index)) as u8 & 0x7f | if index < 8 { 0x80 } else { 0 }
    })
}
