//! `doctor`: says what this kernel and these privileges allow, by trying each thing on itself.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use clap::{Args, ValueEnum};
use rustix::thread::{CapabilitySet, capabilities};
use serde::Serialize;

use crate::containers::Hierarchies;
use crate::format::store::Store;
use crate::model::{Counter, Rate};
use crate::output::thread_json::write_line;
use crate::sys::{KernelFaults, arch, procfs};
use crate::tracker::{self, Scope, Tier, Tracker};
use crate::{sampler, symbols};

/// Say what this kernel and these privileges allow, and how to fix what is missing
#[derive(Args)]
pub struct Doctor {
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Serialize)]
struct Findings {
    version: &'static str,
    kernel: String,
    arch: &'static str,
    btf: bool,
    ebpf: bool,
    tier: Option<String>,
    can_record: bool,
    checks: Vec<Check>,
}

#[derive(Serialize)]
struct Check {
    name: &'static str,
    ok: bool,
    detail: String,
    fix: Option<&'static str>,
}

impl Check {
    fn new(name: &'static str, outcome: Result<String>, fix: &'static str) -> Self {
        let ok = outcome.is_ok();
        Self {
            name,
            ok,
            detail: outcome.unwrap_or_else(|error| format!("{error:#}")),
            fix: (!ok).then_some(fix),
        }
    }
}

