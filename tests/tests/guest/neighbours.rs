//! What perfns leaves alone on a machine that it samples whole, and what the kernel does to it.

use std::fs;

use perfns_tests::{Agent, Run, assert_contains};

use crate::machine::{GENTLY, Machine};

#[test]
#[ignore = "needs a guest"]
fn perf_keeps_its_symbols_beside_the_agent_and_the_agent_beside_perf() {
    let machine = Machine::take();
    let agent = Agent::start(&machine, &mut machine.perfns(&Agent::words(GENTLY)));
    machine.burner("first", "inner");
    machine.burner("second", "other");
    let record =
        format!("perf record --quiet --no-bpf-event --no-buildid-cache {GENTLY} -e cpu-clock");
    machine.sh(&format!(
        "{record} ./first 600; {record} -o ids.data -a --synth no --buildid-mmap ./second 600"
    ));
    agent.stop();

    assert!(machine.recording().stock_perf("script -F ip,sym").matches("hot_inner").count() >= 10);
    let by_agent = machine.history().samples();
    by_agent.assert_named("inner");
    by_agent.assert_named("other");
    by_agent.assert_all("the agent takes no idle samples", |sample| sample.comm != "swapper");
}

#[test]
#[ignore = "needs a guest"]
fn throttling_by_the_kernel_is_a_loss() {
    const SHARE: &str = "/proc/sys/kernel/perf_cpu_time_max_percent";
    const RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";
    let machine = Machine::take();
    machine.burner("app", "inner");
    // The rate can be set only while the kernel may lower it by itself.
    let set_rate = |rate: &str| {
        machine.sh(&format!("echo 99 > {SHARE}; echo {rate} > {RATE}; echo 0 > {SHARE}"))
    };
    let before = fs::read_to_string(RATE).unwrap();
    set_rate("250");
    let recorded = machine.start_recording("-c 500000", "./app 600").finish();
    set_rate(before.trim());

    assert_contains(&recorded.stderr, "the kernel throttled sampling");
    assert!(!recorded.stderr.contains("nothing lost"), "{}", recorded.stderr);
    assert_contains(&machine.recording().reader("report").finish().stderr, "throttled sampling");
}
