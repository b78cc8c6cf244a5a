//! How much slower a workload runs while it is recorded, by its own clock.

use anyhow::Result;
use perfns_tests::{Fixture, Scratch};

use super::profiler::Profiler;
use super::table::{self, Unit, median};

/// Each takes about a second. Without a limit, the tax must be within the noise.
const LOOPS: [(&str, &str, Option<f64>); 3] = [
    ("CPU-bound", "compute 1000000000", Some(0.01)),
    ("syscall loop", "syscalls 5000000", None),
    ("fork and exec loop", "execs 1000", Some(0.03)),
];

pub fn run(runs: usize) -> Result<()> {
    let scratch = Scratch::new();
    scratch.install("loops", &Fixture::c("loops.c"));
    let record = |profiler: Profiler| format!("{} -g -F 99 --", profiler.line("record"));
    let wrappers = [String::new(), record(Profiler::Perfns), record(Profiler::Perf)];
    table::start(
        &format!("Tax on the workload, with `-g` at 99 Hz (medians of {runs})"),
        &["workload", "no profiler", "spread of its runs", "perfns", "perf", "target"],
    );
    for (name, arguments, limit) in LOOPS {
        let mut times = [const { Vec::<f64>::new() }; 3];
        for _ in 0..runs {
            for (wrapper, times) in wrappers.iter().zip(&mut times) {
                times.push(scratch.sh(&format!("{wrapper} ./loops {arguments}")).trim().parse()?);
            }
        }
        times[0].sort_by(f64::total_cmp);
        let [alone, ours, perf] = times.clone().map(median);
        let spread = (times[0][runs - 1] - times[0][0]) / alone;
        let [ours, perf] = [ours, perf].map(|seconds| seconds / alone - 1.0);
        let target = match limit {
            Some(limit) => Unit::Share.at_most(ours, limit),
            None => table::verdict("within the spread", ours <= spread),
        };
        let [spread, ours, perf] = [spread, ours, perf].map(|share| Unit::Share.show(share));
        table::row(&[name, &Unit::Seconds.show(alone), &spread, &ours, &perf, &target]);
    }
    Ok(())
}
