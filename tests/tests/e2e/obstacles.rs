//! Files that would stall or mislead a careless reader. The recording must still end, and a
//! bystander whose file exists only for a moment must still be named.

use perfns_tests::{AS_NOBODY, Fixture, Run, Samples, Scratch, assert_contains};

use crate::jit::{generated, install_jit};

const MEGABYTE: u64 = 1 << 20;

#[test]
fn a_stalled_fuse_mount_delays_nothing_else() {
    let scratch = Scratch::new();
    scratch.install("server", &Fixture::c("stalling_fuse.c"));
    scratch.burner("served", "inner");
    let server = scratch.shell("mkdir fuse; exec ./server served fuse").start().paused();
    let script = format!("nsenter -m -t {} {AS_NOBODY} $PWD/fuse/app 200", server.pid());
    let samples = record_with_bystander(&scratch, &script);
    assert_contains(&server.stdout(), "stalled");
    assert!(!server.has_exited());
    samples.assert_unnamed("inner", "timed_out");
}

#[test]
fn a_copy_that_is_slow_but_goes_on_does_not_time_out() {
    let scratch = Scratch::new();
    scratch.install("server", &Fixture::c("stalling_fuse.c"));
    scratch.burner("small", "inner");
    scratch.sh("truncate -s 45M filler; objcopy --add-section .filler=filler small served");
    let server = scratch.shell("mkdir fuse; exec ./server served fuse slow").start().paused();
    let script = format!("nsenter -m -t {} $PWD/fuse/app 200", server.pid());
    scratch.record("", &script).samples().assert_named("inner");
}

#[test]
fn a_fifo_is_not_read() {
    check_planted("mkfifo $file");
}

#[test]
fn a_device_is_not_read() {
    // These are the numbers of /dev/zero, which never ends.
    check_planted("mknod $file c 1 5");
}

#[test]
fn a_huge_sparse_file_is_not_read_to_its_end() {
    check_planted("truncate -s 1T $file");
}

#[test]
fn a_symlink_does_not_lead_out_of_the_container() {
    check_planted("ln -s $PWD/outside/${file##*/} $file");
}

#[test]
fn a_huge_program_does_not_fill_the_store() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    scratch.sh("truncate -s 1T app");
    let samples = record_with_bystander(&scratch, "./app 200");
    samples.of("inner").assert_all("it has the right name, or is too large", |sample| {
        sample.leaf().name() == "hot_inner" || sample.leaf().reason.as_deref() == Some("too_large")
    });
    let stored: u64 = scratch.sh("du -sb home | cut -f1").trim().parse().unwrap();
    assert!(stored < 100 * MEGABYTE, "the store has {stored} bytes");
}

/// Makes `$file` where a container's debug file and perf map belong. The true ones are outside.
fn check_planted(plant: &str) {
    let scratch = Scratch::new();
    install_jit(&scratch);
    scratch.burner("outside/app.debug", "inner");
    scratch.write("outside/perf-1.map", "20000000 100 leaked\n");
    scratch.sh(&format!(
        "objcopy --strip-all --add-gnu-debuglink=outside/app.debug outside/app.debug image/app
        mkdir image/tmp
        for file in image/app.debug image/tmp/perf-1.map; do {plant}; done"
    ));
    let script = "./contain image /app 200; ./contain image /jit anonymous run code 200";
    let samples = record_with_bystander(&scratch, script);
    samples.assert_unnamed("inner", "stripped");
    generated(&samples, "code").assert_stacks_start_with(&["[unknown]"]);
}

#[track_caller]
fn record_with_bystander(scratch: &Scratch, script: &str) -> Samples {
    scratch.install("steps", &Fixture::steps());
    scratch.burner("bystander", "other");
    let samples = scratch.record("", &format!("{script}; ./steps memfd bystander 300")).samples();
    samples.assert_named("other");
    samples
}
