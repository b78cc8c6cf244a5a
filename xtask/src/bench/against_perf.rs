//! Recording and reading, in turns with perf on the same workloads.

use std::path::Path;

use anyhow::Result;
use perfns_tests::Scratch;

use super::jobs;
use super::profiler::Profiler;
use super::table::{self, Unit, median};

const COLUMNS: [&str; 5] = ["measure", "perfns", "perf", "ratio", "target"];
/// A start is so short that it can be repeated more often than the rest.
const STARTS_A_RUN: usize = 3;

#[derive(Clone, Copy)]
enum Target {
    None,
    Ratio(f64),
    Value(f64),
}

/// One profiler's result in one run.
struct Figure(&'static str, Unit, f64, Target);

pub fn run(sources: &Path, runs: usize) -> Result<()> {
    let scratch = Scratch::new();
    jobs::install_sources(&scratch, sources);
    // The first start of each fills its cache.
    start(&scratch, Profiler::Perfns).and(start(&scratch, Profiler::Perf))?;
    compare("Start to finish", runs * STARTS_A_RUN, |profiler| start(&scratch, profiler))?;
    for (title, long, short, script_target) in [
        ("A Python job", jobs::python(1500), jobs::python(450), 0.2),
        ("A gcc build", jobs::gcc(jobs::LONG_BUILD), jobs::gcc(jobs::SHORT_BUILD), 0.25),
    ] {
        compare(&format!("{title}: `--call-graph fp` at 20 kHz, cold store"), runs, |profiler| {
            frame_pointers(&scratch, profiler, &long, script_target)
        })?;
        compare(
            &format!("{title}: `--call-graph dwarf` at 4 kHz, cold store"),
            runs,
            |profiler| dwarf(&scratch, profiler, &short),
        )?;
        compare(
            &format!("{title}: `-g` against perf's DWARF at 4 kHz, cold store"),
            runs,
            |profiler| whole_stacks(&scratch, profiler, &long),
        )?;
    }
    Ok(())
}

fn start(scratch: &Scratch, profiler: Profiler) -> Result<Vec<Figure>> {
    let time = |flags| profiler.time(scratch, "record", flags).map(|timed| timed.seconds);
    let plain = time("-- true")?;
    let bare = match profiler {
        Profiler::Perfns => plain,
        Profiler::Perf => time("-B -N -- true")?,
    };
    Ok(vec![
        Figure("`record -- true`", Unit::Seconds, plain, Target::Ratio(0.5)),
        Figure("against perf's `-B -N`, which keeps no symbols", Unit::Seconds, bare, Target::None),
    ])
}

fn frame_pointers(
    scratch: &Scratch,
    profiler: Profiler,
    job: &str,
    script_target: f64,
) -> Result<Vec<Figure>> {
    let recorded = profiler.record(scratch, "--call-graph fp -F 20000", job)?;
    let report = profiler.time(scratch, "report", "--stdio")?;
    let script = profiler.time(scratch, "script", "")?;
    let has_loss = u8::from(recorded.has_loss).into();
    let few = profiler.record(scratch, "--call-graph fp -F 1000", job)?;
    let each_further =
        (recorded.cpu_seconds - few.cpu_seconds) / (recorded.samples()? - few.samples()?);
    Ok(vec![
        Figure("samples", Unit::Count, recorded.samples()?, Target::None),
        Figure("runs with loss", Unit::Tally, has_loss, Target::Value(0.0)),
        Figure("recorder CPU", Unit::Seconds, recorded.cpu_seconds, Target::Ratio(1.0)),
        Figure("of which eBPF", Unit::Seconds, recorded.ebpf_seconds, Target::None),
        Figure("recorder CPU at 1 kHz", Unit::Seconds, few.cpu_seconds, Target::None),
        Figure(
            "each further million samples",
            Unit::Seconds,
            each_further * 1e6,
            Target::Ratio(0.7),
        ),
        Figure("recorder's peak memory", Unit::Bytes, recorded.peak_bytes, Target::Value(50e6)),
        Figure("file size", Unit::Bytes, recorded.file_bytes, Target::None),
        Figure("`report`", Unit::Seconds, report.seconds, Target::Ratio(0.08)),
        Figure("`script`", Unit::Seconds, script.seconds, Target::Ratio(script_target)),
    ])
}

fn dwarf(scratch: &Scratch, profiler: Profiler, job: &str) -> Result<Vec<Figure>> {
    let flags = "--call-graph dwarf -F 4000";
    let plain = profiler.record(scratch, flags, job)?;
    let total = plain.cpu_seconds + profiler.time(scratch, "report", "--stdio")?.seconds;
    let compressed = profiler.record(scratch, &format!("-z {flags}"), job)?;
    Ok(vec![
        Figure("samples", Unit::Count, plain.samples()?, Target::None),
        Figure("runs with loss", Unit::Tally, u8::from(plain.has_loss).into(), Target::None),
        Figure("recorder CPU plus `report`", Unit::Seconds, total, Target::Ratio(0.5)),
        Figure("recorder's peak memory", Unit::Bytes, plain.peak_bytes, Target::Value(50e6)),
        Figure("file size", Unit::Bytes, plain.file_bytes, Target::Ratio(0.05)),
        Figure("file size with `-z`", Unit::Bytes, compressed.file_bytes, Target::Ratio(0.5)),
    ])
}

fn whole_stacks(scratch: &Scratch, profiler: Profiler, job: &str) -> Result<Vec<Figure>> {
    let flags = match profiler {
        Profiler::Perfns => "-g -F 4000",
        Profiler::Perf => "--call-graph dwarf -F 4000",
    };
    let recorded = profiler.record(scratch, flags, job)?;
    let total = recorded.cpu_seconds + profiler.time(scratch, "report", "--stdio")?.seconds;
    Ok(vec![
        Figure("samples", Unit::Count, recorded.samples()?, Target::None),
        Figure("runs with loss", Unit::Tally, u8::from(recorded.has_loss).into(), Target::None),
        Figure("recorder CPU", Unit::Seconds, recorded.cpu_seconds, Target::Ratio(0.75)),
        Figure("of which eBPF", Unit::Seconds, recorded.ebpf_seconds, Target::None),
        Figure("recorder CPU plus `report`", Unit::Seconds, total, Target::Ratio(0.2)),
        Figure("recorder's peak memory", Unit::Bytes, recorded.peak_bytes, Target::Value(50e6)),
        Figure("file size", Unit::Bytes, recorded.file_bytes, Target::None),
    ])
}

fn compare(title: &str, runs: usize, run: impl Fn(Profiler) -> Result<Vec<Figure>>) -> Result<()> {
    let turn = |_| Ok([run(Profiler::Perfns)?, run(Profiler::Perf)?]);
    let turns = (0..runs).map(turn).collect::<Result<Vec<_>>>()?;
    table::start(&format!("{title} (medians of {runs})"), &COLUMNS);
    for (index, &Figure(measure, unit, _, target)) in turns[0][0].iter().enumerate() {
        let [ours, perf] = [0, 1].map(|side| {
            let values = turns.iter().map(|turn| turn[side][index].2);
            if matches!(unit, Unit::Tally) { values.sum() } else { median(values) }
        });
        let ratio = if perf > 0.0 { Unit::Ratio.show(ours / perf) } else { String::new() };
        let target = match target {
            Target::None => String::new(),
            Target::Ratio(limit) => Unit::Ratio.at_most(ours / perf, limit),
            Target::Value(limit) => unit.at_most(ours, limit),
        };
        table::row(&[measure, &unit.show(ours), &unit.show(perf), &ratio, &target]);
    }
    Ok(())
}
