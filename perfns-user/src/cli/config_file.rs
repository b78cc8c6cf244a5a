//! Reads a TOML file whose keys are flags. The flags' own parsers check its values.

use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Command};
use toml::de::{DeTable, DeValue};

const MAX_BYTES: u64 = 1 << 20;
/// Other names that people reach for.
const SYNONYMS: [(&str, &str); 7] = [
    ("frequency", "freq"),
    ("events", "event"),
    ("cgroups", "cgroup"),
    ("containers", "container"),
    ("pids", "pid"),
    ("tids", "tid"),
    ("all", "all-cpus"),
];

pub fn read<Flags: Args>(path: &Path) -> Result<Flags> {
    let mut bytes = Vec::new();
    let file =
        std::fs::File::open(path).and_then(|file| file.take(MAX_BYTES + 1).read_to_end(&mut bytes));
    file.with_context(|| format!("cannot read the config file {}", path.display()))?;
    parse(&bytes).with_context(|| path.display().to_string())
}

pub fn parse<Flags: Args>(bytes: &[u8]) -> Result<Flags> {
    let line_at =
        |offset: usize| 1 + bytes.iter().take(offset).filter(|&&byte| byte == b'\n').count();
    anyhow::ensure!(
        bytes.len() as u64 <= MAX_BYTES,
        "it is over 1 MiB, so it is not a config file"
    );
    let text = str::from_utf8(bytes).map_err(|error| {
        anyhow!("line {}: this is not UTF-8: save the file as UTF-8", line_at(error.valid_up_to()))
    })?;
    let table = DeTable::parse(text).map_err(|error| {
        let problem = crate::text::Text::from(error.message());
        anyhow!(
            "line {}: {problem}. Write each setting as key = \"value\"",
            line_at(error.span().map_or(0, |span| span.start))
        )
    })?;
    let command =
        Flags::augment_args(Command::new("config").no_binary_name(true).disable_help_flag(true));
    let mut entries: Vec<_> = table.get_ref().iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    let mut words = Vec::new();
    for (key, value) in entries {
        let line = line_at(key.span().start);
        words.extend(
            as_flags(&command, key.get_ref(), value.get_ref())
                .with_context(|| format!("line {line}"))?,
        );
        // Parsing after each key pins a bad value, or a conflict, on its line.
        command.clone().try_get_matches_from(&words).map_err(|error| {
            let message = error.to_string();
            let problem = message
                .split("\n\n")
                .next()
                .unwrap_or_default()
                .trim_start_matches("error: ")
                .replace("'--", "'");
            anyhow!(
                "line {line}: {}",
                crate::text::Text::from(problem.split_whitespace().collect::<Vec<_>>().join(" "))
            )
        })?;
    }
    Ok(Flags::from_arg_matches(&command.try_get_matches_from(words)?)?)
}

fn as_flags(command: &Command, key: &str, value: &DeValue<'_>) -> Result<Vec<String>> {
    let spelled = key.replace('_', "-");
    let name = SYNONYMS
        .iter()
        .find(|(synonym, _)| *synonym == spelled)
        .map_or(&*spelled, |(_, name)| name);
    let Some(flag) = command.get_arguments().find(|flag| flag.get_long() == Some(name)) else {
        let known: Vec<_> = command.get_arguments().filter_map(clap::Arg::get_long).collect();
        bail!("unknown key {key:?}: use {}", known.join(", "));
    };
    Ok(match (value, flag.get_action().takes_values()) {
        (DeValue::Boolean(is_on), false) => Vec::from_iter(is_on.then(|| format!("--{name}"))),
        (_, false) => bail!("{key} must be true or false"),
        (DeValue::String(text), _) => vec![format!("--{name}={text}")],
        (DeValue::Integer(number), _) => {
            vec![format!("--{name}={}", i128::from_str_radix(number.as_str(), number.radix())?)]
        }
        (DeValue::Float(number), _) => vec![format!("--{name}={}", number.as_str())],
        // An empty selection would silently mean the whole machine.
        (DeValue::Array(values), _) if values.is_empty() => {
            bail!("{key} is an empty list: give it a value, or leave it out")
        }
        (DeValue::Array(values), _) => values
            .iter()
            .map(|value| as_flags(command, key, value.get_ref()))
            .collect::<Result<Vec<_>>>()?
            .concat(),
        _ => bail!("{key} must be text in quotes, a number, or a list of those"),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::agent::AgentFlags;

    fn problem(text: &str) -> String {
        format!("{:#}", parse::<AgentFlags>(text.as_bytes()).unwrap_err())
    }

    #[test]
    fn a_mistake_is_reported_with_its_line() {
        assert!(problem("rotate = '1m'\n\nrotat = 3").starts_with("line 3: unknown key \"rotat\""));
        assert!(problem("# limits\nmax-size = 'huge'").starts_with("line 2: invalid value 'huge'"));
        assert!(problem("freq = 9\ncount = 5").starts_with("line 2: the argument"));
        assert!(problem("dir = '/x'\nrotate = 60s").starts_with("line 2:"));
        assert!(problem("\ncontainer = []").starts_with("line 2: container is an empty list"));
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let read = |text: &str| format!("{:?}", parse::<AgentFlags>(text.as_bytes()).unwrap());
        assert_eq!(
            read("\u{feff}max_size = \"2G\"\r\nfrequency = 1_9\r\n"),
            read("max-size = '2G'\nfreq = 19")
        );
    }
}
