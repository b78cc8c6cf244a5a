//! The library, through its examples.

use std::fs;
use std::process::Command;

use perfns_tests::{Run, Scratch, Signal, assert_contains};

use crate::truth::{start_changes, with_changes};

/// cargo builds the examples beside this program's folder.
fn example(scratch: &Scratch, words: &str) -> Command {
    let (name, arguments) = words.split_once(' ').unwrap();
    let program = std::env::current_exe().unwrap().with_file_name(format!("../examples/{name}"));
    let mut command = scratch.command(program);
    command.args(arguments.split(' '));
    command
}

#[test]
fn it_filters_stops_early_and_shows_what_script_does() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    scratch.burner("bare", "other");
    let samples = scratch.record("-F 499", "strip bare; ./app 200; ./bare 200").samples();

    let (inner, output) = (
        samples.matching(|sample| sample.comm == "t:inner"),
        example(&scratch, "hottest perf.data t:inner").succeed(),
    );
    let first = &inner[0].json;
    assert_contains(
        &output,
        &format!("first: cpu-clock on CPU {} at {}\n", first["cpu"], first["wall_time_ns"]),
    );
    assert!(output.lines().nth(1).unwrap().ends_with(" hot_inner"), "{output}");
    assert_contains(&output, &format!("\n{} samples, 0 lost", inner.len()));
    assert_contains(&example(&scratch, "hottest perf.data t:other").succeed(), " [stripped]\n");
    assert_contains(&example(&scratch, "hottest perf.data t:inner 7").succeed(), "\n7 samples");
}

#[test]
fn it_says_that_a_file_is_cut_short_or_lossy() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    let mut recorder = scratch
        .start_recording("-m 1 -F 4000", "echo paused; read go; ./app 300; echo paused; read go")
        .paused();
    recorder.miss_until_next_pause();
    recorder.signal(Signal::INT);
    recorder.finish();
    let lossy = example(&scratch, "hottest perf.data").finish();
    assert!(!lossy.status.success() && !lossy.stdout.contains(" 0 lost"), "{lossy:?}");

    let bytes = scratch.record("-F 499", "./app 100").bytes();
    scratch.write("cut.data", &bytes[..bytes.len() / 2]);
    let cut = example(&scratch, "hottest cut.data").finish();
    assert!(!cut.status.success());
    assert_contains(&cut.stderr, "cut short");
}

#[test]
fn its_tracker_knows_a_thread_its_changes_and_its_end() {
    let scratch = with_changes();
    let mut workload = start_changes(&scratch, "pause unshare uts chroot jail0 pause");
    let (pid, uts) = (workload.pid(), |pid| {
        fs::read_link(format!("/proc/{pid}/ns/uts")).unwrap().display().to_string()
    });
    let follower = example(&scratch, &format!("follow {pid}")).start();
    follower.wait_until("the thread", || follower.stdout().contains('\n'));
    let before = uts(pid);
    workload.resume();
    workload.wait_for_pause();
    let (after, jail) = (uts(pid), scratch.path("jail0").display().to_string());
    follower.wait_until("the chroot", || follower.stdout().contains(&jail));
    workload.resume();

    let output = follower.succeed().stdout;
    let lines: Vec<_> = output.lines().collect();
    assert_eq!(lines[0], format!("found {pid} changes {before} root /, alive: true"));
    assert_eq!(
        lines[1..],
        [
            format!("Unshare {pid} changes {after} root /"),
            format!("Chroot {pid} changes {after} root {jail}"),
            format!("Exit {pid} changes {after} root {jail}"),
            "alive: false, threads: 0".into(),
        ]
    );
}

#[test]
fn its_tracker_says_why_it_cannot_start() {
    let scratch = Scratch::new();
    assert_contains(&example(&scratch, "follow 2147483647").finish().stderr, "there is no process");
}
