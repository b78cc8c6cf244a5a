//! A recorder that runs out of disk or falls behind says so, and what it leaves is right.

use perfns_tests::{Fixture, Mount, Run, Sample, Samples, Scratch, assert_contains};

use crate::sampling::with_app;

#[test]
fn a_full_disk_leaves_a_file_with_names_and_a_warning() {
    let scratch = with_app();
    let _disk = Mount::new(&scratch, "-t tmpfs -o size=256k none", "small");
    let mut recorder = scratch
        .start_recording(
            "-g -o small/perf.data",
            "./app 100 pause; cat /dev/zero > small/filler || ./app 500",
        )
        .paused();
    let recording = scratch.recording_at("small/perf.data");
    let is_hot = |sample: &Sample| sample.stack().first() == Some(&"hot_inner");
    recorder.wait_until("a flush", || recording.samples_so_far().matching(is_hot).len() >= 20);
    recorder.resume();
    let finished = recorder.finish();
    let is_reported = |line: &str| line.starts_with("perfns: ") && line.contains("No space left");
    assert!(finished.stderr.lines().any(is_reported), "{finished:?}");
    assert_eq!(finished.status.code(), Some(1), "{finished:?}");

    let read = recording.reader("script --json").start().succeed();
    assert_contains(&read.stderr, "partial");
    let samples = Samples::parse(&read.stdout);
    samples.assert_never_misnamed("inner");
    samples.matching(is_hot).assert_chain("inner", &["main"]);
}

#[test]
fn an_exec_storm_that_overflows_the_rings_leaves_no_wrong_name() {
    check_exec_storm("-m 1");
}

#[test]
fn an_exec_storm_that_also_overflows_the_tracker_leaves_no_wrong_name() {
    check_exec_storm("-m 1 --tracker-buffer 4K");
}

/// While the recorder is stopped, one process turns from one `/app` into another at the same
/// address. If the records of that are lost, the stale mapping has a name for every later sample.
fn check_exec_storm(flags: &str) {
    let scratch = Scratch::new();
    scratch.install("a/app", &Fixture::c("steps.c").tag("inner").flags("-static"));
    scratch.install("b/app", &Fixture::c("steps.c").tag("other").flags("-static"));
    let storm = "burn 1 exec b/app burn 1 exec a/app ".repeat(300);
    let script = format!("exec a/app burn 100 pause {storm} exec b/app pause burn 400");
    let mut recorder = scratch.start_recording(&format!("{flags} -F 999"), &script).paused();
    recorder.miss_until_next_pause();
    recorder.resume();
    let recording = scratch.finish_recording(recorder);
    assert_contains(&recording.messages, ", lost ");
    assert_contains(&recording.messages, "raise -m");
    let read = recording.reader("script --json").start().succeed();
    assert_contains(&read.stderr, "lost");

    // A lost record may have been a rename, so time tells the two programs apart.
    let samples = Samples::parse(&read.stdout);
    samples.assert_never_misnamed("inner");
    let last = &samples[samples.len() - 50..];
    assert!(last.iter().all(|sample| !sample.stack().contains(&"hot_inner")), "{last:?}");
    let named = last.iter().filter(|sample| sample.stack().contains(&"hot_other"));
    assert!(named.count() >= 40, "the names have not come back: {last:?}");
    samples.assert_never_misnamed("other");
}

#[test]
fn realtime_priority_is_the_recorders_alone() {
    let scratch = with_app();
    let script = "chrt --pid $PPID > recorder; chrt --pid $$ > command; ./app 100";
    let recording = scratch.finish_recording(scratch.start_recording("-r 1", script));
    recording.samples().assert_named("inner");
    assert_contains(&scratch.sh("cat recorder"), "SCHED_FIFO");
    assert_contains(&scratch.sh("cat command"), "SCHED_OTHER");
}
