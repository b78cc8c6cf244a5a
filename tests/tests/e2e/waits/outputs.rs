//! What the readers make of waits.

use perfns_tests::{Run, Scratch, assert_contains};
use serde_json::Value;

use super::{FLAGS, is_wait, record_waits, total, with_image};
use crate::outputs_export::pprof;

const EACH_KIND: &str = "image/app sleep 300; image/app io 200; image/app spin 100";

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

fn folded_total(text: &str) -> f64 {
    text.lines().map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
}

#[test]
fn report_opens_with_the_time_by_reason_and_ranks_the_functions_that_waited() {
    let scratch = with_image();
    record_waits(&scratch, FLAGS, EACH_KIND);
    let recording = scratch.recording();
    let (samples, report) = (recording.samples(), json(&recording.read("report --json")));
    for reason in ["sleep", "io", "runqueue"] {
        let times = report["times"].as_array().unwrap().iter();
        let shown: f64 = times.map(|times| times[format!("{reason}_ns")].as_f64().unwrap()).sum();
        assert_eq!(shown, total(&samples.matching(|sample| sample.json["wait"] == reason)));
    }
    let text = recording.read("report");
    assert!(
        text.starts_with("# Time") && text.find("offcpu-time") < text.find("cpu-clock"),
        "{text}"
    );

    let first_row = |flags| {
        json(&recording.read(&format!("report --json {flags}")))["events"][0]["rows"][0].clone()
    };
    let io = first_row("--wait io --comm t:io");
    assert!(io["wait"] == "io" && io["kind"] == "user" && io["dso"] == "app", "{io}");
    assert_eq!(first_row("--wait io --native")["kind"], "kernel");
    assert_eq!(first_row("-e offcpu-time --sort wait")["wait"], "sleep");
    assert_eq!(
        recording
            .samples_with("--wait IO,runqueue")
            .matching(|sample| sample.json["wait"] == "sleep")
            .len(),
        0
    );
    assert_contains(&recording.read("script -F comm,wait"), "t:io io");
}

#[test]
fn every_export_has_the_same_time() {
    let scratch = with_image();
    record_waits(&scratch, FLAGS, EACH_KIND);
    let recording = scratch.recording();
    let (all, waited) =
        (total(&recording.samples()), total(&recording.samples().matching(is_wait)));
    let folded = |flags| recording.read(&format!("export -f folded -o - {flags}"));
    assert_eq!(folded_total(&folded("-e offcpu-time")), waited);
    assert_eq!(folded_total(&folded("-e wall")), all);
    assert!(folded("--wait io").lines().all(|line| line.contains(";[io] ")));

    let svg = recording.read("export -f flamegraph -o -");
    for part in ["wall-clock", "[sleep]", "[io]", "waiter"] {
        assert_contains(&svg, part);
    }

    recording.read("export -o out.pprof");
    let top = pprof(&scratch, "-sample_index=offcpu_time -unit=ns -tags");
    assert_contains(&top, &format!("wait: Total {waited:.1}ns"));

    let firefox = json(&recording.read("export -f firefox -e offcpu-time -o -"));
    let threads = firefox["threads"].as_array().unwrap().iter();
    let weights = threads.flat_map(|thread| thread["samples"]["weight"].as_array().unwrap());
    let milliseconds = weights.flat_map(Value::as_f64).sum::<f64>()
        * firefox["meta"]["interval"].as_f64().unwrap();
    assert!((milliseconds - waited / 1e6).abs() < 2.0, "{milliseconds} of {waited}");

    recording.read("export -o out.data");
    for file in ["perf.data", "out.data"] {
        let report = scratch
            .recording_at(file)
            .stock_perf("report --stdio --no-children -g none --sort comm");
        assert_contains(&report, &format!("'offcpu-time'\n# Event count (approx.): {waited}"));
    }
    assert_eq!(
        total(&scratch.recording_at("out.data").samples_with("--wait sleep,io,runqueue,throttled")),
        waited
    );
}

#[test]
fn diff_compares_the_functions_that_waited() {
    let scratch = with_image();
    record_waits(&scratch, &format!("{FLAGS} -o a.data"), "exec sleep 0.2");
    // In a guest, loading the program sleeps too.
    record_waits(&scratch, &format!("{FLAGS} -o b.data"), "exec image/app sleep 2000");
    let changes = json(&scratch.perfns("diff a.data b.data --wait sleep --json").succeed());
    let waiter = changes["rows"].as_array().unwrap().iter().find(|row| row["symbol"] == "waiter");
    assert!(
        changes["event"] == "offcpu-time" && waiter.unwrap()["change"].as_f64().unwrap() > 90.0,
        "{changes}"
    );
}

#[test]
fn without_the_flag_report_suggests_it_for_what_hardly_ran() {
    let scratch = Scratch::new();
    scratch.burner("burn", "short");
    let recording = scratch
        .record("", &format!("./burn 5; sleep {}; ./burn 5", perfns_tests::real_or_emulated(2, 8)));
    let report = recording.read("report");
    assert!(
        report.contains(" hardly ran: ") && report.contains("record with --off-cpu"),
        "{report}"
    );
    assert_contains(
        &recording.reader("report --wait sleep").finish().stderr,
        "record with --off-cpu",
    );
    assert!(!scratch.record("", "./burn 200").read("report").contains("hardly ran"));
}
