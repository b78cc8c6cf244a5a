//! What the processes of one cgroup use. The kernel counts their threads and children for us.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::OwnedFd;

use anyhow::{Context, Result};
use aya::sys::{Stats, enable_stats};
use perfns_tests::{Agent, Cgroup, Run, Running, Scratch};

use super::table::{self, Unit};

pub struct Usage {
    pub cgroup: Cgroup,
    /// The kernel times eBPF programs only while this is open.
    _timing: OwnedFd,
}

impl Usage {
    pub fn new(cgroup: Cgroup) -> Result<Self> {
        let timing = enable_stats(Stats::RunTime).context("cannot time eBPF programs")?;
        Ok(Self { cgroup, _timing: timing })
    }

    #[track_caller]
    pub fn start_agent<'a>(&self, scratch: &'a Scratch, flags: &str) -> Agent<'a> {
        let enter = format!("{}; exec \"$@\"", self.cgroup.enter());
        Agent::start(
            scratch,
            &mut scratch.perfns_under(&["sh", "-ec", &enter, "sh"], &Agent::words(flags)),
        )
    }

    /// Starts another profiler, in a guest. They find tracepoints in these file systems.
    pub fn start_peer(&self, scratch: &Scratch, command: &str) -> Running {
        scratch.sh(
            "mount -t debugfs debug /sys/kernel/debug; mount -t tracefs trace /sys/kernel/tracing",
        );
        scratch.shell(&format!("{}; exec {command}", self.cgroup.enter())).start()
    }

    /// Starts a table of the agent's memory and its peer's.
    pub fn show_memory(both: &[Self; 2], peer: &str) -> Result<()> {
        table::start(
            &format!("The agent and {peer}, on a whole guest"),
            &["measure", "perfns", peer],
        );
        let row = |name, measure: fn(&Self) -> Result<f64>| -> Result<()> {
            table::row(&[
                name,
                &Unit::Bytes.show(measure(&both[0])?),
                &Unit::Bytes.show(measure(&both[1])?),
            ]);
            Ok(())
        };
        row("resident memory", |usage| usage.memory_bytes("VmRSS:"))?;
        row("its peak", |usage| usage.memory_bytes("VmHWM:"))?;
        row("eBPF maps", Self::map_bytes)
    }

    /// Includes processes that have ended.
    pub fn cpu_seconds(&self) -> f64 {
        self.cgroup.cpu_seconds()
    }

    /// eBPF programs run in other tasks' time, so `cpu_seconds` lacks this.
    pub fn ebpf_seconds(&self) -> Result<f64> {
        Ok(self.sum_over_descriptors("prog_id:", "run_time_ns:")? / 1e9)
    }

    pub fn map_bytes(&self) -> Result<f64> {
        self.sum_over_descriptors("map_id:", "memlock:")
    }

    /// The sum of a size in /proc/PID/status, such as `VmHWM:`.
    pub fn memory_bytes(&self, key: &str) -> Result<f64> {
        Ok(self.memory_by_process(key)?.values().sum())
    }

    pub fn memory_by_process(&self, key: &str) -> Result<BTreeMap<String, f64>> {
        let bytes = |pid: &str| {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
            Some((pid.into(), field(&status, key)? * 1024.0))
        };
        Ok(self.pids()?.lines().filter_map(bytes).collect())
    }

    /// Counts each kernel object once, however many descriptors it has.
    fn sum_over_descriptors(&self, id: &str, key: &str) -> Result<f64> {
        let mut objects = BTreeMap::new();
        for pid in self.pids()?.lines() {
            let descriptors = fs::read_dir(format!("/proc/{pid}/fdinfo")).into_iter().flatten();
            let texts = descriptors.flatten().filter_map(|fd| fs::read_to_string(fd.path()).ok());
            objects.extend(
                texts.filter_map(|text| Some((field(&text, id)? as u64, field(&text, key)?))),
            );
        }
        Ok(objects.values().fold(0.0, |sum, value| sum + value))
    }

    fn pids(&self) -> Result<String> {
        Ok(fs::read_to_string(self.cgroup.path().join("cgroup.procs"))?)
    }
}

fn field(text: &str, key: &str) -> Option<f64> {
    text.lines().find_map(|line| line.strip_prefix(key))?.split_whitespace().next()?.parse().ok()
}
