//! The flags that say what to sample, and how often.

use anyhow::{Result, bail, ensure};
use clap::Args;

use crate::model::{CallGraph, Counter, Rate};
use crate::sampler::{self, DEFAULT_STACK_BYTES};
use crate::sys::{KernelFaults, cpus, procfs};

const MAX_STACK_BYTES: u32 = 65_528;

/// Reads `512`, `64K`, `10M` or `1G`. The units are powers of 1024, as in perf.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let binary = if text.ends_with(['k', 'K', 'm', 'M', 'g', 'G', 't', 'T']) {
        format!("{text}iB")
    } else {
        text.into()
    };
    binary
        .parse::<bytesize::ByteSize>()
        .map(|size| size.0)
        .map_err(|_| format!("'{text}' is not a size such as 512K, 100M or 1G"))
}

pub fn parse_call_graph(text: &str) -> Result<CallGraph, String> {
    let (mode, size) = text.split_once(',').map_or((text, None), |(mode, size)| (mode, Some(size)));
    match (mode, size.map(str::parse::<u32>)) {
        ("none" | "no", None) => Ok(CallGraph::None),
        ("auto", None) => Ok(CallGraph::Auto),
        ("fp", None) => Ok(CallGraph::FramePointers),
        ("dwarf", None) => Ok(CallGraph::Dwarf { stack_bytes: DEFAULT_STACK_BYTES }),
        ("dwarf", Some(Ok(bytes @ 1..=MAX_STACK_BYTES))) => {
            Ok(CallGraph::Dwarf { stack_bytes: bytes.next_multiple_of(8) })
        }
        _ => Err(format!(
            "use auto, fp, dwarf, dwarf,SIZE with a size of at most {MAX_STACK_BYTES} bytes, or none"
        )),
    }
}

/// A number of pages, or a size with a unit. perf rounds up to a power of two as well.
fn parse_pages(text: &str) -> Result<usize, String> {
    let pages = text
        .parse()
        .ok()
        .or_else(|| Some((parse_size(text).ok()? as usize).div_ceil(rustix::param::page_size())));
    pages
        .filter(|pages| (1..=1 << 20).contains(pages))
        .map(usize::next_power_of_two)
        .ok_or_else(|| "give 1 to 1048576 pages, or a size such as 8M".into())
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Sampling")]
pub struct SamplingFlags {
    /// The events to sample, each with :u for user or :k for kernel code alone [default: cpu-clock]
    #[arg(short = 'e', long = "event", value_name = "EVENT", value_delimiter = ',', value_parser = parse_event)]
    pub events: Vec<String>,
    /// Sample only user code, as :u on each event
    #[arg(long, conflicts_with = "all_kernel")]
    pub all_user: bool,
    /// Sample only kernel code, as :k on each event
    #[arg(long)]
    pub all_kernel: bool,
    /// Samples a second [default: 4000 for a command, 499 for what is already running, and 19 for the agent]
    #[arg(short = 'F', long = "freq", value_name = "HZ", value_parser = parse_frequency, conflicts_with = "period")]
    pub frequency: Option<u64>,
    /// Take a sample every PERIOD events
    #[arg(short = 'c', long = "count", value_name = "PERIOD", value_parser = parse_period)]
    pub period: Option<u64>,
    /// Record whole stacks, by whatever works: the same as --call-graph auto
    #[arg(short = 'g')]
    pub whole_stacks: bool,
    /// Record call graphs: auto, fp for frame pointers alone, or dwarf[,SIZE] to unwind a copy of SIZE bytes of each stack [default size: 32768]
    #[arg(long, value_name = "MODE", value_parser = parse_call_graph)]
    pub call_graph: Option<CallGraph>,
    /// Record time off the CPU too, with whole stacks: sleep, I/O, the run queue and throttling
    #[arg(long)]
    pub off_cpu: bool,
    /// Record which stacks make memory resident, and how much of it stays: heap, page cache and tmpfs
    #[arg(long)]
    pub memory: bool,
    /// Only `record` has the flag that sets it.
    #[arg(skip)]
    pub allocations: bool,
    /// Sample only on these CPUs, such as 0,2-3. Alone, this selects every task on them
    #[arg(short = 'C', long = "cpu", value_name = "CPUS", value_parser = parse_cpus)]
    pub cpus: Option<String>,
    /// The size of each ring, in pages or as 8M [default: fitted to the rate]
    #[arg(short = 'm', long = "mmap-pages", value_name = "PAGES", value_parser = parse_pages)]
    pub pages: Option<usize>,
    /// Do without eBPF. Short-lived processes may then have no names
    #[arg(long, conflicts_with = "tier")]
    pub no_ebpf: bool,
}

fn highest_frequency() -> u64 {
    procfs::sysctl("perf_event_max_sample_rate").map_or(100_000, |limit| limit.max(1) as u64)
}

fn parse_event(name: &str) -> Result<String> {
    Counter::parse(name, Rate::Period(1)).map(|counter| counter.name)
}

fn parse_period(text: &str) -> Result<u64, &'static str> {
    text.parse()
        .ok()
        .filter(|period| (1..=i64::MAX as u64).contains(period))
        .ok_or("give a number of events, from 1")
}

