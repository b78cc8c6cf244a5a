//! Files that stock perf recorded are named from files whose identity matches, and never from /proc.

use perfns_tests::{Fixture, Recording, Run, Samples, Scratch, assert_contains, binary};

use crate::doctor::install_container_behind_decoy;
use crate::sampling::with_app;

pub const PERF_RECORD: &str = "perf record --quiet --no-bpf-event -e cpu-clock:u -F 999";
const REUSED_PID: u32 = 777;

#[test]
fn every_kind_of_file_is_named_from_the_host() {
    let scratch = with_app();
    for flags in ["", "--namespaces", "--buildid-mmap", "-z"] {
        let recording = record(&scratch, &format!("--no-buildid-cache -g {flags}"), "./app 100");
        let samples = recording.samples();
        samples.assert_chain("inner", &["main"]);
        let by_perf = scratch.sh("perf script -i perf.data -G -F tid").lines().count();
        assert_eq!(samples.len(), by_perf, "{flags}");
        assert_contains(&recording.read("report --stdio"), "hot_inner");
        recording.read("export --format folded -o folded");
        assert_contains(&scratch.sh("cat folded"), "main;outer_inner;middle_inner;hot_inner");
    }
}

#[test]
fn dwarf_stacks_are_unwound() {
    let scratch = Scratch::new();
    scratch.install("app", &Fixture::burner("inner").flags("-fomit-frame-pointer"));
    record(&scratch, "--call-graph dwarf", "./app 100").samples().assert_chain("inner", &["main"]);
}

#[test]
fn a_pipe_is_read() {
    let scratch = with_app();
    for flags in ["-g", "-g -z --buildid-mmap"] {
        let reader = format!("{} script --json -i -", binary().display());
        let output = scratch.sh(&format!("{PERF_RECORD} {flags} -o - -- ./app 100 | {reader}"));
        Samples::parse(&output).assert_chain("inner", &["main"]);
    }
}

#[test]
fn namespace_records_give_the_namespaces() {
    let scratch = with_app();
    let script = "unshare -m sh -c 'stat -L -c %i /proc/self/ns/mnt > inode; exec ./app 100'";
    let samples = record(&scratch, "--namespaces", script).samples();
    assert_eq!(samples.of("inner").common("/ns/mnt"), scratch.sh("cat inode").trim());
}

#[test]
fn a_replaced_program_is_named_from_perfs_cache() {
    let scratch = with_app();
    let recording = record(&scratch, "", "./app 100");
    scratch.burner("app", "decoy");
    recording.samples().assert_named("inner");
    scratch.sh("rm -r home/.debug");
    recording.samples().assert_never_misnamed("inner");
}

#[test]
fn a_gone_container_is_not_taken_for_the_host_and_symbol_dir_names_it() {
    let scratch = Scratch::new();
    let script = install_container_behind_decoy(&scratch);
    for flags in ["", "--namespaces", "--buildid-mmap"] {
        for reader in ["", "--symbol-dir ."] {
            record(&scratch, flags, script).samples_with(reader).assert_never_misnamed("inner");
        }
    }
    // Only with --buildid-mmap does the file say which program ran.
    scratch.burner("symbols/program", "inner");
    scratch.recording().samples_with("--symbol-dir symbols").assert_named("inner");
}

#[test]
fn reading_perfs_file_opens_nothing_of_the_pids_new_owner() {
    check_proc_is_left_alone(PERF_RECORD, "");
}

#[test]
fn reading_our_file_opens_nothing_of_the_pids_new_owner() {
    check_proc_is_left_alone(&format!("{} record", binary().display()), "");
}

#[test]
fn reading_a_file_from_another_boot_opens_nothing_of_its_pids() {
    let boot_id = "/proc/sys/kernel/random/boot_id";
    let recorder = format!(
        "echo 00000000-1111-2222-3333-444444444444 > boot_id; mount --bind boot_id {boot_id}
        {} record",
        binary().display()
    );
    let scratch = check_proc_is_left_alone(&recorder, &format!("umount {boot_id}"));
    assert_contains(&scratch.recording().read("report --header-only"), "00000000-1111");
}

/// In a pid namespace of its own, records a program, gives its pid to another, and reads the file.
fn check_proc_is_left_alone(recorder: &str, afterwards: &str) -> Scratch {
    let scratch = with_app();
    scratch.install("steps", &Fixture::steps());
    let (start, perfns) = (format!("./steps as-pid {REUSED_PID} exec"), binary());
    // -y shows the path behind each descriptor, so an openat under /proc/PID cannot hide.
    let trace = format!("strace -f -y -e trace=%file -A -o trace {}", perfns.display());
    let script = format!(
        "{recorder} -- {start} ./app 100
        {afterwards}
        {start} /bin/sleep 1000 &
        until [ -e /proc/{REUSED_PID} ]; do sleep 0.01; done
        {trace} report --stdio > report
        {trace} script --json"
    );
    let mut isolated = scratch.command("unshare");
    let output = isolated.args(["-pf", "--mount-proc", "sh", "-ec", &script]).succeed();
    let samples = Samples::parse(&output);
    samples.assert_named("inner");
    assert_eq!(samples.of("inner").common("/pid"), REUSED_PID.to_string());
    let trace = scratch.sh("cat trace");
    assert_contains(&trace, "perf.data");
    let opened = trace.lines().find(|line| line.contains(&format!("/proc/{REUSED_PID}")));
    assert_eq!(opened, None);
    scratch
}

#[track_caller]
fn record<'a>(scratch: &'a Scratch, flags: &str, script: &str) -> Recording<'a> {
    scratch.sh(&format!("{PERF_RECORD} {flags} -- {script}"));
    scratch.recording()
}
