//! Large programs.

use std::fmt::Write;

use anyhow::Result;
use perfns_tests::{Fixture, Scratch};

use super::jobs;
use super::profiler::Profiler;
use super::table::{self, Unit};

pub fn run() -> Result<()> {
    let scratch = Scratch::new();
    table::start("Large inputs (one run each)", &["measure", "perfns", "perf", "target"]);
    peak_memory(&scratch, "rustc -O", &jobs::rustc(&scratch)?, 60e6)?;
    link_burner(&scratch, "symbols", &many_symbols()?);
    peak_memory(&scratch, "a million symbols", "./symbols 1000", 100e6)?;
    huge_program(&scratch)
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