pub fn parse_cpus(list: &str) -> Result<String> {
    cpus::parse(list).map(|_| list.into())
}

pub fn parse_frequency(text: &str) -> Result<u64, String> {
    let hertz = if text == "max" { Some(highest_frequency()) } else { text.parse().ok() };
    hertz
        .filter(|&hertz| hertz > 0)
        .ok_or_else(|| "give a number of samples a second, or max".into())
}

impl SamplingFlags {
    /// Checks that the kernel will sample what is asked for.
    pub fn config(
        &self,
        default_frequency: u64,
        default_call_graph: CallGraph,
    ) -> Result<sampler::Config> {
        let (asked, limit) = (self.frequency.unwrap_or(default_frequency), highest_frequency());
        if asked > limit && self.period.is_none() {
            tracing::warn!(
                "sampling at {limit} Hz, which is the limit in kernel.perf_event_max_sample_rate"
            );
        }
        let rate = self.period.map_or(Rate::Frequency(asked.min(limit)), Rate::Period);
        let events = self
            .events
            .iter()
            .map(String::as_str)
            .chain(self.events.is_empty().then_some("cpu-clock"));
        let counters = events
            .map(|event| Counter::parse(&self.with_level(event), rate))
            .collect::<Result<Vec<_>>>()?;
        let is_alone = counters.len() == 1;
        let counters = counters
            .into_iter()
            .map(|counter| usable(most_precise(counter), is_alone))
            .collect::<Result<_>>()?;
        let by_flag = if self.whole_stacks || self.off_cpu || self.memory || self.allocations {
            CallGraph::Auto
        } else {
            default_call_graph
        };
        let cpus = self.cpus.as_deref().map(cpus::parse).transpose()?;
        let config = sampler::Config {
            counters,
            call_graph: self.call_graph.unwrap_or(by_flag),
            pages: self.pages,
            cpus,
            off_cpu: self.off_cpu,
            memory: self.memory || self.allocations,
            allocations: self.allocations,
            samples_idle: true,
        };
        if config.has_doorbells() {
            let flag = match (self.allocations, self.off_cpu) {
                (true, _) => "--allocations",
                (_, true) => "--off-cpu",
                _ => "--memory",
            };
            ensure!(!self.no_ebpf, "{flag} needs eBPF: leave out --no-ebpf");
            if let Some(fault) = &KernelFaults::of_this_kernel().reading_user_memory {
                bail!("{flag} unwinds stacks in eBPF, and {fault}");
            }
            ensure!(
                config.cpus.is_none(),
                "a thread that waits, or its memory, is on no CPU: leave out -C, or {flag}"
            );
            ensure!(
                config.unwinds_in_kernel(),
                "{flag} unwinds stacks in eBPF: use -g in place of --call-graph, and an event without :p"
            );
        }
        if let Some(fault) =
            KernelFaults::of_this_kernel().return_probes.as_ref().filter(|_| self.allocations)
        {
            bail!("--allocations cannot be used here: {fault}");
        }
        Ok(config)
    }

    fn with_level(&self, event: &str) -> String {
        let (name, modifiers) = event.split_once(':').unwrap_or((event, ""));
        match (self.all_user, self.all_kernel) {
            (false, false) => event.into(),
            (user, _) => format!(
                "{name}:{}{}",
                if user { 'u' } else { 'k' },
                modifiers.replace(['u', 'k'], "")
            ),
        }
    }
}

/// For `:P`, the highest precision that the processor has. Clocks have none, and need none.
fn most_precise(counter: Counter) -> Counter {
    let asks = counter.name.split_once(':').is_some_and(|(_, modifiers)| modifiers.contains('P'));
    let mut all = (1..=3).rev().map(|precision| Counter { precision, ..counter.clone() });
    let best =
        (asks && !counter.is_software()).then(|| all.find(|it| sampler::probe(&it.attr()).is_ok()));
    best.flatten().unwrap_or(counter)
}

/// The counter, or cpu-clock in place of cycles on a machine that cannot count them.
fn usable(counter: Counter, may_fall_back: bool) -> Result<Counter> {
    let (name, modifiers) = counter.name.split_once(':').unwrap_or((&counter.name, ""));
    match sampler::probe(&counter.attr()) {
        Err(error)
            if error.kind() == std::io::ErrorKind::PermissionDenied
                && counter.counts_kernel
                && procfs::sysctl("perf_event_paranoid") == Some(2) =>
        {
            bail!(
                "no permission to sample kernel code (kernel.perf_event_paranoid is 2): run this with sudo, or sample your own user code with -e cpu-clock:u"
            )
        }
        Err(error)
            if may_fall_back
                && name.ends_with("cycles")
                && !name.contains("ref")
                && !name.contains("bus")
                && error.kind() != std::io::ErrorKind::PermissionDenied =>
        {
            let modifiers = modifiers.replace(['p', 'P'], "");
            let clock = usable(
                Counter::parse(
                    format!("cpu-clock:{modifiers}").trim_end_matches(':'),
                    counter.rate,
                )?,
                false,
            )?;
            tracing::warn!("this machine cannot count cycles, so sampling {} instead", clock.name);
            Ok(clock)
        }
        probed => sampler::explain(probed, &counter.name).map(|()| counter),
    }
}
