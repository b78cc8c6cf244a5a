//! What `--off-cpu` costs Redis and a loop of context switches, whether they are selected or not.

use std::fs;

use anyhow::{Context, Result};
use perfns_tests::{Cgroup, Fixture, Run, Running, Scratch, Signal};

use super::profiler::Profiler;
use super::table::{self, Unit, median};
use super::tax::Tax;
use crate::packages;

const TURNS_A_RUN: usize = 11;
const SWITCHES: u32 = 300_000;
const RATE: &str = "-F 99";

/// A piece of work, which runs in a cgroup and gives the seconds that it took.
struct Work<'a> {
    name: &'a str,
    target: f64,
    time: &'a dyn Fn() -> Result<f64>,
}

pub fn fetch() -> Result<()> {
    packages::install(&["redis-tools"])
}

pub fn run(runs: usize) -> Result<()> {
    let (scratch, turns) = (Scratch::new(), runs * TURNS_A_RUN);
    let parent = Cgroup::new(&scratch);
    let (cgroup, other) = (parent.child("work"), parent.child("other"));
    scratch.install("loops", &Fixture::c("loops.c"));
    let _other = scratch.shell(&format!("{}; exec sleep infinity", other.enter())).start();
    let serve = "cp /usr/bin/redis-check-rdb redis-server; exec ./redis-server --port 0 --unixsocket socket --save ''";
    let server = scratch.shell(&format!("{}; {serve}", cgroup.enter())).start();
    server.wait_until("Redis", || scratch.path("socket").exists());

    let redis = |clients: u32, requests: u32| -> Result<f64> {
        let output = scratch
            .sh(&format!("redis-benchmark -s socket --csv -t get -c {clients} -n {requests}"));
        let rate: f64 = output
            .lines()
            .last()
            .and_then(|line| line.split('"').nth(3))
            .context("no rate")?
            .parse()?;
        Ok(f64::from(requests) / rate)
    };
    let switches = || {
        Ok(scratch
            .sh(&format!("{}; ./loops switches {SWITCHES}", cgroup.enter()))
            .trim()
            .parse()?)
    };
    let all = [
        Work { name: "Redis, 50 clients", target: 0.02, time: &|| redis(50, 150_000) },
        Work { name: "Redis, one client", target: 0.02, time: &|| redis(1, 20_000) },
        Work { name: "context switches", target: 0.15, time: &switches },
    ];
    let (perfns, perf) = (Profiler::Perfns.line("record"), Profiler::Perf.line("record"));
    let recorders = [
        format!("{perfns} {RATE} -g --cgroup {}", cgroup.name()),
        format!("{perfns} {RATE} --off-cpu --cgroup {}", cgroup.name()),
        format!("{perfns} {RATE} --off-cpu --cgroup {}", other.name()),
        // It takes a stack at every switch, as offcputime does.
        format!("{perf} -B -N -g -c 1 -e context-switches -a -G {}", cgroup.name()),
    ];
    let times = || all.iter().map(|work| (work.time)()).collect::<Result<Vec<_>>>();
    let (mut alone, mut taxes) =
        (vec![times()?], vec![vec![Vec::new(); recorders.len()]; all.len()]);
    for _ in 0..turns {
        for (column, line) in recorders.iter().enumerate() {
            let recorder = start(&scratch, line);
            // The recorder copies and learns the files meanwhile.
            times()?;
            let recorded = times()?;
            recorder.signal(Signal::INT);
            recorder.finish();
            let (before, after) = (&alone[alone.len() - 1], times()?);
            for (row, time) in recorded.into_iter().enumerate() {
                taxes[row][column].push(time / f64::midpoint(before[row], after[row]) - 1.0);
            }
            alone.push(after);
        }
    }
    table::start(
        &format!("Time added to the work, at 99 Hz (medians of {turns}, with 95% intervals)"),
        &[
            "work",
            "alone",
            "`-g`",
            "`--off-cpu`",
            "the same, not selected",
            "perf, every switch",
            "target",
        ],
    );
    for (row, (work, taxes)) in all.iter().zip(taxes).enumerate() {
        let taxes: Vec<_> = taxes.into_iter().map(Tax::of).collect();
        let mut cells = vec![
            work.name.into(),
            Unit::Seconds.show(median(alone.iter().map(|times| times[row]))),
        ];
        cells.extend(taxes.iter().map(Tax::show));
        cells.push(Unit::Share.at_most(taxes[1].median, work.target));
        table::row(&Vec::from_iter(cells.iter().map(String::as_str)));
    }
    Ok(())
}

fn start(scratch: &Scratch, line: &str) -> Running {
    scratch.sh("rm -f perf.data");
    let recorder = scratch.shell(&format!("exec {line} -o perf.data")).start();
    recorder.wait_until("a recording", || {
        fs::metadata(scratch.path("perf.data")).is_ok_and(|file| file.len() > 0)
    });
    recorder
}
