//! Linux 5.10, which lacks what the tracker needs, and the C library of its time.

use perfns_tests::{Cgroup, Fixture, Run, Sample, assert_contains, json_lines};

use crate::machine::{GENTLY, Machine};

const REASON: &str = "needs Linux 6.1 or later";

#[test]
#[ignore = "needs a guest"]
fn doctor_says_why_and_what_needs_the_tracker_is_refused() {
    let machine = Machine::take();
    let findings = json_lines(&machine.perfns("doctor --json").succeed()).remove(0);
    assert!(findings["ebpf"] == false && findings["can_record"] == true, "{findings}");
    assert_contains(&findings["checks"].to_string(), REASON);
    for (words, reason) in [
        ("ps", REASON),
        ("watch -- true", REASON),
        ("record --off-cpu -- true", REASON),
        ("record --per-thread -- true", "needs Linux 5.13 or later"),
    ] {
        let refusal = machine.perfns(words).finish();
        assert_eq!(refusal.status.code(), Some(1), "{refusal:?}");
        assert_contains(&refusal.stderr, reason);
    }
}

#[test]
#[ignore = "needs a guest"]
fn a_running_container_has_whole_stacks_with_the_old_c_library() {
    let machine = Machine::take();
    machine.install_image(&Fixture::burner("inner"));
    let cgroup = Cgroup::new(&machine);
    let _container =
        machine.shell(&format!("{}; exec ./contain image /app 600000", cgroup.enter())).start();
    let (old, folder) =
        (std::env::var("PERFNS_OLD_LIBRARIES").unwrap(), "usr/lib/x86_64-linux-gnu");
    let script = format!(r#"mount --bind {old}/{folder} /{folder}; exec "$@""#);
    let words = format!("record {GENTLY} -g --cgroup {}", cgroup.name());
    let recorder =
        machine.perfns_under(&["unshare", "-m", "sh", "-ec", &script, "sh"], &words).start();
    recorder
        .wait_until("samples", || machine.recording().samples_so_far().tagged("inner").len() >= 20);
    assert_contains(&machine.sh(&format!("cat /proc/{}/maps", recorder.pid())), "libc-2.31.so");
    recorder.signal(perfns_tests::Signal::INT);
    let recording = machine.finish_recording(recorder);
    assert_contains(&recording.messages, REASON);
    // A process is looked up at its first sample, which is too late for that one.
    let samples = recording.samples();
    samples.assert_never_misnamed("inner");
    samples.of("inner").assert_share(80, "the stack is whole", Sample::is_complete);
}
