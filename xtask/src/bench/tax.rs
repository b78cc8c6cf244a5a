//! How much slower a workload runs while it is recorded, by its own clock.

use anyhow::Result;
use perfns_tests::{Fixture, Scratch};

use super::profiler::Profiler;
use super::table::{self, Unit, median};

/// Each takes a second or less. Without a limit, the tax must be within the noise.
const LOOPS: [(&str, &str, Option<f64>); 4] = [
    ("CPU-bound", "compute 1000000000", Some(0.01)),
    ("syscall loop", "syscalls 1000000", None),
    ("fork and exec loop", "execs 400", Some(0.08)),
    ("mmap and munmap loop", "mappings 100000", None),
];
/// A machine's speed drifts, so there are many short turns, each compared only within itself.
const TURNS_A_RUN: usize = 11;

pub fn run(runs: usize) -> Result<()> {
    let (scratch, turns) = (Scratch::new(), runs * TURNS_A_RUN);
    scratch.install("loops", &Fixture::c("loops.c"));
    let record =
        |profiler: Profiler| format!("{} -o perf.data -g -F 99 --", profiler.line("record"));
    let wrappers = [record(Profiler::Perfns), String::new(), record(Profiler::Perf)];
    table::start(
        &format!(
            "Tax on the workload, with `-g` at 99 Hz (medians of {turns}, with 95% intervals)"
        ),
        &["workload", "no profiler", "perfns", "perf", "target"],
    );
    for (name, arguments, limit) in LOOPS {
        let time = |wrapper| scratch.sh(&format!("{wrapper} ./loops {arguments}")).trim().parse();
        let turn = |_| wrappers.iter().map(time).collect::<Result<Vec<f64>, _>>();
        let times = (0..turns).map(turn).collect::<Result<Vec<_>, _>>()?;
        let [ours, perf] = [0, 2]
            .map(|side| Tax::of(times.iter().map(|turn| turn[side] / turn[1] - 1.0).collect()));
        let target = match limit {
            Some(limit) => Unit::Share.at_most(ours.median, limit),
            None => table::verdict("not measurable", ours.least <= 0.0),
        };
        let alone = Unit::Seconds.show(median(times.iter().map(|turn| turn[1])));
        table::row(&[name, &alone, &ours.show(), &perf.show(), &target]);
    }
    Ok(())
}

pub struct Tax {
    pub median: f64,
    least: f64,
    most: f64,
}

impl Tax {
    /// Of n values, the true median is within about √n places of the middle one.
    pub fn of(mut taxes: Vec<f64>) -> Self {
        taxes.sort_by(f64::total_cmp);
        let outside = (taxes.len() / 2).saturating_sub(taxes.len().isqrt() + 1);
        let (least, most) = (taxes[outside], taxes[taxes.len() - 1 - outside]);
        Self { median: median(taxes), least, most }
    }

    pub fn show(&self) -> String {
        let [median, least, most] =
            [self.median, self.least, self.most].map(|tax| Unit::Share.show(tax));
        format!("{median} ({least} to {most})")
    }
}
