//! Mistakes get one clear message and a failing status, and cost no earlier recording.

use std::process::Command;

use perfns_tests::{Finished, Mount, Run, Scratch, assert_contains, wait_until};

use crate::sampling::with_app;

#[test]
fn without_privilege_the_message_suggests_sudo() {
    let scratch = Scratch::new();
    assert_refused(&scratch, scratch.perfns_as_nobody("record -- touch ran"), "sudo");
}

#[test]
fn without_privilege_user_samples_are_recorded_where_the_kernel_allows_it() {
    let scratch = with_app();
    let mut record = scratch.perfns_as_nobody("record -e cpu-clock:u -- ./app 300");
    // Debian's kernels have a level 3, which allows nothing.
    if scratch.sh("cat /proc/sys/kernel/perf_event_paranoid").trim().parse::<i32>().unwrap() > 2 {
        return assert_refused(&scratch, record, "sudo");
    }
    let recording = scratch.finish_recording(record.start());
    assert_contains(&recording.messages, "without eBPF");
    recording.samples().assert_named("inner");
}

#[test]
fn an_unknown_event_is_refused_with_the_known_ones() {
    let scratch = Scratch::new();
    let finished =
        finish_beside_earlier_recordings(&scratch, scratch.perfns("record -e bogus -- touch ran"));
    assert!(matches!(finished.status.code(), Some(1 | 2)), "{finished:?}");
    assert_contains(&finished.stderr, "bogus");
    assert_contains(&finished.stderr, "cpu-clock");
}

#[test]
fn a_dead_pid_is_refused() {
    let scratch = Scratch::new();
    // No process can have the kernel's highest pid_max as its pid.
    for selector in ["-p", "-t"] {
        assert_refused(&scratch, scratch.perfns(&format!("record {selector} 4194304")), "4194304");
    }
}

#[test]
fn a_zombie_is_refused() {
    let scratch = Scratch::new();
    let zombie = scratch.command("true").start();
    wait_until("its exit", || zombie.has_exited());
    assert_refused(&scratch, scratch.perfns(&format!("record -p {}", zombie.pid())), "exited");
}

#[test]
fn a_missing_command_is_refused() {
    let scratch = Scratch::new();
    for command in ["no-such-command", "./no-such-file"] {
        assert_refused(&scratch, scratch.perfns(&format!("record -- {command}")), command);
    }
}

#[test]
fn a_missing_cgroup_is_refused() {
    let scratch = Scratch::new();
    let name = scratch.unique_name();
    assert_refused(
        &scratch,
        scratch.perfns(&format!("record --cgroup {name} -- touch ran")),
        &name,
    );
}

#[test]
fn an_unwritable_output_is_refused() {
    let scratch = Scratch::new();
    let _read_only = Mount::new(&scratch, "-t tmpfs -o ro none", "read-only");
    for output in ["read-only/perf.data", "missing/perf.data", "home"] {
        assert_refused(
            &scratch,
            scratch.perfns(&format!("record -o {output} -- touch ran")),
            output,
        );
    }
}

#[test]
fn a_malformed_flag_is_a_usage_error() {
    let scratch = Scratch::new();
    for flags in ["-F 99 -c 1000", "--call-graph bogus", "--duration soon", "--bogus"] {
        let record = scratch.perfns(&format!("record {flags} -- touch ran"));
        assert_eq!(
            finish_beside_earlier_recordings(&scratch, record).status.code(),
            Some(2),
            "{flags}"
        );
    }
}

#[test]
fn a_file_that_is_not_a_recording_is_refused() {
    let scratch = Scratch::new();
    for reader in ["report", "script"] {
        for file in ["perf.data", "missing.data"] {
            assert_refused(&scratch, scratch.perfns(&format!("{reader} -i {file}")), file);
        }
    }
}

#[track_caller]
fn assert_refused(scratch: &Scratch, command: Command, mention: &str) {
    let finished = finish_beside_earlier_recordings(scratch, command);
    assert_eq!(finished.status.code(), Some(1), "{finished:?}");
    let message = finished.stderr.rfind("perfns: ").map_or("", |start| &finished.stderr[start..]);
    assert!(message.contains(mention), "the last message lacks `{mention}`: {finished:?}");
}

#[track_caller]
fn finish_beside_earlier_recordings(scratch: &Scratch, mut command: Command) -> Finished {
    let earlier = ["perf.data", "perf.data.old"];
    earlier.iter().for_each(|file| scratch.write(file, file));
    let finished = command.finish();
    assert!(
        earlier.iter().all(|file| scratch.read(file) == file.as_bytes()),
        "a recording was lost"
    );
    assert!(!scratch.path("ran").exists(), "the command ran");
    finished
}
