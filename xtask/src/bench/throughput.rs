//! How many requests a service loses while it is recorded, in turns with it alone.

use std::fs;

use anyhow::{Context, Result};
use perfns_tests::{Cgroup, Run, Scratch, Signal};

use super::profiler::Profiler;
use super::table::{self, Unit};
use super::tax::Tax;

const TURNS_A_RUN: usize = 11;
/// A recorder starts and copies the service's files meanwhile.
const START_SECONDS: u32 = 3;

/// `load` gives the command that loads the service for so many seconds.
pub fn measure(
    name: &str,
    scratch: &Scratch,
    cgroup: &Cgroup,
    load: &dyn Fn(u32) -> String,
    runs: usize,
) -> Result<()> {
    let turns = runs * TURNS_A_RUN;
    let rate = || -> Result<f64> {
        let output = scratch.sh(&load(2));
        let rate = output.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
        Ok(rate.context("wrk gave no rate")?.trim().parse()?)
    };
    let pids = fs::read_to_string(cgroup.path().join("cgroup.procs"))?.trim().replace('\n', ",");
    let recorded = |profiler: Profiler, flags: &str| {
        scratch.sh("rm -f perf.data");
        let line =
            format!("exec {} -o perf.data -g -F 99 -p {pids} {flags}", profiler.line("record"));
        let recorder = scratch.shell(&line).start();
        scratch.sh(&load(START_SECONDS));
        let rate = rate();
        recorder.signal(Signal::INT);
        recorder.finish();
        scratch.sh("test -s perf.data");
        rate
    };
    let (mut rates, mut ours, mut perfs) = (vec![rate()?], Vec::new(), Vec::new());
    for _ in 0..turns {
        for (profiler, flags, taxes) in [
            (Profiler::Perfns, "", &mut ours),
            (Profiler::Perf, "-e cpu-clock --no-buildid", &mut perfs),
        ] {
            let (recorded, after) = (recorded(profiler, flags)?, rate()?);
            taxes.push(1.0 - recorded / f64::midpoint(rates[rates.len() - 1], after));
            rates.push(after);
        }
    }
    let [ours, perfs] = [ours, perfs].map(Tax::of);
    table::start(
        &format!(
            "Throughput of {name}, with `-g` at 99 Hz (medians of {turns}, with 95% intervals)"
        ),
        &["requests a second, alone", "lost to perfns", "lost to perf", "target"],
    );
    table::row(&[
        &Unit::Count.show(table::median(rates)),
        &ours.show(),
        &perfs.show(),
        &Unit::Share.at_most(ours.median, 0.01),
    ]);
    Ok(())
}
