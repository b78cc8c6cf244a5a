//! What the agent costs with its default settings, while two cores are busy.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::Result;
use perfns_tests::{Cgroup, Run, Scratch};

use super::jobs;
use super::table::{self, Unit};
use super::usage::Usage;

/// Lets the agent copy the workload's files, which it does only once.
const WARM_UP: Duration = Duration::from_secs(5);
/// As long as a segment, so that it includes one rotation.
const PERIOD: Duration = Duration::from_secs(60);
const ENDLESS: usize = 1 << 30;

pub fn run_on_cgroup() -> Result<()> {
    measure("The agent, on one cgroup", |workload| format!("--cgroup {}", workload.name()))
}

pub fn run_on_whole_guest() -> Result<()> {
    super::ensure_guest()?;
    measure("The agent, on a whole guest, whose emulation inflates CPU time", |_| String::new())
}

fn measure(title: &str, selection: impl Fn(&Cgroup) -> String) -> Result<()> {
    let scratch = Scratch::new();
    let parent = Cgroup::new(&scratch);
    let (usage, workload) = (Usage::new(parent.child("agent"))?, parent.child("workload"));
    let agent = usage.start_agent(&scratch, &selection(&workload));
    let job = scratch.shell(&format!("{}; {}", workload.enter(), jobs::python(ENDLESS))).start();
    job.wait_until("a sample", || agent.metrics().value("perfns_samples_total") > 0.0);
    sleep(WARM_UP);

    let (cpu, ebpf, started) = (usage.cpu_seconds(), usage.ebpf_seconds()?, Instant::now());
    sleep(PERIOD);
    let elapsed = started.elapsed().as_secs_f64();
    let ebpf = (usage.ebpf_seconds()? - ebpf) / elapsed;
    let cpu = (usage.cpu_seconds() - cpu) / elapsed + ebpf;
    let metrics = agent.metrics();

    table::start(title, &["measure", "result", "target"]);
    for (measure, unit, value, limit) in [
        ("CPU, of one core", Unit::Share, cpu, Some(0.003)),
        ("of which eBPF", Unit::Share, ebpf, None),
        (
            "resident memory, with the fetcher",
            Unit::Bytes,
            usage.memory_bytes("VmRSS:")?,
            Some(50e6),
        ),
        ("its peak", Unit::Bytes, usage.memory_bytes("VmHWM:")?, None),
        ("eBPF maps", Unit::Bytes, usage.map_bytes()?, Some(32e6)),
        ("samples", Unit::Count, metrics.value("perfns_samples_total"), None),
        ("samples and records lost", Unit::Count, metrics.value("perfns_lost_total"), None),
    ] {
        let target = limit.map(|limit| unit.at_most(value, limit)).unwrap_or_default();
        table::row(&[measure, &unit.show(value), &target]);
    }
    agent.stop();
    Ok(())
}
