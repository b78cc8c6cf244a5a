//! Says what to use in place of the commands and flags of perf's that we lack.

use clap::error::{ContextKind, ErrorKind};

/// Each has the subcommands, the words, and the advice.
const HABITS: [(&str, &str, &str); 18] = [
    ("", "annotate", "run `perfns-user export -o out.data`, and give that to perf"),
    (
        "",
        "archive inject buildid-cache buildid-list",
        "a recording holds its own symbols, and with --lines its source lines",
    ),
    ("", "sched lock timechart", "record with --off-cpu, and then run report or timeline"),
    ("", "stat list probe trace mem c2c kvm ftrace bench", "use perf itself for that"),
    ("", "evlist", "run `perfns-user report --header-only`"),
    (
        "record",
        "-b -j --branch-any --branch-filter",
        "branch records need perf itself, and -g gives whole stacks",
    ),
    (
        "record",
        "-d -W -I --data --weight --intr-regs --user-regs --phys-data",
        "data addresses, weights and registers need perf itself",
    ),
    (
        "record",
        "-k -T -P --clockid --timestamp --period --sample-cpu --namespaces --all-cgroups --buildid-mmap --buildid-all",
        "that is always on: leave it out",
    ),
    (
        "record",
        "-B -N --no-buildid --no-buildid-cache",
        "perf's cache is never written: leave it out, or choose a folder with --store",
    ),
    (
        "record",
        "--switch-output --overwrite --max-size --timestamp-filename",
        "`perfns-user agent` rotates its files, and keeps to a size",
    ),
    ("record", "--switch-events", "--off-cpu records waits, with their stacks and reasons"),
    ("record", "-s --stat --filter --control --group --threads --aio", "that needs perf itself"),
    ("record", "-i", "write --no-inherit"),
    ("report script diff", "--time", "give --since and --until, which take times of day"),
    (
        "report script diff",
        "-k --vmlinux --kallsyms --symfs",
        "a recording holds its own symbols, and --symbol-dir adds more",
    ),
    ("report script diff", "-f --force", "no file is refused for its owner: leave it out"),
    (
        "report",
        "--tui --gtk -H --hierarchy",
        "`perfns-user export -o profile.html` writes a page to explore",
    ),
    (
        "report script",
        "-t -F -S -D -s --field-separator --fields --symbols --script --dump-raw-trace",
        "--json has every field, for jq or a script",
    ),
];

/// `arguments` are without the program's name.
pub fn advice(error: &clap::Error, mut arguments: impl Iterator<Item = String>) -> Option<String> {
    let (command, word) = match error.kind() {
        ErrorKind::InvalidSubcommand => (String::new(), error.get(ContextKind::InvalidSubcommand)?),
        ErrorKind::UnknownArgument => {
            (arguments.find(|word| !word.starts_with('-'))?, error.get(ContextKind::InvalidArg)?)
        }
        _ => return None,
    };
    let (word, has) =
        (word.to_string(), |list: &str, word: &str| list.split(' ').any(|item| item == word));
    let (.., advice) =
        HABITS.iter().find(|(commands, words, _)| has(commands, &command) && has(words, &word))?;
    Some(format!("perf's {word} is not supported: {advice}"))
}
