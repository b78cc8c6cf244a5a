//! The flags of the commands that read recordings.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use jiff::{Timestamp, Zoned, civil};

use super::selection_flags::parse_pid;
use crate::containers;
use crate::profile::{Filter, SymbolOptions};
use crate::replay::Replay;
use crate::sys::Pid;

/// Reads `10m` (ago), `14:05` (the last such time), `now`, or ISO 8601, as nanoseconds since 1970.
pub fn parse_time(text: &str) -> Result<i64, String> {
    time_from(text.trim(), &Zoned::now()).ok_or_else(|| {
        "give a time such as 10m (ago), 14:05, 2026-03-01T14:05 or 2026-03-01T14:05:00Z".into()
    })
}

fn time_from(text: &str, now: &Zoned) -> Option<i64> {
    let ago = || {
        now.timestamp()
            .checked_sub(
                humantime::parse_duration(text.trim_start_matches('-').trim_end_matches(" ago"))
                    .ok()?,
            )
            .ok()
    };
    let local = || {
        Some(
            text.parse::<civil::DateTime>()
                .ok()?
                .to_zoned(now.time_zone().clone())
                .ok()?
                .timestamp(),
        )
    };
    let time_of_day = || {
        let today = now
            .with()
            .time(format!("{text:0>5}").parse().ok().filter(|_| text.contains(':'))?)
            .build()
            .ok()?;
        Some(if today > *now { today.yesterday().ok()? } else { today }.timestamp())
    };
    let time = if text == "now" { Some(now.timestamp()) } else { text.parse::<Timestamp>().ok() };
    time.or_else(local).or_else(time_of_day).or_else(ago)?.as_nanosecond().try_into().ok()
}

#[derive(Args, Clone, Debug)]
pub struct InputFlags {
    /// A recording, an agent's folder, or - for standard input
    #[arg(short, long, value_name = "FILE|DIR", default_value = "perf.data")]
    pub input: PathBuf,
    #[command(flatten)]
    pub reading: ReadingFlags,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Samples and symbols")]
pub struct ReadingFlags {
    /// From this time: 10m (ago), 14:05, or ISO 8601
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    pub since: Option<i64>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    pub until: Option<i64>,
    /// Only these containers
    #[arg(long = "container", value_name = "NAME|ID", value_delimiter = ',')]
    containers: Vec<String>,
    /// Only these pods
    #[arg(long = "pod", value_name = "NAME", value_delimiter = ',')]
    pods: Vec<String>,
    /// Only this cgroup and those below it
    #[arg(long = "cgroup", value_name = "PATH")]
    cgroups: Vec<PathBuf>,
    /// Only threads with these names
    #[arg(
        short = 'c',
        long = "comm",
        visible_alias = "comms",
        value_name = "NAMES",
        value_delimiter = ','
    )]
    comms: Vec<String>,
    /// Only these processes
    #[arg(long = "pid", value_name = "PIDS", value_delimiter = ',', value_parser = parse_pid)]
    pids: Vec<Pid>,
    /// Only these threads
    #[arg(long = "tid", value_name = "TIDS", value_delimiter = ',', value_parser = parse_pid)]
    tids: Vec<Pid>,
    /// Only samples whose leaf is in these files
    #[arg(
        short = 'd',
        long = "dso",
        visible_alias = "dsos",
        value_name = "FILES",
        value_delimiter = ','
    )]
    files: Vec<String>,
    /// A folder of debug files or unstripped programs, which are matched by build id
    #[arg(long = "symbol-dir", value_name = "DIR")]
    symbol_dirs: Vec<PathBuf>,
    /// Another store to take source lines and code from
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Show inlined functions, from the debug information in the store
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// The default. It is accepted because perf has it
    #[arg(long, hide = true)]
    no_inline: bool,
}

impl ReadingFlags {
    pub fn open(&self, input: PathBuf, source_lines: bool) -> Result<Replay> {
        let Self {
            since,
            until,
            containers,
            pods,
            cgroups,
            comms,
            pids,
            tids,
            files,
            symbol_dirs,
            store,
            inline,
            ..
        } = self.clone();
        ensure!(
            since.zip(until).is_none_or(|(since, until)| since < until),
            "--since is not before --until: the last ten minutes are --since 10m"
        );
        let cgroups = cgroups.iter().map(|path| containers::relative_path(path)).collect();
        let filter = Filter {
            since,
            until,
            containers,
            pods,
            cgroups,
            comms,
            pids,
            tids,
            files,
            keeps_idle: false,
        };
        Replay::open(
            input,
            filter,
            SymbolOptions {
                symbol_dirs,
                stores: Vec::from_iter(store),
                inline,
                source_lines,
                ..SymbolOptions::default()
            },
        )
    }
}

impl InputFlags {
    pub fn open(&self, source_lines: bool) -> Result<Replay> {
        self.reading.open(self.input.clone(), source_lines)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_are_read_as_people_write_them() {
        let now: Zoned = "2026-03-01T10:00:00+02:00[+02:00]".parse().unwrap();
        let read = |text| {
            time_from(text, &now)
                .map(|time| Timestamp::from_nanosecond(time.into()).unwrap().to_string())
        };
        for (text, expected) in [
            ("10m", "2026-03-01T07:50:00Z"),
            ("1h 30m", "2026-03-01T06:30:00Z"),
            ("9:30", "2026-03-01T07:30:00Z"),
            ("14:05", "2026-02-28T12:05:00Z"),
            ("2026-02-01T14:05", "2026-02-01T12:05:00Z"),
            ("2026-02-01T14:05:00Z", "2026-02-01T14:05:00Z"),
            ("2026-02-01", "2026-01-31T22:00:00Z"),
        ] {
            assert_eq!(read(text).as_deref(), Some(expected), "{text}");
        }
        assert_eq!([read("10"), read("25:00"), read("soon")], [None, None, None]);
    }
}
