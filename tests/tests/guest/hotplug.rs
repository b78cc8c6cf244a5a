//! CPUs that are offline for a part of the recording.

use perfns_tests::{Run, Running};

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

fn with_burners() -> Machine {
    let machine = Machine::take();
    machine.burner("before", "other");
    machine.burner("after", "inner");
    machine
}

#[track_caller]
fn check_second_cpu_returns(machine: &Machine, recorder: Running, cpu_before: &str) {
    machine.set(SECOND_CPU_ONLINE, 1);
    let mut workload = machine.launch("taskset -c 1 ./after warm 600");
    recorder.wait_until("a sample from the CPU that came online", || {
        machine.recording().reader("script -F comm").finish().stdout.contains("warming")
    });
    workload.resume();
    workload.succeed();
    let samples = machine.stop(recorder).samples();
    for (tag, cpu) in [("other", cpu_before), ("inner", "1")] {
        samples.assert_named(tag);
        assert_eq!(samples.of(tag).common("/cpu"), cpu);
    }
}
