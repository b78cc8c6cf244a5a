//! Reads the agent's TOML file. Its keys are the names of the flags, whose parsers check its values.

use std::fmt::Display;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::ValueEnum;
use toml::de::{DeTable, DeValue};

use super::agent::{AgentFlags, parse_address, parse_max_size};
use super::sampling_flags::{
    parse_call_graph, parse_cpus, parse_event, parse_frequency, parse_pages, parse_period,
    parse_size,
};
use super::selection_flags::{parse_container, parse_max_threads, parse_pid, parse_pod};
use crate::agent::parse_url;
use crate::sys::Text;
use crate::sys::time_text::parse_duration;
use crate::tracker::Tier;

const MAX_BYTES: u64 = 1 << 20;

type Setter = fn(&mut AgentFlags, &DeValue<'_>) -> Result<()>;

const KEYS: [(&str, Setter); 27] = [
    ("dir", |flags, value| set(&mut flags.dir, value, parse_path)),
    ("rotate", |flags, value| set(&mut flags.rotate, value, parse_duration)),
    ("max-size", |flags, value| set(&mut flags.max_size, value, parse_max_size)),
    ("max-age", |flags, value| set(&mut flags.max_age, value, parse_duration)),
    ("listen", |flags, value| set(&mut flags.listen, value, parse_address)),
    ("token-file", |flags, value| set(&mut flags.token_file, value, parse_path)),
    ("push", |flags, value| set(&mut flags.push, value, parse_url)),
    ("push-headers", |flags, value| set(&mut flags.push_headers, value, parse_path)),
    ("all-cpus", |flags, value| switch(&mut flags.selection.all, value)),
    ("pid", |flags, value| add_split(&mut flags.selection.pids, value, parse_pid)),
    ("tid", |flags, value| add_split(&mut flags.selection.tids, value, parse_pid)),
    ("cgroup", |flags, value| add(&mut flags.selection.cgroups, texts(value)?, parse_path)),
    ("container", |flags, value| {
        add_split(&mut flags.selection.containers, value, parse_container)
    }),
    ("pod", |flags, value| add_split(&mut flags.selection.pods, value, parse_pod)),
    ("event", |flags, value| add_split(&mut flags.sampling.events, value, parse_event)),
    ("all-user", |flags, value| switch(&mut flags.sampling.all_user, value)),
    ("all-kernel", |flags, value| switch(&mut flags.sampling.all_kernel, value)),
    ("freq", |flags, value| set(&mut flags.sampling.frequency, value, parse_frequency)),
    ("count", |flags, value| set(&mut flags.sampling.period, value, parse_period)),
    ("call-graph", |flags, value| set(&mut flags.sampling.call_graph, value, parse_call_graph)),
    ("off-cpu", |flags, value| switch(&mut flags.sampling.off_cpu, value)),
    ("cpu", |flags, value| set(&mut flags.sampling.cpus, value, parse_cpus)),
    ("mmap-pages", |flags, value| set(&mut flags.sampling.pages, value, parse_pages)),
    ("no-ebpf", |flags, value| switch(&mut flags.sampling.no_ebpf, value)),
    ("tier", |flags, value| set(&mut flags.tracker.tier, value, parse_tier)),
    ("max-threads", |flags, value| set(&mut flags.tracker.max_threads, value, parse_max_threads)),
    ("tracker-buffer", |flags, value| set(&mut flags.tracker.tracker_buffer, value, parse_size)),
];

/// Other names that people reach for.
const SYNONYMS: [(&str, &str); 8] = [
    ("frequency", "freq"),
    ("events", "event"),
    ("cgroups", "cgroup"),
    ("containers", "container"),
    ("pods", "pod"),
    ("pids", "pid"),
    ("tids", "tid"),
    ("all", "all-cpus"),
];

pub fn read(path: &Path) -> Result<AgentFlags> {
    let mut bytes = Vec::new();
    let file = File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    file.with_context(|| format!("cannot read the config file {}", path.display()))?;
    parse(&bytes).with_context(|| path.display().to_string())
}

pub fn parse(bytes: &[u8]) -> Result<AgentFlags> {
    let line_at =
        |offset: usize| 1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count();
    ensure!(bytes.len() as u64 <= MAX_BYTES, "it is over 1 MiB, so it is not a config file");
    let text = str::from_utf8(bytes).map_err(|error| {
        anyhow!("line {}: this is not UTF-8: save the file as UTF-8", line_at(error.valid_up_to()))
    })?;
    let table = DeTable::parse(text).map_err(|error| {
        let (line, problem) =
            (line_at(error.span().map_or(0, |span| span.start)), Text::from(error.message()));
        anyhow!("line {line}: {problem}. Write each setting as key = \"value\"")
    })?;
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut flags = AgentFlags::default();
    for (key, value) in entries {
        apply(&mut flags, key.get_ref(), value.get_ref())
            .with_context(|| format!("line {}", line_at(key.span().start)))?;
    }
    Ok(flags)
}

fn apply(flags: &mut AgentFlags, key: &str, value: &DeValue<'_>) -> Result<()> {
    let spelled = key.replace('_', "-");
    let name = SYNONYMS
        .iter()
        .find(|(synonym, _)| *synonym == spelled)
        .map_or(&*spelled, |(_, name)| name);
    let Some((_, setter)) = KEYS.iter().find(|(known, _)| *known == name) else {
        bail!("unknown key {key:?}: use {}", KEYS.map(|(known, _)| known).join(", "));
    };
    setter(flags, value).map_err(|problem| anyhow!("{key} {}", Text::from(problem.to_string())))?;

    let AgentFlags { selection, sampling, tracker, .. } = flags;
    let lists = [
        selection.pids.len(),
        selection.tids.len(),
        selection.cgroups.len(),
        selection.containers.len() + selection.pods.len(),
        selection.all.into(),
    ];
    let conflicts = [
        (
            lists.iter().filter(|&&len| len > 0).count() > 1,
            "all-cpus, pid, tid, cgroup, and container or pod",
        ),
        (sampling.frequency.is_some() && sampling.period.is_some(), "freq and count"),
        (sampling.all_user && sampling.all_kernel, "all-user and all-kernel"),
        (sampling.no_ebpf && tracker.tier.is_some(), "no-ebpf and tier"),
    ];
    match conflicts.iter().find(|(is_there, _)| *is_there) {
        Some((_, keys)) => bail!("{key} cannot be used with an earlier key: keep one of {keys}"),
        None => Ok(()),
    }
}

fn switch(flag: &mut bool, value: &DeValue<'_>) -> Result<()> {
    *flag = value.as_bool().context("must be true or false")?;
    Ok(())
}

fn set<T, E: Display>(
    setting: &mut Option<T>,
    value: &DeValue<'_>,
    parse: fn(&str) -> Result<T, E>,
) -> Result<()> {
    let mut values = Vec::from_iter(setting.take());
    add(&mut values, texts(value)?, parse)?;
    ensure!(values.len() == 1, "has more than one value: keep one");
    *setting = values.pop();
    Ok(())
}

/// As on the command line, commas part values too.
fn add_split<T, E: Display>(
    list: &mut Vec<T>,
    value: &DeValue<'_>,
    parse: fn(&str) -> Result<T, E>,
) -> Result<()> {
    add(
        list,
        texts(value)?.iter().flat_map(|text| text.split(',')).map(String::from).collect(),
        parse,
    )
}

fn add<T, E: Display>(
    list: &mut Vec<T>,
    texts: Vec<String>,
    parse: fn(&str) -> Result<T, E>,
) -> Result<()> {
    for text in texts {
        list.push(parse(&text).map_err(|fix| anyhow!("has the invalid value '{text}': {fix}"))?);
    }
    Ok(())
}

fn texts(value: &DeValue<'_>) -> Result<Vec<String>> {
    Ok(match value {
        DeValue::String(text) => vec![text.to_string()],
        DeValue::Integer(number) => {
            vec![i128::from_str_radix(number.as_str(), number.radix())?.to_string()]
        }
        DeValue::Float(number) => vec![number.as_str().into()],
        // An empty selection would silently mean the whole machine.
        DeValue::Array(values) if values.is_empty() => {
            bail!("is an empty list: give it a value, or leave it out")
        }
        DeValue::Array(values) => {
            values.iter().map(|value| texts(value.get_ref())).collect::<Result<Vec<_>>>()?.concat()
        }
        _ => bail!("must be text in quotes, a number, or a list of those"),
    })
}

fn parse_path(text: &str) -> Result<PathBuf, &'static str> {
    if text.is_empty() { Err("give a path") } else { Ok(text.into()) }
}

