//! The names of the recordings in an agent's folder. A name says which time its recording covers.

use std::io;
use std::path::{Path, PathBuf};

use jiff::Timestamp;

/// The store's folder within the agent's.
pub const STORE: &str = "store";
const TIME_FORMAT: &str = "%Y%m%dT%H%M%S%.3fZ";
const OPEN: &str = "open";

/// Times are nanoseconds since 1970, rounded outward to milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Segment {
    pub start: i64,
    /// `None` while it is being written, or if its agent was killed.
    pub end: Option<i64>,
}

impl Segment {
    const MILLISECOND: i64 = 1_000_000;

    pub fn starting(time: i64) -> Self {
        Self { start: time - time.rem_euclid(Self::MILLISECOND), end: None }
    }

    pub fn ended(self, time: i64) -> Self {
        Self { end: Some(Self::starting(time.max(self.start)).start + Self::MILLISECOND), ..self }
    }

    pub fn name(self) -> String {
        let format = |time: i64| {
            Timestamp::from_nanosecond(time.into())
                .unwrap_or_default()
                .strftime(TIME_FORMAT)
                .to_string()
        };
        format!("{}--{}.data", format(self.start), self.end.map_or_else(|| OPEN.into(), format))
    }

    fn parse(name: &str) -> Option<Self> {
        let time = |text| {
            let utc = jiff::civil::DateTime::strptime(TIME_FORMAT, text)
                .ok()?
                .to_zoned(jiff::tz::TimeZone::UTC)
                .ok()?;
            i64::try_from(utc.timestamp().as_nanosecond()).ok()
        };
        let (start, end) = name.strip_suffix(".data")?.split_once("--")?;
        Some(Self { start: time(start)?, end: if end == OPEN { None } else { Some(time(end)?) } })
            .filter(|segment| segment.name() == name)
    }

    pub fn overlaps(self, since: Option<i64>, until: Option<i64>) -> bool {
        until.is_none_or(|until| self.start < until)
            && since.zip(self.end).is_none_or(|(since, end)| since < end)
    }

    pub fn path_in(self, folder: &Path) -> PathBuf {
        folder.join(self.name())
    }
}

/// Oldest first.
pub fn list(folder: &Path) -> io::Result<Vec<Segment>> {
    let entries = std::fs::read_dir(folder)?.flatten();
    let mut segments: Vec<_> =
        entries.filter_map(|entry| Segment::parse(entry.file_name().to_str()?)).collect();
    // One that is renamed during the listing can show under both names.
    segments.sort_by_key(|segment| (segment.start, segment.end.is_none()));
    segments.dedup_by_key(|segment| segment.start);
    Ok(segments)
}

/// Those that have gone count as empty.
pub fn bytes(folder: &Path, segments: &[Segment]) -> u64 {
    segments
        .iter()
        .filter_map(|segment| segment.path_in(folder).metadata().ok())
        .map(|file| file.len())
        .sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_back_its_times() {
        let open = Segment::starting(1_798_181_099_123_456_789);
        assert_eq!(open.name(), "20261225T064459.123Z--open.data");
        let closed = open.ended(open.start + 60_000_000_000);
        assert_eq!(
            [open, closed].map(|segment| Segment::parse(&segment.name())),
            [Some(open), Some(closed)]
        );
        assert!(
            closed.overlaps(Some(open.start + 60_000_000_000), None)
                && !closed.overlaps(closed.end, None)
        );
    }
}
