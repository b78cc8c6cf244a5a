//! What `record` says when it has less than was asked for, and that it says so only then.

use perfns_tests::{Bundle, Run, Running, Scratch, Signal, assert_contains};
use serde_json::json;

use crate::host::Host;
use crate::sampling::with_app;

#[test]
fn the_default_event_is_time_and_needs_no_notice() {
    let scratch = with_app();
    let recording = scratch.record("", "./app 100");
    assert_eq!(recording.samples().common("/event"), "cpu-clock");
    assert_eq!(recording.messages.lines().count(), 1, "{}", recording.messages);
}

#[test]
fn running_out_of_descriptors_names_the_limit() {
    let scratch = Scratch::new();
    let mut failures = 0;
    for limit in (8..64).step_by(4) {
        let wrapper =
            ["prlimit", &format!("--nofile={limit}"), "setpriv", "--bounding-set=-sys_resource"];
        let finished = scratch.perfns_under(&wrapper, "record -g -- true").finish();
        if !finished.status.success() {
            assert_contains(&finished.stderr, "ulimit");
            failures += 1;
        }
    }
    assert!(failures > 0, "no limit was low enough");
}

#[test]
fn a_name_that_matches_no_container_is_answered_with_those_that_run() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let (bundle, _container) = start_container(&host);
    let recorder =
        host.perfns(&format!("record --container not-{} -- true", scratch.unique_name())).start();
    let messages = scratch.finish_recording(recorder).messages;
    let last_line = messages.lines().last().unwrap();
    assert_contains(last_line, "no samples, because no container called not-");
    assert_contains(last_line, &bundle.id()[..12]);
}

#[test]
fn entering_a_recorded_container_loses_nothing() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let (bundle, _container) = start_container(&host);
    let recorder = host.perfns(&format!("record -g --container {}", bundle.id())).start();
    recorder.wait_until("its output", || scratch.path("perf.data").exists());
    scratch.sh(&format!("runc --root runc-state exec {} /app 20\n", bundle.id()).repeat(10));
    recorder.signal(Signal::INT);

    let recording = scratch.finish_recording(recorder);
    assert_contains(&recording.messages, "nothing lost");
    recording.samples().assert_named("inner");
}

fn start_container<'a>(host: &Host<'a>) -> (Bundle<'a>, Running) {
    let bundle = Bundle::new(host.scratch, "bundle", &["/app", "pause"]);
    host.scratch.burner("bundle/rootfs/app", "inner");
    let cgroup = format!("/{}/{}", host.cgroup.name(), bundle.id());
    bundle.configure(|config| config["linux"]["cgroupsPath"] = json!(cgroup));
    let container = host.scratch.shell(&bundle.run()).start().paused();
    (bundle, container)
}
