//! `record -a` and `-C`.

use std::fs;

use perfns_tests::{Fixture, Run, Running, Sample, Samples, assert_contains};

use crate::machine::{GENTLY, HOLD, Machine};

#[test]
#[ignore = "needs a guest"]
fn tasks_older_and_younger_than_the_recording_are_named() {
    let machine = Machine::take();
    machine.install("host", &Fixture::c("burn.c").tag("host"));
    machine.install_image(&Fixture::burner("inner"));
    machine.burner("young/app", "other");
    let older = ["./host pause 600", "./contain image /app pause 600"];
    let older = older.map(|command| machine.launch(command));
    let host_pid = older[0].pid().to_string();

    let recorder = machine.start("-a -g");
    for mut workload in older {
        workload.resume();
        workload.succeed();
    }
    machine.sh("./contain young /app 600");
    let recording = machine.stop(recorder);
    machine.sh("rm -r host image young");

    let samples = recording.samples();
    for tag in ["host", "inner", "other"] {
        samples.assert_chain(tag, &["main"]);
    }
    let (host, container) = (samples.of("host"), samples.of("inner"));
    assert_eq!(host.common("/pid"), host_pid);
    assert_eq!(container.common("/ns_pid"), "1");
    assert_ne!(container.common("/ns/mnt"), host.common("/ns/mnt"));
}

#[test]
#[ignore = "needs a guest"]
fn idle_is_pid_zero_and_in_no_sum() {
    let machine = Machine::take();
    let recorder = machine.start("-a -g");
    wait_for_idle(&recorder);
    let recording = machine.stop(recorder);
    assert_idle_is_only_idle(&recording.samples());
    assert_contains(&recording.read("script"), "swapper");
    assert_contains(&recording.read("report --stdio"), "samples of idle CPUs");
    // This test is sampled too, so the name of its function must not hold that word.
    for sum in ["report --stdio", "export --format folded -o -", "export --format firefox -o -"] {
        assert!(!recording.read(sum).contains("swapper"), "{sum} counts idle");
    }
}

#[test]
#[ignore = "needs a guest"]
fn a_cpu_list_selects_every_task_on_those_cpus() {
    let machine = Machine::take();
    machine.burner("inner", "inner");
    machine.burner("decoy", "decoy");
    let recorder = machine.start("-C 1");
    machine.sh("taskset -c 0 ./decoy 600 & taskset -c 1 ./inner 600; wait");
    let samples = machine.stop(recorder).samples();
    samples.assert_named("inner");
    assert_eq!(samples.common("/cpu"), "1");
    assert!(samples.tagged("decoy").is_empty());
}

#[test]
#[ignore = "needs a guest"]
fn a_recorder_in_a_pid_namespace_tells_outsiders_from_idle_and_from_its_own() {
    let machine = Machine::take();
    machine.burner("inner", "inner");
    machine.burner("decoy", "decoy");
    let words = format!("record {GENTLY} -a -g -- sh -ec");
    let mut record = machine.perfns_under(&["unshare", "-pf", "--mount-proc"], &words);
    let recorder = record.arg(format!("{HOLD}; exec ./inner 600")).start().paused();
    // Its pid in a namespace of its own is 1, as the recorder's is.
    machine.sh("unshare -pf ./decoy 600");
    wait_for_idle(&recorder);
    let samples = machine.stop(recorder).samples();

    let outsiders = samples.matching(|sample| sample.comm == "[outside]");
    assert_eq!(outsiders.common("/pid"), "null");
    assert!(outsiders.matching(is_in_user_code).len() >= 10, "the outsider was hardly sampled");
    assert!(samples.tagged("decoy").is_empty());
    assert_idle_is_only_idle(&samples);
    samples.assert_chain("inner", &["main"]);
    let local_pid: u32 = samples.of("inner").common("/pid").parse().unwrap();
    assert!((2..20).contains(&local_pid), "{local_pid} is no pid of the new namespace");
}

/// Asks the kernel, because reading the recording over and over would keep the CPUs busy.
#[track_caller]
fn wait_for_idle(recorder: &Running) {
    let idle_ticks = || -> u64 {
        let times = fs::read_to_string("/proc/stat").unwrap();
        times.split_whitespace().nth(4).unwrap().parse().unwrap()
    };
    let enough = idle_ticks() + 150;
    recorder.wait_until("idle time", || idle_ticks() >= enough);
}

#[track_caller]
fn assert_idle_is_only_idle(samples: &Samples) {
    let idle = samples.matching(|sample| sample.json["pid"] == 0 || sample.comm == "swapper");
    assert_eq!(idle.common("/pid"), "0");
    assert_eq!(idle.common("/comm"), "swapper");
    idle.assert_all("idle runs no user code", |sample| !is_in_user_code(sample));
    idle.assert_share(50, "the stack has do_idle", |sample| {
        sample.frames.iter().any(|frame| frame.name() == "do_idle")
    });
}

fn is_in_user_code(sample: &Sample) -> bool {
    sample.user_frames().next().is_some()
}
