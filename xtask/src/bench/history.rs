//! Reading a day and a week of the agent's segments, and how true the timeline's cores are.

use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use perfns_tests::{Cgroup, Run, Scratch, json_lines};

use super::jobs;
use super::profiler::Profiler;
use super::table::{self, Unit};

const MINUTES_A_DAY: usize = 1440;
const CONTAINERS: [&str; 2] = ["python", "gcc"];

pub fn run(sources: &Path) -> Result<()> {
    let scratch = Scratch::new();
    jobs::install_sources(&scratch, sources);
    table::start("History (one run each)", &["measure", "perfns", "target"]);
    let cgroup = Cgroup::new(&scratch);
    compare_with_accounting(&scratch, &cgroup, "");
    make_week(&scratch, &cgroup);
    // Neither range is a round one, so each has ends that no long rollup covers.
    let times = [
        ("a day", "2026-01-03T09:17:30Z", "2026-01-04T09:17:30Z", 0.5),
        ("a week", "2026-01-01T09:17:30Z", "2026-01-08T09:17:30Z", 2.0),
    ];
    for (name, since, until, target) in times {
        let input = format!("-i history --since {since} --until {until}");
        let report: serde_json::Value = serde_json::from_str(
            &scratch.perfns(&format!("report --json -g none {input}")).succeed(),
        )?;
        let report = format!("`report` on {name} of {} samples", report["samples"]);
        for (what, command, flags) in [
            (&*report, "report", "--stdio -g none"),
            ("`timeline` of it", "timeline", ""),
            ("pprof of it", "export", "-o past.pprof"),
            ("the page of it", "export", "-o past.html"),
        ] {
            let timed = Profiler::Perfns.time(&scratch, command, &format!("{flags} {input}"))?;
            let result = format!(
                "{}, {}",
                Unit::Seconds.show(timed.seconds),
                Unit::Bytes.show(timed.peak_bytes)
            );
            table::row(&[what, &result, &Unit::Seconds.at_most(timed.seconds, target)]);
        }
        time_requests(&scratch, &cgroup, &format!("since={since}&until={until}"), target);
        time_page(&scratch)?;
    }
    Ok(())
}

fn time_requests(scratch: &Scratch, cgroup: &Cgroup, query: &str, target: f64) {
    scratch.sh("umask 077; echo secret > token");
    let agent = scratch.start_agent(cgroup, "--max-age 100y --max-size 100G --token-file token");
    for (what, route) in [("pprof", "/debug/pprof/profile"), ("the page", "/")] {
        let began = Instant::now();
        assert_eq!(agent.request("-u any:secret", &format!("{route}?{query}")).succeed(), "200");
        let seconds = began.elapsed().as_secs_f64();
        table::row(&[
            &format!("{what} over HTTP"),
            &Unit::Seconds.show(seconds),
            &Unit::Seconds.at_most(seconds, target),
        ]);
    }
    agent.stop();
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

/// Records so many different segments, each with about a minute's samples, of jobs in several containers.
/// A week has them in turn.
fn make_week(scratch: &Scratch, cgroup: &Cgroup) {
    const DIFFERENT_SEGMENTS: usize = 240;
    scratch.sh("rm -r history");
    let agent = scratch.start_agent(cgroup, "-F 3999 --rotate 300ms");
    let containers =
        ["web", "build", "tools"].map(|name| cgroup.child(&format!("lxc.payload.{name}")));
    let tools = "{ find /usr/include -name '*.h' | xargs cat | sort | xz -1; } > /dev/null".into();
    let jobs = containers.iter().zip([jobs::python(15_000), jobs::gcc(jobs::LONG_BUILD), tools]);
    let repeat = |(container, job): (&Cgroup, String)| {
        scratch.shell(&format!("{}; while :; do {job}; done", container.enter())).start()
    };
    let running = Vec::from_iter(jobs.map(repeat));
    (1..=DIFFERENT_SEGMENTS).for_each(|count| agent.wait_for_segments(count));
    agent.stop();
    drop(running);
    scratch
        .spread_segments(&scratch.finished_segments()[1..DIFFERENT_SEGMENTS], 0..8 * MINUTES_A_DAY);
    let began = Instant::now();
    scratch.sum_up_until(cgroup, "20260101T0005Z-5m.sums");
    let size = |pattern: &str| {
        let bytes = scratch.sh(&format!("find history -name '{pattern}' -exec cat {{}} + | wc -c"));
        Unit::Bytes.show(bytes.trim().parse().unwrap_or(f64::NAN))
    };
    table::row(&[
        &format!("the agent summing up 8 days in {} of segments", size("*.data")),
        &format!(
            "{}, {} of rollups",
            Unit::Seconds.show(began.elapsed().as_secs_f64()),
            size("*.sums")
        ),
        "",
    ]);
}

fn time_page(scratch: &Scratch) -> Result<()> {
    let script = "const opened = performance.now(); drag(0.05, 0.95); return [opened, performance.now() - opened]";
    let times = scratch.explore_page("past.html", script);
    let seconds =
        |index: usize| Unit::Seconds.show(times[index].as_f64().unwrap_or(f64::NAN) / 1e3);
    let size = Unit::Bytes.show(scratch.path("past.html").metadata()?.len() as f64);
    table::row(&[
        &format!("Chromium opening that page of {size}, and redrawing it"),
        &format!("{}, {}", seconds(0), seconds(1)),
        "",
    ]);
    Ok(())
}
