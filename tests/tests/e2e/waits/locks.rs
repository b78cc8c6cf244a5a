//! Locks, who released them, and how they rank beside idle threads.

use perfns_tests::{Fixture, Run, Scratch, Signal, assert_contains};
use serde_json::{Value, json};

use super::{FLAGS, record_waits, total};
use crate::python::DEBIAN;

#[test]
fn a_lock_ranks_first_with_the_function_that_released_it() {
    let scratch = Scratch::new();
    scratch.install("locks", &Fixture::rust("locks.rs"));
    record_waits(&scratch, FLAGS, "exec ./locks");
    let recording = scratch.recording();
    let report: Value =
        serde_json::from_str(&recording.read("report --json -e offcpu-time")).unwrap();
    let rows = report["events"][0]["rows"].as_array().unwrap();
    let first = rows.iter().find(|row| row["wait"] == "sleep").unwrap();
    assert_eq!([&first["symbol"], &first["waits_for"]], ["locks::reserve", "lock"], "{first}");
    // Three of the four are woken by another that was in the queue.
    assert_eq!(first["released_by"][0]["symbol"], "locks::refresh_prices", "{first}");
    let idle = rows.iter().find(|row| row["symbol"] == "locks::take_job" && row["wait"] == "sleep");
    assert_eq!(
        [&idle.unwrap()["idle"], &idle.unwrap()["waits_for"]],
        [&json!(true), &json!("condition")]
    );
    assert_contains(&recording.read("report"), "released by locks::refresh_prices");

    let samples = recording.samples();
    assert!(!samples.values("/event").contains("waker"));
    let woken = samples.matching(|sample| sample.json["woken_by"].is_object());
    woken.assert_all("another thread has ended a wait on a futex", |sample| {
        sample.json["woken_by"]["tid"] != sample.json["tid"] && sample.json["waits_for"] != "timer"
    });
    let for_lock = recording.samples_with("--waits-for LOCK");
    assert_eq!(for_lock.common("/waits_for"), "lock");
    assert!(total(&woken) > 0.8 * total(&for_lock));
}

#[test]
fn flame_graphs_and_the_page_leave_idle_threads_out_until_they_are_asked_for() {
    let scratch = Scratch::new();
    scratch.install("locks", &Fixture::rust("locks.rs"));
    record_waits(&scratch, FLAGS, "exec ./locks");
    let recording = scratch.recording();
    let svg = |flags| recording.read(&format!("export -f flamegraph -o - {flags}"));
    for part in ["of idle threads", "locks::reserve", "[lock]"] {
        assert_contains(&svg(""), part);
    }
    assert!(!svg("").contains("[condition]") && svg("-e wall").contains("[condition]"));

    recording.read("export -o page.html");
    let script = "pick('event', 'offcpu-time');
        const listed = () => rows().some(row => row[3].includes('take_job') && parseFloat(row[0]) > 5);
        const before = [top(), listed(), $('idle-load').textContent.endsWith('idle threads')];
        $('idle').click();
        return [...before, listed()];";
    assert_eq!(
        scratch.explore_page("page.html", script),
        json!(["locks::reserve", false, true, true])
    );
}

#[test]
fn a_stripped_pythons_wait_for_the_gil_is_no_part_of_its_sleep() {
    let scratch = Scratch::new();
    let source = "import os, threading, time\ndef hog():\n    while True: sum(range(1000))\n\
        def napper():\n    for _ in range(100): time.sleep(0.0001)\n\
        threading.Thread(target=hog, daemon=True).start(); napper(); os._exit(0)\n";
    scratch.write("gil.py", source);
    record_waits(&scratch, FLAGS, &format!("exec {DEBIAN} gil.py"));
    let naps = scratch.recording().samples_with("--wait sleep");
    let naps = naps.matching(|sample| sample.stack().contains(&"napper"));
    let for_gil = naps.matching(|sample| sample.json["waits_for"] == "gil");
    assert!(total(&for_gil) > 0.7 * total(&naps), "{:?}", naps.values("/waits_for"));
}

#[track_caller]
pub fn assert_reads_javas_locks(java: &str) {
    let scratch = Scratch::new();
    let build = r#"pack() { javac --release 8 -d "$2.d" "$3"; jar cf "$2" -C "$2.d" .; }; pack"#;
    scratch.install("locks.jar", &Fixture::new(build, "Locks.java"));
    let command = format!("exec {java} -XX:-UsePerfData -cp locks.jar Locks");
    let process = scratch.shell(&command).start().paused();
    let recorder = scratch.perfns(&format!("record --off-cpu -p {}", process.pid())).start();
    let recording = scratch.recording();
    let of_method = |method: &str| {
        let samples = recording.samples_so_far();
        samples.matching(|it| it.stack().contains(&method) && it.json["wait"] == "sleep")
    };
    let released = |method| of_method(method).matching(|it| it.json["woken_by"].is_object()).len();
    recorder.wait_until("waits", || released("Locks.inMonitor").min(released("Locks.inLock")) > 20);
    recorder.signal(Signal::INT);
    recorder.succeed();
    let report = recording.read("report -g none --waits-for lock");
    for (kind, class) in [("monitor", "Monitor"), ("lock", "Lock")] {
        let row = report.lines().find(|line| line.contains(&format!("] Locks.in{class}")));
        assert_contains(row.expect(&report), &format!("a thread that is in a {kind}"));
        assert_contains(row.unwrap(), &format!("released by Locks.holds{class}"));
    }
    let idle = of_method("Locks.inCondition");
    assert_eq!(idle.common("/thread_name"), "a thread that is in a 队列");
    assert_eq!(idle.common("/waits_for"), "condition");
}

#[test]
fn javas_monitors_and_locks_have_their_holders_and_its_threads_their_whole_names() {
    assert_reads_javas_locks("/usr/bin/java");
}

#[test]
fn the_report_says_that_promises_are_not_read() {
    let scratch = Scratch::new();
    record_waits(&scratch, FLAGS, "exec node -e 'setTimeout(() => {}, 300)'");
    assert_contains(&scratch.recording().read("report"), "promises and callbacks are not read");
}
