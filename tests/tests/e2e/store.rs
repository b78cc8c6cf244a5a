//! The store of captured files, and a recording that does without it.

use std::fs;

use perfns_tests::{Fixture, Mount, Run, Samples, Scratch, assert_contains};

#[test]
fn fifty_containers_of_one_image_cost_one_copy() {
    let scratch = Scratch::new();
    scratch.install_image(&Fixture::burner("inner"));
    let samples = scratch
        .record("--store store", "for i in $(seq 50); do ./contain image /app 4; done")
        .samples();
    samples.assert_named("inner");
    assert!(samples.of("inner").values("/pid").len() > 10);
    assert_eq!(copies(&scratch, "image/app"), 1);
    assert_eq!(scratch.sh("find store -type f -links +1"), "", "a hard link can change");
}

#[test]
fn a_full_store_keeps_to_its_cap_and_loses_no_name() {
    let scratch = Scratch::new();
    let tags = install_programs(&scratch, 10);
    let samples = scratch
        .record("--store store --store-size 4M", "for app in ./storm?; do $app 60; done")
        .samples();
    tags.iter().for_each(|tag| samples.assert_named(tag));
    let stored: usize = entries(&scratch).iter().map(Vec::len).sum();
    assert!(stored <= 4 << 20, "the store has {stored} bytes");
}

#[test]
fn a_full_store_evicts_what_was_used_least_recently() {
    let scratch = Scratch::new();
    let programs = install_programs(&scratch, 3);
    let room_for_two = scratch.read("storm0").len() * 5 / 2;
    // A shell would bring its libraries into the store, at a moment of their own.
    for program in ["storm0", "storm1", "storm0", "storm2"] {
        let flags = format!("--store store --store-size {room_for_two}");
        scratch.perfns(&format!("record {flags} -- ./{program} 60")).succeed();
    }
    let kept: Vec<_> = programs.iter().map(|program| copies(&scratch, program)).collect();
    assert_eq!(kept, [1, 0, 1]);
}

#[test]
fn recorders_share_a_store_at_the_same_time() {
    let scratch = Scratch::new();
    let tags = install_programs(&scratch, 4);
    let files = ["a.data", "b.data", "c.data"];
    let script = "echo paused; read go; for app in ./storm?; do $app 60; done";
    let mut recorders = files
        .map(|file| scratch.start_recording(&format!("--store store -o {file}"), script).paused());
    recorders.iter_mut().for_each(|recorder| recorder.resume());
    for (recorder, file) in recorders.into_iter().zip(files) {
        recorder.succeed();
        let samples = scratch.recording_at(file).samples();
        tags.iter().for_each(|tag| samples.assert_named(tag));
    }
    assert!(tags.iter().all(|program| copies(&scratch, program) == 1));
}

#[test]
fn an_entry_that_a_crash_damaged_is_replaced() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    scratch.record("--store store", "./app 100");
    scratch.sh("for entry in store/*; do shred --exact --iterations 0 --zero $entry; done");
    assert_eq!(copies(&scratch, "app"), 0);
    scratch.record("--store store", "./app 100").samples().assert_named("inner");
    assert_eq!(copies(&scratch, "app"), 1);
}

#[test]
fn a_copy_on_the_same_file_system_is_a_reflink() {
    let scratch = Scratch::new();
    let _disk = Mount::on_loop_device(&scratch, "xfs", "disk");
    scratch.burner("disk/app", "inner");
    scratch.record("--store disk/store", "disk/app 100").samples().assert_named("inner");
    assert_contains(&scratch.sh("filefrag -sv disk/app"), "shared");
}

#[test]
fn the_default_store_is_private_and_in_the_users_cache() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    scratch.perfns("record -- ./app 50").succeed();
    scratch.perfns("record -- ./app 50").env("XDG_CACHE_HOME", scratch.path("cache")).succeed();
    let modes = scratch.sh("stat -c %a home/.cache/perfns/store-0 cache/perfns/store-0");
    assert_eq!(modes, "700\n700\n");
}

#[test]
fn a_recording_alone_has_every_name_for_another_user() {
    let scratch = Scratch::new();
    scratch.install_image(&Fixture::burner("inner"));
    let script = "./contain image /app 200; dd if=/dev/zero of=/dev/null bs=1M count=2000";
    let recording = scratch.record("-g -F 499", script);
    let with_everything = recording.read("script");
    assert_contains(&with_everything, "vfs_read");

    let elsewhere = Scratch::new();
    elsewhere.write("perf.data", recording.bytes());
    drop(scratch);
    assert!(elsewhere.perfns_as_nobody("script").succeed() == with_everything, "names were lost");
    Samples::parse(&elsewhere.perfns_as_nobody("script --json").succeed())
        .assert_chain("inner", &["main"]);
}

#[test]
fn a_recording_embeds_symbols_and_not_whole_programs() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    let recording = scratch.record("-F 499", "./app 100");
    recording.samples().assert_named("inner");
    assert!(recording.bytes().len() < scratch.read("app").len() / 4);
}

/// Each program is called by its tag.
fn install_programs(scratch: &Scratch, count: usize) -> Vec<String> {
    let tags: Vec<_> = (0..count).map(|index| format!("storm{index}")).collect();
    tags.iter().for_each(|tag| scratch.burner(tag, tag));
    tags
}

fn entries(scratch: &Scratch) -> Vec<Vec<u8>> {
    let folder = fs::read_dir(scratch.path("store")).unwrap();
    folder.map(|entry| fs::read(entry.unwrap().path()).unwrap()).collect()
}

fn copies(scratch: &Scratch, program: &str) -> usize {
    let content = scratch.read(program);
    entries(scratch).iter().filter(|entry| **entry == content).count()
}
