//! Benchmarks, which print Markdown tables. Each records only what it starts, or runs in a guest.

mod against_perf;
mod agent;
mod churn;
mod growth;
mod history;
mod jobs;
mod large;
mod lightswitch;
mod memory;
mod names;
mod opentelemetry;
mod pause;
mod profiler;
mod python;
mod services;
mod soak;
mod stacks;
mod sweep;
mod table;
mod tasks;
mod tax;
mod throughput;
mod usage;
mod vms;
mod waits;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;

use crate::{packages, shell, test, vm};

const PACKAGES: &[&str] = &[
    "chromium",
    "curl",
    "e2fsprogs",
    "gcc",
    "golang-go",
    "libc6-dev",
    "linux-perf",
    "mount",
    "python3",
    "time",
];

#[derive(clap::Args)]
pub struct Options {
    /// What to measure [default: all but opentelemetry and the soaks]
    #[arg(value_name = "SECTION")]
    sections: Vec<Section>,
    /// How many runs each median is taken from, in perf, tax, pause, python, vms and waits
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u16).range(1..))]
    runs: u16,
    /// How many minutes' work a soak does. A guest takes several times as long
    #[arg(long, default_value_t = 20, value_parser = clap::value_parser!(u16).range(1..))]
    minutes: u16,
    /// Measure this binary, instead of building one
    #[arg(long, env = "PERFNS_BIN", value_name = "FILE")]
    binary: Option<PathBuf>,
    /// Measure at once: this process is root, and these are the sources for gcc to build
    #[arg(long, hide = true)]
    prepared: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Recording and reading, in turns with perf
    Perf,
    /// How much slower a recorded workload runs
    Tax,
    /// How long one sample holds up a thread, in each language
    Pause,
    /// How much of a gcc build is named, once its container is gone
    Names,
    /// How many stacks of servers and compilers are whole
    Stacks,
    /// The same for many popular programs, from Debian, PyPI, npm and conda-forge
    Sweep,
    /// A Flask service, beside py-spy
    Python,
    /// Java's and Node.js's compilers and services, beside their own profilers
    Vms,
    /// What --off-cpu costs Redis and a loop of context switches
    Waits,
    /// `dump` beside py-spy, and the cost of reading 100,000 goroutines or asyncio tasks
    Tasks,
    /// What --memory and --allocations cost and find, beside heaptrack and memray
    Memory,
    /// Ten times the samples, threads, containers and files
    Growth,
    /// Large programs
    Large,
    /// A day and a week of the agent's segments, and the timeline beside the cgroups' accounting
    History,
    /// How many samples a second the recorder can take, on up to 256 simulated CPUs
    Scaling,
    /// The agent's CPU and memory, for one cgroup
    Agent,
    /// The same for a whole machine, under QEMU
    AgentGuest,
    /// The agent beside lightswitch, under QEMU
    Lightswitch,
    /// The agent beside the programs in PERFNS_OTEL_PROFILER and PERFNS_COLLECTOR, under QEMU
    Opentelemetry,
    /// The agent under a stream of short processes and containers. Fails if it leaks or misnames
    Soak,
    /// The same for a whole machine, under QEMU
    SoakGuest,
}

