//! The agent beside lightswitch, another profiler that unwinds in eBPF. Both sample a whole guest at
//! once, at their default of 19 Hz.

use std::env;
use std::path::Path;

use anyhow::Result;
use perfns_tests::{Cgroup, Sample, Scratch, Signal};

use super::table::{self};
use super::usage::Usage;
use super::{jobs, services};
use crate::{packages, shell};

const VERSION: &str = "0.7.0";
const LOAD_SECONDS: u64 = 60;

/// Returns the setting that tells `run` where it is.
pub fn build() -> Result<String> {
    let root = shell::tool_cache()?.join(format!("lightswitch-{VERSION}"));
    if !root.join("bin").exists() {
        packages::install(&["clang", "libelf-dev", "pkg-config", "zlib1g-dev"])?;
        let mut install = shell::cargo();
        install
            .args(["install", "lightswitch", "--version", VERSION, "--locked", "--root"])
            .arg(&root);
        shell::run(install.env("LIBBPF_SYS_LIBRARY_PATH", "/usr/lib/x86_64-linux-gnu"))?;
    }
    Ok(format!("PERFNS_LIGHTSWITCH={}/bin/lightswitch", root.display()))
}

pub fn run(sources: &Path) -> Result<()> {
    super::ensure_guest()?;
    let scratch = Scratch::new();
    services::install(&scratch)?;
    jobs::install_sources(&scratch, sources);
    let parent = Cgroup::new(&scratch);
    let usages = [Usage::new(parent.child("agent"))?, Usage::new(parent.child("peer"))?];
    let agent = usages[0].start_agent(&scratch, "");
    let peer = usages[1].start_peer(&scratch, &format!("'{}'", env::var("PERFNS_LIGHTSWITCH")?));
    peer.wait_until("its first samples", || {
        (peer.stdout() + &peer.stderr()).contains("stacks successfully unwound")
    });

    scratch.sh(&services::redis(LOAD_SECONDS).script(&parent.child("workload")));
    scratch.sh(&jobs::gcc(jobs::SHORT_BUILD));
    Usage::show_memory(&usages, "lightswitch")?;
    agent.stop();
    peer.signal(Signal::INT);
    peer.succeed();

    let (samples, graph) =
        (scratch.history().samples(), String::from_utf8(scratch.read("flame.svg"))?);
    for program in ["redis-server", "cc1"] {
        let all = samples
            .matching(|sample| sample.comm == program && sample.json["complete"].is_boolean());
        let whole = all.matching(Sample::is_complete).len();
        let name = format!("whole stacks of {program}, which had {} samples", all.len());
        table::row(&[&name, &whole.to_string(), &samples_of(&graph, program).to_string()]);
    }
    Ok(())
}

/// It keeps only the stacks that it has finished. The widest frame of a name is the process's.
fn samples_of(graph: &str, program: &str) -> u64 {
    let count = |rest: &str| rest.split(' ').next()?.replace(',', "").parse().ok();
    graph.split(&format!("<title>{program} (")).skip(1).filter_map(count).max().unwrap_or(0)
}
