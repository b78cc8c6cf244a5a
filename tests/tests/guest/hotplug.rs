//! CPUs that are offline for a part of the recording.

use perfns_tests::{Run, Running, assert_contains};

use crate::machine::{GENTLY, Machine, SECOND_CPU_ONLINE};

#[test]
#[ignore = "needs a guest"]
fn a_cpu_that_is_offline_at_the_start_is_sampled_once_it_is_online() {
    let machine = with_burners();
    machine.set(SECOND_CPU_ONLINE, 0);
    let recorder = machine.start("-a");
    machine.sh("./before 600");
    check_second_cpu_returns(&machine, recorder, "0");
}

#[test]
#[ignore = "needs a guest"]
fn a_cpu_that_goes_and_comes_back_is_sampled_again() {
    let machine = with_burners();
    let recorder = machine.start("-a");
    machine.sh("taskset -c 1 ./before 600");
    machine.set(SECOND_CPU_ONLINE, 0);
    check_second_cpu_returns(&machine, recorder, "1");
}

#[test]
#[ignore = "needs a guest"]
fn a_command_is_followed_onto_a_cpu_that_was_offline() {
    let machine = with_burners();
    machine.set(SECOND_CPU_ONLINE, 0);
    let script = format!("echo 1 > {SECOND_CPU_ONLINE}; taskset -c 1 ./after 600");
    let samples = machine.record(GENTLY, &script).samples();
    samples.assert_named("inner");
    assert_eq!(samples.of("inner").common("/cpu"), "1");
}

#[test]
#[ignore = "needs a guest"]
fn a_cpu_that_cannot_be_opened_costs_its_own_samples_and_no_names() {
    let machine = with_burners();
    machine.set(SECOND_CPU_ONLINE, 0);
    let recorder = machine.start("-a");
    let refuse = "strace -e trace=perf_event_open -e inject=perf_event_open:error=ENODEV -p";
    let refuser = machine.shell(&format!("exec {refuse} {}", recorder.pid())).start();
    refuser.wait_until("its hold", || refuser.stderr().contains("attached"));
    machine.set(SECOND_CPU_ONLINE, 1);
    refuser.wait_until("a second attempt", || refuser.stderr().matches("INJECTED").count() >= 2);
    machine.sh("taskset -c 0 ./before 1500");
    drop(refuser);

    assert_eq!(recorder.stderr().matches("samples on CPU 1 are being missed").count(), 1);
    assert_contains(&check_second_cpu_returns(&machine, recorder, "0"), "lost samples on CPU 1");
}

fn with_burners() -> Machine {
    let machine = Machine::take();
    machine.burner("before", "other");
    machine.burner("after", "inner");
    machine
}

/// Returns the recorder's messages.
#[track_caller]
fn check_second_cpu_returns(machine: &Machine, recorder: Running, cpu_before: &str) -> String {
    machine.set(SECOND_CPU_ONLINE, 1);
    let mut workload = machine.launch("taskset -c 1 ./after warm 600");
    recorder.wait_until("a sample from the CPU that came online", || {
        machine.recording().reader("script -F comm").finish().stdout.contains("warming")
    });
    workload.resume();
    workload.succeed();
    let recording = machine.stop(recorder);
    let samples = recording.samples();
    for (tag, cpu) in [("other", cpu_before), ("inner", "1")] {
        samples.assert_named(tag);
        assert_eq!(samples.of(tag).common("/cpu"), cpu);
    }
    recording.messages
}