pub fn run(options: &Options) -> Result<()> {
    let mut sections = options.sections.clone();
    if sections.is_empty() {
        sections.extend(Section::value_variants().iter().filter(|one| {
            !matches!(one, Section::Opentelemetry | Section::Soak | Section::SoakGuest)
        }));
    }
    if let Some(sources) = &options.prepared {
        return sections.into_iter().try_for_each(|section| measure(section, sources, options));
    }
    packages::install(PACKAGES)?;
    let binary = options.binary.clone().map_or_else(shell::build_release, Ok)?;
    let mut words = vec![
        format!("PERFNS_BIN={}", std::path::absolute(binary)?.display()),
        format!("PERFNS_FIXTURES={}", test::fixtures()?.display()),
        format!(
            "PERFNS_RUSTC={}/bin/rustc",
            shell::output(Command::new("rustc").arg("--print=sysroot"))?.trim()
        ),
        env::current_exe()?.display().to_string(),
        "bench".into(),
        format!("--prepared={}", jobs::share_sources()?.display()),
        format!("--runs={}", options.runs),
        format!("--minutes={}", options.minutes),
    ];
    if sections.iter().any(|section| matches!(section, Section::Stacks | Section::Lightswitch)) {
        words.insert(0, services::fetch()?);
    }
    if sections.contains(&Section::Sweep) {
        words.insert(0, sweep::fetch()?);
    }
    if sections.iter().any(|section| matches!(section, Section::Python | Section::Tasks)) {
        words.insert(0, python::fetch()?);
    }
    if sections
        .iter()
        .any(|section| matches!(section, Section::Vms | Section::Pause | Section::Opentelemetry))
    {
        words.insert(0, vms::fetch()?);
    }
    if sections.iter().any(|section| matches!(section, Section::Pause | Section::Opentelemetry)) {
        words.insert(0, pause::fetch()?);
    }
    if sections.contains(&Section::Opentelemetry) {
        words.splice(0..0, opentelemetry::share()?);
    }
    if sections.contains(&Section::Memory) {
        words.insert(0, memory::fetch()?);
    }
    if sections.contains(&Section::Waits) {
        waits::fetch()?;
    }
    if sections.contains(&Section::Lightswitch) {
        words.insert(0, lightswitch::build()?);
    }
    for section in sections {
        let value = section.to_possible_value().expect("no section is skipped");
        let name = value.get_name();
        if section == Section::Scaling {
            shell::run(shell::cargo().args([
                "bench",
                "--locked",
                "--package=perfns-user",
                "--features=testing",
                "--bench=scaling",
            ]))?;
        } else if matches!(
            section,
            Section::AgentGuest
                | Section::Lightswitch
                | Section::Opentelemetry
                | Section::SoakGuest
        ) {
            vm::output(vm::Series::Linux6_12, &format!("env '{}' {name}", words.join("' '")))?;
        } else {
            // Other programs' new mount namespaces would copy our mounts, and keep them busy.
            shell::run(shell::as_root("unshare").args(["--mount", "env"]).args(&words).arg(name))?;
        }
    }
    Ok(())
}

fn measure(section: Section, sources: &Path, options: &Options) -> Result<()> {
    match section {
        Section::Perf => against_perf::run(sources, options.runs.into()),
        Section::Tax => tax::run(options.runs.into()),
        Section::Pause => pause::run(options.runs.into()),
        Section::Names => names::run(sources),
        Section::Stacks => stacks::run(sources),
        Section::Sweep => sweep::run(),
        Section::Lightswitch => lightswitch::run(sources),
        Section::Opentelemetry => opentelemetry::run(sources),
        Section::Python => python::run(options.runs.into()),
        Section::Vms => vms::run(options.runs.into()),
        Section::Waits => waits::run(options.runs.into()),
        Section::Tasks => tasks::run(options.runs.into()),
        Section::Memory => memory::run(options.runs.into()),
        Section::Growth => growth::run(),
        Section::Large => large::run(),
        Section::History => history::run(sources),
        Section::Scaling => bail!("the simulation needs no preparation"),
        Section::Agent => agent::run_on_cgroup(),
        Section::AgentGuest => agent::run_on_whole_guest(),
        Section::Soak => soak::run_on_cgroup(options.minutes.into()),
        Section::SoakGuest => soak::run_on_whole_guest(options.minutes.into()),
    }
}

fn ensure_guest() -> Result<()> {
    let is_guest = fs::read_to_string("/proc/cmdline")?.contains("perfns.guest=1");
    ensure!(is_guest, "this samples the whole machine, so it runs only in a guest");
    Ok(())
}
