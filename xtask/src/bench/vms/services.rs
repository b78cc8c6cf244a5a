//! What being profiled costs Express and the JDK's web server, and what twenty of them cost the agent.

use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use perfns_tests::{Agent, Cgroup, Run, Running, Sample, Scratch};

use super::Tools;
use crate::bench::table::{self, Unit};
use crate::bench::throughput;
use crate::bench::usage::Usage;

const OF_EACH: usize = 10;
/// It has several rotations and tidyings in it.
const AGENT_SECONDS: u64 = 130;
const WARM_UP_SECONDS: u32 = 20;

/// It has a network namespace of its own.
pub struct Service {
    pub server: Running,
    path: &'static str,
}

impl Service {
    pub fn express(scratch: &Scratch, tools: &Tools, cgroup: &Cgroup, flags: &str) -> Self {
        let node =
            format!("env NODE_PATH={} {}/node {flags} shop.js 8080", tools.modules, tools.node);
        Self::start(scratch, cgroup, &node, "basket/20")
    }

    fn web_server(scratch: &Scratch, tools: &Tools, cgroup: &Cgroup) -> Self {
        let flags = "-J-Xmx128m -J-XX:-UsePerfData -J-Dsun.net.httpserver.nodelay=true";
        let java =
            format!("{}/jwebserver {flags} -b 127.0.0.1 -p 8080 -o none -d $PWD/pages", tools.jdk);
        Self::start(scratch, cgroup, &java, "list.txt")
    }

    fn start(scratch: &Scratch, cgroup: &Cgroup, command: &str, path: &'static str) -> Self {
        let script = format!("ip link set lo up; exec {command}");
        let server = scratch
            .shell(&format!("{}; exec unshare --net --mount sh -ec '{script}'", cgroup.enter()))
            .start();
        server.wait_until("its port", || server.stdout().contains("Serving"));
        Self { server, path }
    }

    pub fn load(&self, seconds: u32) -> String {
        let url = format!("http://127.0.0.1:8080/{}", self.path);
        format!("exec nsenter -n -t {} wrk -t1 -c4 -d{seconds} {url}", self.server.pid())
    }
}

pub fn measure_taxes(scratch: &Scratch, tools: &Tools, runs: usize) -> Result<()> {
    let cgroup = Cgroup::new(scratch);
    let services = [
        ("Express", Service::express(scratch, tools, &cgroup, "")),
        ("jwebserver", Service::web_server(scratch, tools, &cgroup)),
    ];
    for (name, service) in services {
        scratch.sh(&service.load(WARM_UP_SECONDS));
        throughput::measure(name, scratch, &cgroup, &|seconds| service.load(seconds), runs)?;
    }
    Ok(())
}

pub fn measure_agent(scratch: &Scratch, tools: &Tools) -> Result<()> {
    let parent = Cgroup::new(scratch);
    let (usage, workload) = (Usage::new(parent.child("agent"))?, parent.child("workload"));
    let enter = format!("{}; exec \"$@\"", usage.cgroup.enter());
    let words = Agent::words(&format!("--cgroup {}", workload.name()));
    let agent =
        Agent::start(scratch, &mut scratch.perfns_under(&["sh", "-ec", &enter, "sh"], &words));
    let pair = |_| {
        [
            Service::express(scratch, tools, &workload, ""),
            Service::web_server(scratch, tools, &workload),
        ]
    };
    let services: Vec<_> = (0..OF_EACH).flat_map(pair).collect();
    let _loads: Vec<_> =
        services.iter().map(|service| scratch.shell(&service.load(3600)).start()).collect();
    let (cpu, ebpf) = (usage.cpu_seconds(), usage.ebpf_seconds()?);
    sleep(Duration::from_secs(AGENT_SECONDS));
    let cpu = (usage.cpu_seconds() - cpu + usage.ebpf_seconds()? - ebpf) / AGENT_SECONDS as f64;

    table::start(
        "The agent, with ten JVMs and ten Node.js processes under load",
        &["measure", "result", "target"],
    );
    for (measure, key) in [("resident memory, with the fetcher", "VmRSS:"), ("its peak", "VmHWM:")]
    {
        let bytes = usage.memory_bytes(key)?;
        table::row(&[measure, &Unit::Bytes.show(bytes), &Unit::Bytes.at_most(bytes, 80e6)]);
    }
    table::row(&["eBPF maps", &Unit::Bytes.show(usage.map_bytes()?), ""]);
    table::row(&["CPU, of one core", &Unit::Share.show(cpu), ""]);
    agent.stop();
    let samples = scratch.history().samples();
    let whole = samples.matching(Sample::is_complete).len();
    table::row(&["whole stacks", &format!("{whole} of {}", samples.len()), ""]);
    Ok(())
}
