//! Runs either profiler, and measures it.

use std::fs;
use std::process::Stdio;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use perfns_tests::{Cgroup, Run, Scratch, binary};

use super::usage::Usage;

#[derive(Clone, Copy)]
pub enum Profiler {
    Perfns,
    Perf,
}

/// What one recording cost, without its workload.
pub struct Recorded {
    /// Includes `ebpf_seconds`.
    pub cpu_seconds: f64,
    pub ebpf_seconds: f64,
    /// The sum of the peaks of the recorder's processes.
    pub peak_bytes: f64,
    pub file_bytes: f64,
    pub has_loss: bool,
    messages: String,
}

pub struct Timed {
    pub seconds: f64,
    pub peak_bytes: f64,
}

impl Profiler {
    /// The shell words of a subcommand. perf gets its fastest settings.
    pub fn line(self, subcommand: &str) -> String {
        match (self, subcommand) {
            (Self::Perfns, _) => format!("'{}' {subcommand}", binary().display()),
            (Self::Perf, "record") => "perf record --no-bpf-event".into(),
            // Without -i, perf reads its standard input if that is a pipe.
            (Self::Perf, _) => format!("perf {subcommand} --no-inline -i perf.data"),
        }
    }

    /// Records a shell script into `perf.data`, with an empty store or build-id cache.
    pub fn record(self, scratch: &Scratch, flags: &str, script: &str) -> Result<Recorded> {
        scratch.sh("rm -rf perf.data home/.cache home/.debug");
        let parent = Cgroup::new(scratch);
        let (usage, workload) = (Usage::new(parent.child("recorder"))?, parent.child("workload"));
        scratch.write("workload", format!("{}\n{script}\necho paused; read go", workload.enter()));
        let (enter, record) = (usage.cgroup.enter(), self.line("record"));
        let line = format!("{enter}; exec {record} {flags} -- sh -e workload");
        let mut recorder = scratch.shell(&line).start().paused();

        let ebpf_seconds = usage.ebpf_seconds()?;
        let mut peaks = usage.memory_by_process("VmHWM:")?;
        recorder.resume();
        while !recorder.has_exited() {
            peaks.extend(usage.memory_by_process("VmHWM:")?);
            sleep(Duration::from_millis(1));
        }
        let messages = recorder.succeed().stderr;
        let has_loss = match self {
            Self::Perfns => !messages.contains("nothing lost"),
            // perf mentions a loss only if it is over 5%.
            Self::Perf => scratch.sh("perf report --stats -i perf.data").contains("LOST"),
        };
        Ok(Recorded {
            has_loss,
            cpu_seconds: usage.cpu_seconds() + ebpf_seconds,
            ebpf_seconds,
            peak_bytes: peaks.values().sum(),
            file_bytes: fs::metadata(scratch.path("perf.data"))?.len() as f64,
            messages,
        })
    }

    /// Times a subcommand from start to finish, and discards its output.
    pub fn time(self, scratch: &Scratch, subcommand: &str, flags: &str) -> Result<Timed> {
        let line = format!("exec time -f %M -o peak {} {flags}", self.line(subcommand));
        let started = Instant::now();
        let output = scratch.shell(&line).stdout(Stdio::null()).output()?;
        let seconds = started.elapsed().as_secs_f64();
        ensure!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        let kibibytes: f64 = fs::read_to_string(scratch.path("peak"))?.trim().parse()?;
        Ok(Timed { seconds, peak_bytes: kibibytes * 1024.0 })
    }
}

impl Recorded {
    /// From the closing line, where both profilers say `N samples`.
    pub fn samples(&self) -> Result<f64> {
        let before = self.messages.lines().rev().find_map(|line| line.split_once(" samples"));
        let count = before.and_then(|(before, _)| before.rsplit([' ', '(']).next()?.parse().ok());
        count.with_context(|| format!("no count of samples in: {}", self.messages))
    }
}
