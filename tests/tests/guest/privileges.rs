//! What a user gets without root, at each level of `perf_event_paranoid` and with capabilities.

use perfns_tests::{AS_NOBODY, Fixture, NOBODY, Run, Running, assert_contains, binary};

use crate::machine::{GENTLY, Machine, PARANOID};

const CAPABILITIES: &str = "--inh-caps +bpf,+perfmon --ambient-caps +bpf,+perfmon";
const WORKLOAD: &str = "./app 600 pause";

#[test]
#[ignore = "needs a guest"]
fn paranoid_minus_one_allows_the_whole_machine() {
    assert_works_without_ebpf(&at_level(-1), "-a");
}

#[test]
#[ignore = "needs a guest"]
fn paranoid_zero_allows_the_whole_machine() {
    assert_works_without_ebpf(&at_level(0), "-a");
}

#[test]
#[ignore = "needs a guest"]
fn paranoid_one_allows_only_ones_own_processes() {
    let machine = at_level(1);
    assert_refused(record_as_nobody(&machine, "-a"));
    assert_works_without_ebpf(&machine, "");
}

#[test]
#[ignore = "needs a guest"]
fn paranoid_two_allows_only_user_code() {
    let machine = at_level(2);
    assert_refused(record_as_nobody(&machine, "-e cpu-clock:k"));
    assert_works_without_ebpf(&machine, "-e cpu-clock:u");
}

#[test]
#[ignore = "needs a guest"]
fn paranoid_three_allows_nothing() {
    assert_refused(record_as_nobody(&at_level(3), "-e cpu-clock:u"));
}

#[test]
#[ignore = "needs a guest"]
fn two_capabilities_are_enough_for_the_tracker_and_a_host_program() {
    let machine = at_level(2);
    let messages = finish_with_names(&machine, record_with_capabilities(&machine));
    assert_contains(&messages, "without root");
    assert!(!messages.contains("without eBPF"), "{messages}");
}

/// Level 3 is Debian's own, and its default.
#[test]
#[ignore = "needs a guest"]
fn paranoid_three_refuses_the_capabilities_too() {
    assert_refused(record_with_capabilities(&at_level(3)));
}

fn at_level(paranoid: i32) -> Machine {
    let machine = Machine::take();
    machine.set(PARANOID, paranoid);
    machine.install("app", &Fixture::c("burn.c").tag("host"));
    machine.sh(&format!("chown {NOBODY} . home"));
    machine
}

fn record_as_nobody(machine: &Machine, flags: &str) -> Running {
    // Not `perfns_as_nobody`, because to name a tier is to insist on eBPF.
    let script = format!("exec {AS_NOBODY} \"$0\" record {GENTLY} -g {flags} -- {WORKLOAD}");
    machine.shell(&script).arg(binary()).start()
}

fn record_with_capabilities(machine: &Machine) -> Running {
    let wrapper: Vec<_> = AS_NOBODY.split(' ').chain(CAPABILITIES.split(' ')).collect();
    machine.perfns_under(&wrapper, &format!("record {GENTLY} -g -- {WORKLOAD}")).start()
}

#[track_caller]
fn assert_works_without_ebpf(machine: &Machine, flags: &str) {
    let messages = finish_with_names(machine, record_as_nobody(machine, flags));
    assert_contains(&messages, "without eBPF");
}

/// Checks that the workload is named, and returns the recorder's messages.
#[track_caller]
fn finish_with_names(machine: &Machine, recorder: Running) -> String {
    let recorder = recorder.paused();
    // Without eBPF, a file can be had only while its process lives.
    recorder.wait_until("a named sample", || {
        machine.recording().reader("script -F ip,sym").finish().stdout.contains("hot_host")
    });
    let recording = machine.stop(recorder);
    recording.samples().assert_chain("host", &["main"]);
    recording.messages
}

/// One error, with no notice before it that promises a recording.
#[track_caller]
fn assert_refused(recorder: Running) {
    let recorder = recorder.finish();
    assert_eq!(recorder.status.code(), Some(1), "{recorder:?}");
    let is_about_counters = |line: &&str| line.contains("cannot count cycles");
    let lines: Vec<_> = recorder.stderr.lines().filter(|line| !is_about_counters(line)).collect();
    let [error] = lines[..] else { panic!("not one error: {recorder:?}") };
    assert!(error.starts_with("perfns: "), "{error}");
    assert_contains(error, "sudo");
}
