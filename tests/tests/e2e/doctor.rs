//! `doctor` tells the truth about what works, and `record` copes where eBPF does not.

use perfns_tests::{Fixture, Run, Scratch, assert_contains, json_lines};
use serde_json::Value;

use crate::sampling::with_app;

#[test]
fn as_root_it_finds_ebpf_and_a_tier_that_works() {
    let scratch = Scratch::new();
    let findings = parse(&scratch.perfns("doctor --json").succeed());
    assert_eq!(findings["kernel"], scratch.sh("uname -r").trim());
    assert!(findings["btf"] == true && findings["ebpf"] == true, "{findings}");
    let tier = findings["tier"].as_str().unwrap();
    assert!(["fexit", "tracepoints"].contains(&tier), "{findings}");
    // The harness would add a tier of its own to `watch`.
    let mut watch = scratch.command(perfns_tests::binary());
    assert_contains(&watch.args(["watch", "--tier", tier, "--", "true"]).succeed(), "exit");
    assert_contains(&scratch.perfns("doctor").succeed(), &format!("tier {tier}"));
}

#[test]
fn without_privilege_it_gives_fixes_and_its_status_says_whether_record_works() {
    let scratch = with_app();
    let finished = scratch.perfns_as_nobody("doctor --json").finish();
    let findings = parse(&finished.stdout);
    assert!(findings["ebpf"] == false && findings["tier"].is_null(), "{findings}");
    let record = scratch.perfns_as_nobody("record -e cpu-clock:u -- ./app 10").finish();
    assert_eq!(finished.status.code(), record.status.code(), "{finished:?}\n{record:?}");
    assert_contains(&scratch.perfns_as_nobody("doctor").finish().stdout, "sudo");
}

#[test]
fn without_ebpf_a_long_running_container_is_named() {
    let scratch = Scratch::new();
    scratch.install_image(&Fixture::burner("inner"));
    let mut recorder =
        scratch.start_recording("--no-ebpf", "./contain image /app 200 pause").paused();
    recorder.wait_until("a name", || {
        let samples = scratch.recording().samples_so_far().tagged("inner");
        samples.iter().any(|sample| sample.leaf().symbol.is_some())
    });
    recorder.resume();
    let recording = scratch.finish_recording(recorder);
    assert_contains(&recording.messages, "eBPF");
    recording.samples().assert_named("inner");
}

#[test]
fn without_ebpf_a_container_that_has_gone_is_not_taken_for_the_host() {
    let scratch = Scratch::new();
    let script = install_container_behind_decoy(&scratch);
    scratch.record_too_late("--no-ebpf", script).samples().assert_never_misnamed("inner");
}

/// The script runs a container's program, whose path is another program's on the host.
pub fn install_container_behind_decoy(scratch: &Scratch) -> &'static str {
    scratch.install_runtime();
    scratch.burner("app", "decoy");
    scratch.burner(&format!("image{}", scratch.path("app").display()), "inner");
    "./contain image $PWD/app 150"
}

/// There is one object, and each check that fails has a fix.
#[track_caller]
fn parse(output: &str) -> Value {
    let [findings] = <[Value; 1]>::try_from(json_lines(output)).unwrap();
    let checks = findings["checks"].as_array().unwrap();
    assert!(!checks.is_empty());
    for check in checks {
        assert!(check["name"].is_string() && check["detail"].is_string(), "{check}");
        assert_eq!(check["ok"], !check["fix"].is_string(), "{check}");
    }
    findings
}
