//! The flags of the commands that read recordings.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::Args;
use regex_lite::Regex;

use super::selection_flags::parse_pid;
use crate::containers;
use crate::model::{Trace, WaitReason, WaitsFor};
use crate::profile::{Filter, Focus, Key, NamePattern, SymbolOptions};
use crate::replay::{Reading, Replay};
use crate::sys::Pid;
use crate::sys::time_text::parse_time;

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
    /// From this time: 10m (ago), 14:05, yesterday, or ISO 8601
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    pub since: Option<i64>,
    /// Up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time, allow_hyphen_values = true)]
    pub until: Option<i64>,
    /// Only these containers, or [host] for what is in none. A * stands for any text
    #[arg(long = "container", value_name = "NAME|ID", value_delimiter = ',')]
    pub containers: Vec<NamePattern>,
    /// Only the containers of these images
    #[arg(long = "image", value_name = "IMAGES", value_delimiter = ',')]
    pub images: Vec<NamePattern>,
    /// Only these pods
    #[arg(long = "pod", value_name = "[NAMESPACE/]NAME", value_delimiter = ',')]
    pods: Vec<String>,
    /// Only this cgroup and those below it
    #[arg(long = "cgroup", value_name = "PATH")]
    cgroups: Vec<PathBuf>,
    /// Only threads with these names, as the kernel or their runtime has them. A * stands for any text
    #[arg(
        short = 'c',
        long = "comm",
        visible_alias = "comms",
        value_name = "NAMES",
        value_delimiter = ','
    )]
    comms: Vec<NamePattern>,
    /// Only stacks with a function whose name matches this
    #[arg(long, value_name = "REGEX")]
    pub focus: Option<Regex>,
    /// No stacks with a function whose name matches this
    #[arg(long, value_name = "REGEX")]
    ignore: Option<Regex>,
    /// Only samples to which their program has given this label. A * in the value stands for any text
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = parse_label)]
    labels: Vec<(String, NamePattern)>,
    /// Only the samples of these traces
    #[arg(long = "trace", value_name = "IDS", value_delimiter = ',', value_parser = parse_trace)]
    traces: Vec<(String, NamePattern)>,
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
    /// Only waits, and for these reasons
    #[arg(long = "wait", value_name = "REASONS", value_delimiter = ',', ignore_case = true)]
    waits: Vec<WaitReason>,

    /// Only the threads and tasks that wait for these
    #[arg(long, value_name = "KINDS", value_delimiter = ',', ignore_case = true)]
    pub waits_for: Vec<WaitsFor>,
    /// A folder of debug files or unstripped programs, which are matched by build id
    #[arg(long = "symbol-dir", value_name = "DIR")]
    symbol_dirs: Vec<PathBuf>,
    /// Another store to take source lines and code from
    #[arg(long, value_name = "DIR")]
    store: Option<PathBuf>,
    /// Show inlined functions, from debug information or from a recording with --lines
    #[arg(long, overrides_with = "no_inline")]
    inline: bool,
    /// Keep a runtime's own functions in stacks, as script and the export for perf always do. In report and diff, keep the kernel's and the C library's under a wait too
    #[arg(long)]
    native: bool,
    /// Show symbols as the linker has them
    #[arg(long, overrides_with = "demangle")]
    no_demangle: bool,
    /// These are the default. They are accepted because perf has them
    #[arg(long, hide = true)]
    no_inline: bool,
    #[arg(long, hide = true)]
    demangle: bool,
    #[arg(long, hide = true)]
    full_source_path: bool,
}

impl ReadingFlags {
    pub fn wants_only_waits(&self) -> bool {
        !(self.waits.is_empty() && self.waits_for.is_empty())
    }

    /// `keys`, for an output that ranks functions.
    pub fn for_ranking(&self, keys: &[Key]) -> Vec<Key> {
        keys.iter().copied().chain((!self.native).then_some(Key::Waiter)).collect()
    }

    pub fn open(&self, input: PathBuf, source_lines: bool) -> Result<Replay> {
        let mut reading = self.of(input)?;
        reading.options.source_lines = source_lines;
        reading.open()
    }

    pub fn of(&self, input: PathBuf) -> Result<Reading> {
        let Self {
            since,
            until,
            containers,
            images,
            focus,
            ignore,
            labels,
            traces,
            pods,
            cgroups,
            comms,
            pids,
            tids,
            files,
            waits,
            waits_for,
            symbol_dirs,
            store,
            inline,
            native,
            no_demangle,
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
            images,
            focus: Focus { wanted: focus, ignored: ignore },
            must_match: true,
            labels: [labels, traces].concat(),
            pods,
            cgroups,
            comms,
            pids,
            tids,
            files,
            waits,
            waits_for,
            drops_samples: false,
            keeps_idle: false,
        };
        let options = SymbolOptions {
            symbol_dirs,
            stores: Vec::from_iter(store),
            inline,
            hides_plumbing: !native,
            keeps_mangled: no_demangle,
            ..SymbolOptions::default()
        };
        Ok(Reading { input, filter, options })
    }
}

impl InputFlags {
    pub fn reading(&self) -> Result<Reading> {
        self.reading.of(self.input.clone())
    }

    pub fn open(&self, source_lines: bool) -> Result<Replay> {
        self.reading.open(self.input.clone(), source_lines)
    }
}

fn parse_label(text: &str) -> Result<(String, NamePattern), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("give a key and a value, such as tenant=acme")
}

/// Some back ends show an id with dashes, or only its lower half.
fn parse_trace(text: &str) -> Result<(String, NamePattern), &'static str> {
    let hex = text.trim().trim_start_matches("0x").replace('-', "").to_lowercase();
    let is_id = (16..=32).contains(&hex.len()) && hex.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_id
        .then(|| (Trace::KEY.into(), format!("*{hex}").as_str().into()))
        .ok_or("give a trace's id, as 16 to 32 hexadecimal digits")
}
