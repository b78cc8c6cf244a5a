//! The agent beside OpenTelemetry's eBPF profiler. Both sample a whole guest at once, at 99 Hz.

use std::path::Path;
use std::thread::sleep;
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result};
use perfns_tests::{Cgroup, Collected, Collector, Sample, Scratch};

use super::table::{self, Unit};
use super::usage::Usage;
use super::vms::Tools;
use super::{jobs, pause};
use crate::shell;

/// The peer reports every 5 s, and what it does then belongs to the job.
const REST: Duration = Duration::from_secs(6);
const TARGET: f64 = 0.5;

/// Copies the peer's programs to where a guest can read them. Returns the settings that say where.
pub fn share() -> Result<Vec<String>> {
    let copy = |setting: &str| {
        let path =
            env::var(setting).with_context(|| format!("set {setting} to that program's path"))?;
        let copy = shell::target_dir().join(setting.to_lowercase());
        fs::copy(&path, &copy).with_context(|| format!("cannot copy {path}"))?;
        Ok(format!("{setting}={}", copy.display()))
    };
    ["PERFNS_OTEL_PROFILER", "PERFNS_COLLECTOR"].into_iter().map(copy).collect()
}

pub fn run(sources: &Path) -> Result<()> {
    super::ensure_guest()?;
    let scratch = Scratch::new();
    let jobs = prepare_jobs(&scratch, sources)?;
    let (parent, collector) = (Cgroup::new(&scratch), Collector::start(&scratch, "grpc"));
    let usages = [Usage::new(parent.child("agent"))?, Usage::new(parent.child("peer"))?];
    let agent = usages[0].start_agent(&scratch, "-F 99");
    let flags = format!(
        "-samples-per-second 99 -send-error-frames -disable-tls -collection-agent {}",
        collector.address
    );
    let peer =
        usages[1].start_peer(&scratch, &format!("'{}' {flags}", env::var("PERFNS_OTEL_PROFILER")?));
    peer.wait_until("its first report", || !collector.samples().is_empty());

    let spent = || -> Result<Vec<[f64; 2]>> {
        usages.iter().map(|usage| Ok([usage.cpu_seconds(), usage.ebpf_seconds()?])).collect()
    };
    let columns = ["job", "perfns", "its eBPF", "OpenTelemetry", "its eBPF", "ratio", "target"];
    table::start("CPU time for the second run of a job, with eBPF", &columns);
    let id_of = |job: usize, round: usize| format!("{round:x}{job:063x}");
    let mut total = [[0.0; 2]; 2];
    for (index, (name, script)) in jobs.iter().enumerate() {
        let mut before = Vec::new();
        for round in 1..=2 {
            let container = parent.child(&format!("docker-{}.scope", id_of(index, round)));
            before = spent()?;
            scratch.sh(&format!("{}; round={round}; {script}", container.enter()));
            sleep(REST);
        }
        let after = spent()?;
        let costs = [0, 1].map(|who| [0, 1].map(|part| after[who][part] - before[who][part]));
        let sums = total.as_flattened_mut().iter_mut();
        sums.zip(costs.as_flattened()).for_each(|(sum, cost)| *sum += cost);
        show_costs(name, costs);
    }
    // The agent ends a segment once a minute, and which jobs pay for that is chance.
    show_costs("all of these", total);
    Usage::show_memory(&usages, "OpenTelemetry")?;
    agent.stop();

    table::start("Whole stacks", &["job", "perfns", "OpenTelemetry"]);
    let (ours, theirs) = (scratch.history().samples(), collector.samples());
    let share = |whole: u64, all: u64| {
        format!("{} of {all}", Unit::Share.show(whole as f64 / all.max(1) as f64))
    };
    for (index, (name, _)) in jobs.iter().enumerate().skip(1) {
        let id = id_of(index, 2);
        let ours =
            ours.matching(|it| it.json["container"] == id && it.json["complete"].is_boolean());
        let theirs = || theirs.iter().filter(|it| it.attributes["container.id"] == id);
        let is_whole = |it: &&Collected| {
            it.frames.iter().all(|frame| frame["profile.frame.type"] != "abort-marker")
        };
        table::row(&[
            name,
            &share(ours.matching(Sample::is_complete).len() as u64, ours.len() as u64),
            &share(
                theirs().filter(is_whole).map(|it| it.value).sum(),
                theirs().map(|it| it.value).sum(),
            ),
        ]);
    }
    Ok(())
}

/// Each profiler has its own seconds and those of its eBPF programs.
fn show_costs(job: &str, costs: [[f64; 2]; 2]) {
    let [[ours, our_ebpf], [theirs, their_ebpf]] = costs.map(|[own, ebpf]| [own + ebpf, ebpf]);
    let [a, b, c, d] = [ours, our_ebpf, theirs, their_ebpf].map(|it| Unit::Seconds.show(it));
    let ratio = ours / theirs;
    let (shown, verdict) = (Unit::Ratio.show(ratio), Unit::Ratio.at_most(ratio, TARGET));
    table::row(&[job, &a, &b, &c, &d, &shown, &verdict]);
}

/// Each job's name and script. Most end after a fixed time, since emulation is slow.
fn prepare_jobs(scratch: &Scratch, sources: &Path) -> Result<Vec<(&'static str, String)>> {
    let Tools { jdk, node, .. } = Tools::from_setting()?;
    jobs::install_sources(scratch, sources);
    scratch.sh(&format!("cp '{}'/tests/workloads/[pP]ause.* .", shell::workspace().display()));
    // Bytes at its end make each copy a new file.
    scratch.sh("for n in $(seq 120); do (cat /bin/gzip; echo $n) >gzip$n; done; chmod +x gzip*; head -c 50000 /dev/urandom >noise");
    let steady = |command: &str| format!("timeout 8 {command} >&2 || [ $? = 124 ]");
    Ok(vec![
        ("idle", "sleep 8".into()),
        ("C", steady("sh -c 'exec gzip -c </dev/urandom >/dev/null'")),
        (
            "Python",
            steady(
                "/usr/bin/python3 -c 'import json\nwhile True: json.loads(json.dumps({k: [k] for k in range(2000)}))'",
            ),
        ),
        (
            "Node.js",
            steady(&format!(
                "{node}/node -e 'for (;;) JSON.stringify(Array.from({{length: 2000}}, (_, k) => ({{k}})))'"
            )),
        ),
        ("Java", steady(&format!("{jdk}/javac Pause.java"))),
        ("Ruby", steady("ruby -rjson -e 'loop { JSON.generate((1..2000).map { |k| {k: k} }) }'")),
        (
            "PHP",
            steady("php -r 'for (;;) json_encode(array_map(fn($k) => [$k], range(1, 2000)));'"),
        ),
        (".NET", steady(&pause::compile_for_dotnet()?.1)),
        ("gcc, six times", "for n in $(seq 6); do gcc -O2 -c src/common/pool.c; done".into()),
        (
            "60 new programs",
            "for n in $(seq $round 2 120); do ./gzip$n -c noise >/dev/null; done".into(),
        ),
    ])
}