fn parse_tier(text: &str) -> Result<Tier, &'static str> {
    Tier::from_str(text, false).or(Err("use fexit or tracepoints"))
}

#[cfg(test)]
mod tests {
    use clap::{Arg, Args, Command};

    use super::*;

    fn problem(text: &str) -> String {
        format!("{:#}", parse(text.as_bytes()).unwrap_err())
    }

    #[test]
    fn every_flag_is_a_key() {
        let command = AgentFlags::augment_args(Command::new("agent"));
        assert_eq!(
            Vec::from_iter(command.get_arguments().filter_map(Arg::get_long)),
            KEYS.map(|(key, _)| key)
        );
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        for (text, start) in [
            ("rotate = '1m'\n\nrotat = 3", "line 3: unknown key \"rotat\""),
            ("# limits\nmax-size = 'huge'", "line 2: max-size has the invalid value 'huge'"),
            ("freq = 9\ncount = 5", "line 2: count cannot be used with an earlier key"),
            ("pid = 1\ncontainer = 'web'", "line 2: container cannot be used with an earlier key"),
            ("freq = 9\nfrequency = 5", "line 2: frequency has more than one value"),
            ("dir = '/x'\nrotate = 60s", "line 2:"),
            ("\ncontainer = []", "line 2: container is an empty list"),
        ] {
            assert!(problem(text).starts_with(start), "{}", problem(text));
        }
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let read = |text: &str| format!("{:?}", parse(text.as_bytes()).unwrap());
        assert_eq!(
            read("\u{feff}max_size = \"2G\"\r\nfrequency = 1_9\r\n"),
            read("max-size = '2G'\nfreq = 19")
        );
    }
}
