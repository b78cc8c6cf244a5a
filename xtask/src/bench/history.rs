//! Reading a day and a week of the agent's segments, and how true the timeline's cores are.

use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use perfns_tests::{Cgroup, Run, Scratch, json_lines};

use super::jobs;
use super::profiler::Profiler;
use super::table::{self, Unit};

const MINUTES_A_DAY: usize = 1440;
const MINUTE: i64 = 60_000_000_000;
/// 2026-01-01.
const FIRST_DAY: i64 = 1_767_225_600_000_000_000;
const CONTAINERS: [&str; 2] = ["python", "gcc"];

pub fn run(sources: &Path) -> Result<()> {
    let scratch = Scratch::new();
    jobs::install_sources(&scratch, sources);
    table::start("History (one run each)", &["measure", "perfns", "target"]);
    let cgroup = Cgroup::new(&scratch);
    for flags in ["", "-F 999 --rotate 1600ms"] {
        scratch.sh("rm -rf history");
        compare_with_accounting(&scratch, &cgroup, flags);
    }
    make_week(&scratch, &cgroup)?;
    let day = "-i history --until 2026-01-02T00:00Z";
    let report: serde_json::Value =
        serde_json::from_str(&scratch.perfns(&format!("report --json -g none {day}")).succeed())?;
    let day_of = format!("a day of {} samples", report["samples"]);
    for (what, command, flags) in [
        ("`timeline` on a week", "timeline", "-i history --until 2026-01-08T00:00Z".into()),
        (&*format!("`report` on {day_of}"), "report", format!("--stdio {day}")),
        ("pprof of that day", "export", format!("-o day.pprof {day}")),
        ("the page of that day", "export", format!("-o day.html {day}")),
    ] {
        let timed = Profiler::Perfns.time(&scratch, command, &flags)?;
        let result = format!(
            "{}, {}",
            Unit::Seconds.show(timed.seconds),
            Unit::Bytes.show(timed.peak_bytes)
        );
        table::row(&[what, &result, &Unit::Seconds.at_most(timed.seconds, 3.0)]);
    }
    time_page(&scratch)
}

/// Runs two jobs at once, each in a container of its own.
fn compare_with_accounting(scratch: &Scratch, cgroup: &Cgroup, flags: &str) {
    let agent = scratch.start_agent(cgroup, flags);
    let containers = CONTAINERS.map(|name| cgroup.child(&format!("lxc.payload.{name}")));
    let jobs = containers.iter().zip([jobs::python(15_000), jobs::gcc(jobs::LONG_BUILD)]);
    let running: Vec<_> = jobs
        .map(|(container, job)| scratch.shell(&format!("{}; {job}", container.enter())).start())
        .collect();
    running.into_iter().for_each(|job| drop(job.succeed()));
    agent.stop();
    let rows = json_lines(&scratch.history().read("timeline --json --step 1s"));
    for (name, container) in CONTAINERS.into_iter().zip(&containers) {
        let sampled: f64 = rows
            .iter()
            .filter(|row| row["container_name"] == name)
            .filter_map(|row| row["cores"].as_f64())
            .sum();
        let accounted = container.cpu_seconds();
        table::row(&[
            &format!("core seconds of {name}, and `cpu.stat`'s, with `agent {flags}`"),
            &format!("{sampled:.2} and {accounted:.2}"),
            &table::verdict("within 5%", (sampled / accounted - 1.0).abs() <= 0.05),
        ]);
    }
}

/// Copies the segments of a few seconds at a higher rate to each minute, and has an agent index them.
fn make_week(scratch: &Scratch, cgroup: &Cgroup) -> Result<()> {
    let segments = scratch.finished_segments();
    let busy = segments.get(1..segments.len().min(10) - 1).context("there are too few segments")?;
    let originals =
        busy.iter().map(|path| Original::read(scratch, path)).collect::<Result<Vec<_>>>()?;
    scratch.sh("rm -r history/*.data history/index");
    for (minute, original) in originals.iter().cycle().take(7 * MINUTES_A_DAY).enumerate() {
        let time = format!(
            "202601{:02}T{:02}{:02}",
            1 + minute / MINUTES_A_DAY,
            minute / 60 % 24,
            minute % 60
        );
        let moved = original.moved_to(FIRST_DAY + minute as i64 * MINUTE + MINUTE / 2);
        scratch.write(&format!("history/{time}00.000Z--{time}59.999Z.data"), moved);
    }
    let (began, agent) =
        (Instant::now(), scratch.start_agent(cgroup, "--max-age 100y --max-size 100G"));
    while fs::read_dir(scratch.path("history/index")).map_or(0, Iterator::count) < 7 * MINUTES_A_DAY
        && !agent.has_exited()
    {
        thread::sleep(Duration::from_secs(1));
    }
    table::row(&[
        "the agent indexing a week that has no indices",
        &Unit::Seconds.show(began.elapsed().as_secs_f64()),
        "",
    ]);
    agent.stop();
    Ok(())
}

/// A segment, with the one number in it that gives its samples their time of day.
struct Original {
    bytes: Vec<u8>,
    first_sample: i64,
    offset_at: usize,
}

impl Original {
    fn read(scratch: &Scratch, path: &str) -> Result<Self> {
        let (bytes, samples) = (scratch.read(path), scratch.recording_at(path).samples());
        let time = |field: &str| {
            samples
                .first()
                .and_then(|sample| sample.json[field].as_i64())
                .context("a segment is empty")
        };
        let (first_sample, offset) =
            (time("time_ns")?, encoded(time("wall_time_ns")? - time("time_ns")?));
        let offset_at = bytes.windows(offset.len()).position(|found| found == offset);
        Ok(Self {
            offset_at: offset_at.context("a segment's first note is compressed")?,
            bytes,
            first_sample,
        })
    }

    fn moved_to(&self, wall_time: i64) -> Vec<u8> {
        let (mut bytes, offset) = (self.bytes.clone(), encoded(wall_time - self.first_sample));
        bytes[self.offset_at..][..offset.len()].copy_from_slice(&offset);
        bytes
    }
}

/// As a note has a time of this century.
fn encoded(time: i64) -> [u8; 9] {
    std::array::from_fn(|index| {
        ((2 * time) >> (7 * index)) as u8 & 0x7f | if index < 8 { 0x80 } else { 0 }
    })
}

fn time_page(scratch: &Scratch) -> Result<()> {
    let script = "const opened = performance.now(); drag(0.05, 0.95); return [opened, performance.now() - opened]";
    let times = scratch.explore_page("day.html", script);
    let seconds =
        |index: usize| Unit::Seconds.show(times[index].as_f64().unwrap_or(f64::NAN) / 1e3);
    let size = Unit::Bytes.show(scratch.path("day.html").metadata()?.len() as f64);
    table::row(&[
        &format!("Chromium opening that page of {size}, and redrawing it"),
        &format!("{}, {}", seconds(0), seconds(1)),
        "",
    ]);
    Ok(())
}
