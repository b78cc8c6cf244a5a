//! The recorder is itself in a namespace, as under kind or WSL.

use perfns_tests::{Cgroup, Fixture, Run, Scratch, assert_contains};

const TIME_NAMESPACE: &[&str] = &["unshare", "-Tf", "--monotonic=100000", "--boottime=200000"];

#[test]
fn in_a_pid_namespace_with_its_own_proc() {
    check_under(&["unshare", "-pf", "--mount-proc"]);
}

#[test]
fn in_a_pid_namespace_that_still_has_the_outer_proc() {
    check_under(&["unshare", "-pf"]);
}

#[test]
fn a_task_outside_the_pid_namespace_is_neither_idle_nor_a_local_pid() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    let cgroup = Cgroup::new(&scratch);
    let words = format!("record --cgroup {} -- sh -ec", cgroup.name());
    let mut record = scratch.perfns_under(&["unshare", "-pf", "--mount-proc"], &words);
    let mut recorder = record.arg("echo paused; read go").start().paused();
    scratch.sh(&format!("{}; ./app 200", cgroup.enter()));
    recorder.resume();
    let recording = scratch.finish_recording(recorder);
    recording.samples().assert_all("it has no pid", |sample| sample.json["pid"].as_u64().is_none());
    assert_contains(&recording.read("script"), "[outside]");
}

#[test]
fn in_a_time_namespace() {
    check_under(TIME_NAMESPACE);
}

#[test]
fn in_a_time_namespace_it_recognises_a_process_that_is_older() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    // Once deleted, the file can be had only through /proc, where start times are shifted.
    let mut target = scratch.shell("exec ./app pause 200 pause").start().paused();
    scratch.sh("rm app");
    let words = format!("record -p {} -- sh -ec", target.pid());
    let mut recorder =
        scratch.perfns_under(TIME_NAMESPACE, &words).arg("echo paused; read go").start().paused();
    target.resume();
    target.wait_for_pause();
    recorder.resume();
    scratch.finish_recording(recorder).samples().assert_named("inner");
}

/// One program is in an image, and one is in memory, where only /proc reaches it.
fn check_under(wrapper: &[&str]) {
    let scratch = Scratch::new();
    scratch.install_image(&Fixture::burner("inner"));
    scratch.install("steps", &Fixture::steps());
    scratch.burner("other", "other");
    let script = "./contain image /app 200; echo $$; exec ./steps memfd other 300";
    let pid = scratch.perfns_under(wrapper, "record -g -- sh -ec").arg(script).succeed();
    let samples = scratch.recording().samples();
    samples.assert_chain("inner", &["main"]);
    samples.assert_chain("other", &["main"]);
    assert_eq!(samples.of("inner").common("/ns_pid"), "1");
    assert_eq!(samples.of("other").common("/pid"), pid.trim());
}
