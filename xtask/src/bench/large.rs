//! Large programs, and long histories.

use std::fmt::Write;
use std::{env, fs};

use anyhow::{Context, Result};
use perfns_tests::{Cgroup, Fixture, Run, Scratch};

use super::jobs;
use super::profiler::Profiler;
use super::table::{self, Unit};

const SEGMENTS_A_DAY: usize = 1440;

pub fn run(sources: &std::path::Path) -> Result<()> {
    let scratch = Scratch::new();
    table::start("Large inputs (one run each)", &["measure", "perfns", "perf", "target"]);
    peak_memory(&scratch, "rustc -O", &rustc_job(&scratch)?, 60e6)?;
    link_burner(&scratch, "symbols", &many_symbols()?);
    peak_memory(&scratch, "a million symbols", "./symbols 1000", 100e6)?;
    huge_program(&scratch)?;
    jobs::install_sources(&scratch, sources);
    day_of_segments(&scratch)
}

fn peak_memory(scratch: &Scratch, name: &str, job: &str, limit: f64) -> Result<()> {
    let ours = Profiler::Perfns.record(scratch, "-g", job)?.peak_bytes;
    let perf = Profiler::Perf.record(scratch, "-g", job)?.peak_bytes;
    table::row(&[
        &format!("recorder's peak memory: {name}"),
        &Unit::Bytes.show(ours),
        &Unit::Bytes.show(perf),
        &Unit::Bytes.at_most(ours, limit),
    ]);
    Ok(())
}

fn rustc_job(scratch: &Scratch) -> Result<String> {
    let mut source = String::new();
    for size in 1..=24 {
        writeln!(
            source,
            "pub fn f{size}(v: Vec<([u8; {size}], String)>) -> String {{ format!(\"{{:?}}\", std::collections::BTreeMap::from_iter(v)) }}"
        )?;
    }
    scratch.write("maps.rs", source);
    Ok(format!("'{}' -O --edition 2021 --crate-type lib maps.rs", env::var("PERFNS_RUSTC")?))
}

fn many_symbols() -> Result<String> {
    let mut assembly = String::from(".text\n");
    for number in 0..1_000_000 {
        let name = format!(
            "_ZN7company7product9subsystem6detail6HelperISt6vectorIiSaIiEEE14method_{number:07}Ev"
        );
        writeln!(assembly, ".type {name},@function\n{name}: .fill 16\n.size {name},16")?;
    }
    Ok(assembly)
}

fn link_burner(scratch: &Scratch, name: &str, assembly: &str) {
    scratch.write("more.s", format!("{assembly}\n.section .note.GNU-stack,\"\"\n"));
    scratch.install("burn.o", &Fixture::c("burn.c").tag("inner").flags("-c"));
    scratch.sh(&format!("gcc burn.o more.s -o {name}; rm more.s"));
}

fn huge_program(scratch: &Scratch) -> Result<()> {
    link_burner(scratch, "huge", ".section .debug_filler,\"\"\n.fill 187500000,8,1");
    for store in ["an empty store", "a store that has it"] {
        let seconds = Profiler::Perfns.time(scratch, "record", "-- ./huge 300")?.seconds;
        let samples = scratch.recording().samples().of("inner");
        let named = samples.iter().filter(|sample| sample.leaf().name() == "hot_inner").count()
            as f64
            / samples.len() as f64;
        let result =
            format!("{} named, in {}", Unit::Share.show(named), Unit::Seconds.show(seconds));
        table::row(&[
            &format!("a 1.5 GB program that runs for 0.3 s, {store}"),
            &result,
            "",
            &Unit::Share.at_least(named, 0.99),
        ]);
    }
    scratch.sh("rm -r huge home/.cache");
    Ok(())
}

/// The segments of a few seconds at a higher rate, each linked under many names.
fn day_of_segments(scratch: &Scratch) -> Result<()> {
    let cgroup = Cgroup::new(scratch);
    let agent = scratch.start_agent(&cgroup, "-F 999 --rotate 1600ms");
    scratch.sh(&format!(
        "{}; {}; {}",
        cgroup.enter(),
        jobs::python(1500),
        jobs::gcc(jobs::LONG_BUILD)
    ));
    agent.stop();
    let segments = scratch.finished_segments();
    let busy = segments
        .get(1..segments.len() - 1)
        .filter(|busy| !busy.is_empty())
        .context("there are too few segments")?;
    scratch.sh("mkdir day; mv history/store day");
    for (minute, segment) in busy.iter().cycle().take(SEGMENTS_A_DAY).enumerate() {
        let time = format!("20260101T{:02}{:02}", minute / 60, minute % 60);
        fs::hard_link(
            scratch.path(segment),
            scratch.path(&format!("day/{time}00.000Z--{time}59.999Z.data")),
        )?;
    }
    let report: serde_json::Value =
        serde_json::from_str(&scratch.perfns("report --json -g none -i day").succeed())?;
    for (command, flags) in [("report", "--stdio -i day"), ("export", "-o day.pprof -i day")] {
        let timed = Profiler::Perfns.time(scratch, command, flags)?;
        let measure = format!(
            "`{command} {flags}`: {} samples, {} distinct segments",
            report["samples"],
            busy.len()
        );
        let result = format!(
            "{}, {}",
            Unit::Seconds.show(timed.seconds),
            Unit::Bytes.show(timed.peak_bytes)
        );
        table::row(&[&measure, &result, "", &Unit::Seconds.at_most(timed.seconds, 3.0)]);
    }
    Ok(())
}
