//! Whether time and memory grow faster than the work does.

use anyhow::Result;
use perfns_tests::{Fixture, Scratch, Variants};

use super::profiler::Profiler;
use super::table::{self, Unit};

const FACTOR: usize = 10;
const REPORTS: usize = 5;
const FEWEST_FILES: usize = 50;
/// Most samples share one stack, so `report` must need little more memory for more of them.
const REPORT_MEMORY_GROWTH: f64 = 1.5;

/// What grows, its smaller count, the recorder's flags, and a script that reads `$count`.
const CASES: [(&str, usize, &str, &str); 5] = [
    ("samples", 1_000_000, "-g -e page-faults -c 1", "./loops faults $count"),
    ("live threads", 2000, "-g", "./loops threads $count"),
    ("live threads, with `-r 1`", 2000, "-g -r 1", "./loops threads $count"),
    ("containers", 100, "-g", "for i in $(seq $count); do ./contain 1 /app 1; done"),
    ("distinct files", FEWEST_FILES, "-g", "for i in $(seq $count); do $i/app 2; done"),
];
const UNITS: [Unit; 5] = [Unit::Count, Unit::Seconds, Unit::Bytes, Unit::Seconds, Unit::Bytes];

pub fn run() -> Result<()> {
    let (scratch, variants) = (Scratch::new(), Variants::build());
    scratch.install_runtime();
    scratch.install("loops", &Fixture::c("loops.c"));
    for number in 1..=FEWEST_FILES * FACTOR {
        variants.install(&scratch, &format!("{number}/app"), number);
    }
    let figures = ["samples", "recorder CPU", "recorder's peak", "`report`", "`report`'s peak"];
    table::start(
        "Growth (one recording each, and the median `report`)",
        &[&["work"], &figures[..], &["outcome"]].concat(),
    );
    for (name, count, flags, script) in CASES {
        let small = measure(&scratch, name, count, flags, script)?;
        let large = measure(&scratch, name, count * FACTOR, flags, script)?;
        let ratios: [f64; 5] = std::array::from_fn(|index| large[index] / small[index]);
        let [_, record_time, _, report_time, report_memory] = ratios;
        let is_linear = record_time.max(report_time) <= FACTOR as f64;
        let mut target = table::verdict(&format!("times at most {FACTOR}x"), is_linear);
        if name == "samples" {
            let memory = Unit::Ratio.at_most(report_memory, REPORT_MEMORY_GROWTH);
            target = format!("{target}; `report`'s peak {memory}");
        }
        table::row(&["ratio", &ratios.map(|ratio| Unit::Ratio.show(ratio)).join(" | "), &target]);
    }
    Ok(())
}

/// Prints a row, and returns its figures.
fn measure(
    scratch: &Scratch,
    name: &str,
    count: usize,
    flags: &str,
    script: &str,
) -> Result<[f64; 5]> {
    let recorded = Profiler::Perfns.record(scratch, flags, &format!("count={count}; {script}"))?;
    let reports = (0..REPORTS).map(|_| Profiler::Perfns.time(scratch, "report", "--stdio"));
    let mut reports = reports.collect::<Result<Vec<_>>>()?;
    reports.sort_by(|a, b| a.seconds.total_cmp(&b.seconds));
    let report = &reports[REPORTS / 2];
    let samples = recorded.samples()?;
    let figures =
        [samples, recorded.cpu_seconds, recorded.peak_bytes, report.seconds, report.peak_bytes];
    let cells: Vec<_> = UNITS.iter().zip(figures).map(|(unit, value)| unit.show(value)).collect();
    let loss = if recorded.has_loss { "**some lost**" } else { "nothing lost" };
    table::row(&[&format!("{count} {name}"), &cells.join(" | "), loss]);
    Ok(figures)
}