impl Doctor {
    pub fn run(self) -> Result<ExitCode> {
        let (findings, mut out) = (examine(), io::stdout().lock());
        if self.json {
            write_line(&mut out, &findings)?;
        } else {
            writeln!(
                out,
                "perfns {} on Linux {} ({})",
                findings.version, findings.kernel, findings.arch
            )?;
            for Check { name, ok, detail, fix } in &findings.checks {
                writeln!(out, "{:4} {name:18} {detail}", if *ok { "ok" } else { "no" })?;
                if let Some(fix) = fix {
                    writeln!(out, "{:23} fix: {fix}", "")?;
                }
            }
        }
        Ok(if findings.can_record { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn examine() -> Findings {
    const AS_ROOT: &str = "run perfns with sudo";
    let (tier, user_code) = (try_tracker(), try_event("cpu-clock:u"));
    let btf = std::path::Path::new(tracker::BTF_PATH).exists();
    let tier_name =
        tier.as_ref().ok().and_then(Tier::to_possible_value).map(|name| name.get_name().to_owned());
    let hooks = match &tier {
        Ok(Tier::Fexit) => Ok("tier fexit: only the calls that change a namespace or root are hooked".into()),
        Ok(Tier::Tracepoints) => Ok("tier tracepoints: this kernel refuses fexit, so `watch` hooks every syscall. `record` does not".into()),
        Err(error) => Err(anyhow!("{error:#}. `record` works without it, but may not name short-lived processes; `ps` and `watch` need it")),
    };
    let can_record = user_code.is_ok();
    let checks = vec![
        Check::new(
            "btf",
            found(btf, tracker::BTF_PATH, "the kernel does not describe its types"),
            "mount /sys, or use a kernel built with CONFIG_DEBUG_INFO_BTF",
        ),
        Check::new(
            "ebpf",
            hooks,
            "run perfns with sudo, or with CAP_BPF and CAP_PERFMON, on Linux 6.1 or later",
        ),
        Check::new(
            "kernel faults",
            find_kernel_faults(),
            "upgrade the kernel. Until then, perfns leaves out what would not be safe",
        ),
        Check::new(
            "user code",
            user_code,
            "run perfns with sudo, or set kernel.perf_event_paranoid to 2",
        ),
        Check::new(
            "kernel code",
            try_event("cpu-clock"),
            "run perfns with sudo, or set kernel.perf_event_paranoid to 1",
        ),
        Check::new(
            "whole machine",
            try_machine_wide(),
            "run perfns with sudo, or set kernel.perf_event_paranoid to 0",
        ),
        Check::new(
            "hardware counters",
            try_event("cycles:u"),
            "none is needed: the default event is cpu-clock",
        ),
        Check::new(
            "kernel symbols",
            found(
                symbols::kernel_text_start().is_some(),
                "kallsyms shows addresses",
                "kallsyms hides its addresses",
            ),
            "run perfns with sudo, and set kernel.kptr_restrict below 2",
        ),
        Check::new(
            "mapped files",
            needs(
                CapabilitySet::SYS_ADMIN | CapabilitySet::SYS_PTRACE,
                "deleted and in-memory programs",
            ),
            AS_ROOT,
        ),
        Check::new(
            "image layers",
            needs(CapabilitySet::DAC_READ_SEARCH, "the files of containers that have gone"),
            AS_ROOT,
        ),
        Check::new(
            "procfs",
            procfs::read_text("self/stat")
                .map(|_| "is that of this pid namespace".into())
                .map_err(Into::into),
            "mount -t proc proc /proc",
        ),
        Check::new(
            "cgroup v2",
            Hierarchies::mounted().require_unified().map(|point| point.display().to_string()),
            "mount -t cgroup2 none /sys/fs/cgroup/unified",
        ),
        Check::new(
            "store",
            Store::default_path()
                .map(|path| path.display().to_string())
                .ok_or_else(|| anyhow!("there is no home folder")),
            "set HOME, or pass --store",
        ),
    ];
    let kernel = rustix::system::uname().release().to_string_lossy().into();
    Findings {
        version: env!("CARGO_PKG_VERSION"),
        kernel,
        arch: arch::NAME,
        btf,
        ebpf: tier.is_ok(),
        tier: tier_name,
        can_record,
        checks,
    }
}

fn find_kernel_faults() -> Result<String> {
    let KernelFaults { reading_user_memory, ring_buffer, .. } = KernelFaults::of_this_kernel();
    let fault = ring_buffer.as_ref().or(reading_user_memory.as_ref());
    fault.map_or(Ok("this version has none that perfns knows".into()), |it| Err(anyhow!("{it}")))
}

fn found(is_there: bool, yes: &str, no: &str) -> Result<String> {
    ensure!(is_there, "{no}");
    Ok(yes.into())
}

/// Loads every program that `record` and `watch` use, with nothing selected.
fn try_tracker() -> Result<Tier> {
    let options = tracker::Options {
        scope: Scope::Threads(Vec::new()),
        tier: None,
        purpose: tracker::Purpose::Sampling,
        max_threads: 1,
        ring_bytes: 64 << 10,
        filters_samples: false,
        samples_are_timed: false,
        announces_code: true,
        wait_interval: None,
        memory_interval: None,
        reads_kills: false,
        probes_allocators: false,
        first_walkers: perfns_common::runtime::WalkerId::ALL.into(),
        unwinds: true,
        adds_leaf_function: false,
    };
    Tracker::start(&options, &mut |_, _| {})?;
    let options =
        tracker::Options { purpose: tracker::Purpose::Watching, unwinds: false, ..options };
    Ok(Tracker::start(&options, &mut |_, _| {})?.tier())
}

fn try_event(name: &str) -> Result<String> {
    let counter = Counter::parse(name, Rate::Frequency(99))?;
    sampler::probe(&counter.attr())
        .map_err(|error| anyhow!("{name} cannot be sampled: {error}"))?;
    Ok(format!("{name} can be sampled"))
}

fn try_machine_wide() -> Result<String> {
    let level = procfs::sysctl("perf_event_paranoid").unwrap_or(2);
    let held = capabilities(None)?.effective;
    let is_allowed = level <= 0
        || held.contains(CapabilitySet::SYS_ADMIN)
        || (level <= 2 && held.contains(CapabilitySet::PERFMON));
    found(
        is_allowed,
        "-a, --cgroup and --container are allowed",
        &format!("kernel.perf_event_paranoid is {level}"),
    )
}

fn needs(wanted: CapabilitySet, what: &str) -> Result<String> {
    found(
        capabilities(None)?.effective.contains(wanted),
        &format!("{what} can be read"),
        &format!("{what} may have no names"),
    )
}
