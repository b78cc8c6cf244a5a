//! Which tasks `record` samples. A bystander burns all the while, and must not appear.

use perfns_tests::{Cgroup, Fixture, Run, Running, Samples, Scratch, Signal};

#[test]
fn a_command_is_recorded_with_its_children_and_nothing_else() {
    let (scratch, _bystander) = with_bystander();
    let recording = scratch.record("", "sh -c './app 100; true'");
    recording.samples().assert_named("inner");
    assert!(!String::from_utf8_lossy(&recording.bytes()).contains("bystander"));
}

#[test]
fn pids_select_all_their_threads_old_and_new() {
    let (scratch, _bystander) = with_bystander();
    let mut first = start(&scratch, "./steps sibling ./other.so 999999 pause thread burn 200");
    let mut second = start(&scratch, "./app pause 200");
    let recorder = scratch.attach(&format!("-p {},{}", first.pid(), second.pid()));
    first.resume();
    second.resume();
    assert_only(&scratch.finish_recording(recorder).samples(), &["inner", "other", "steps"]);
}

#[test]
fn a_tid_selects_one_thread_of_a_process() {
    let (scratch, _bystander) = with_bystander();
    let mut target = start(&scratch, "./steps sibling ./other.so 999999 warm burn 200");
    let recorder = scratch.attach(&format!("-t {}", target.pid()));
    target.resume();
    assert_only(&scratch.finish_recording(recorder).samples(), &["steps"]);
}

#[test]
fn per_thread_rings_record_a_command_but_not_its_children() {
    let (scratch, _bystander) = with_bystander();
    let samples = scratch.record("--per-thread", "./app 100; exec ./steps burn 100").samples();
    assert_only(&samples, &["steps"]);
}

#[test]
fn per_thread_rings_record_each_thread_of_a_pid() {
    let (scratch, _bystander) = with_bystander();
    let mut target = start(&scratch, "./steps sibling ./other.so 999999 pause burn 300");
    let recorder = scratch.attach(&format!("--per-thread -p {}", target.pid()));
    target.resume();
    assert_only(&scratch.finish_recording(recorder).samples(), &["other", "steps"]);
}

#[test]
fn cpus_narrow_a_pid_to_the_time_that_it_spends_on_them() {
    let (scratch, _bystander) = with_bystander();
    let allowed = rustix::thread::sched_getaffinity(None).unwrap();
    let cpus: Vec<_> =
        (0..rustix::thread::CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect();
    let [chosen, other, ..] = cpus[..] else { panic!("this test needs two CPUs") };
    let moves = format!(
        "taskset -c {chosen} ./steps warm burn 100 exec /usr/bin/taskset -c {other} ./app 100"
    );
    let mut target = start(&scratch, &moves);
    let recorder = scratch.attach(&format!("-C {chosen} -p {}", target.pid()));
    target.resume();
    let samples = scratch.finish_recording(recorder).samples();
    assert_only(&samples, &["steps"]);
    assert_eq!(samples.common("/cpu"), chosen.to_string());
}

#[test]
fn a_cgroup_selects_those_below_it_and_those_that_join_later() {
    let (scratch, _bystander) = with_bystander();
    let cgroup = Cgroup::new(&scratch);
    let child = cgroup.child("child");
    for path in [cgroup.path().to_str().unwrap(), cgroup.name()] {
        let mut resident =
            start(&scratch, &format!("sh -ec '{}; exec ./app warm 100'", cgroup.enter()));
        let recorder = scratch.attach(&format!("--cgroup {path}"));
        resident.resume();
        resident.succeed();
        scratch.sh(&format!("{}; ./steps burn 100", child.enter()));
        recorder.signal(Signal::INT);
        let samples = scratch.finish_recording(recorder).samples();
        assert_only(&samples, &["inner", "steps"]);
        assert!(samples.of("inner").common("/cgroup").ends_with(cgroup.name()));
        assert!(samples.of("steps").common("/cgroup").ends_with(child.name()));
        scratch.sh("rm perf.data");
    }
}

fn with_bystander() -> (Scratch, Running) {
    let scratch = crate::sampling::with_app();
    scratch.burner("bystander", "bystander");
    scratch.install("steps", &Fixture::steps());
    scratch.install("other.so", &Fixture::plugin("other"));
    let bystander = scratch.shell("exec ./bystander 999999").start();
    (scratch, bystander)
}

#[track_caller]
fn start(scratch: &Scratch, command: &str) -> Running {
    scratch.shell(&format!("exec {command}")).start().paused()
}

/// `tags` are in alphabetical order.
#[track_caller]
fn assert_only(samples: &Samples, tags: &[&str]) {
    let names = samples.values("/comm");
    assert_eq!(names.iter().filter_map(|name| name.strip_prefix("t:")).collect::<Vec<_>>(), tags);
    tags.iter().for_each(|tag| samples.assert_named(tag));
}
