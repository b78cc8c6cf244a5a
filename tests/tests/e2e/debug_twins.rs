//! A build id leads to a file, and proves nothing about it.

use perfns_tests::{Fixture, Run, Scratch};

const SAME_ID: &str = "-Wl,--build-id=0x1234567812345678123456781234567812345678";

#[test]
fn a_file_that_cannot_be_stored_borrows_no_names_from_its_twin() {
    let scratch = Scratch::new();
    scratch.install("first", &Fixture::burner("decoy").flags(SAME_ID));
    scratch.install("second", &Fixture::burner("inner").flags(SAME_ID));
    let script = "./first 100 pause; ./second 200";
    let mut recorder = scratch.start_recording("--store store", script).paused();
    recorder.wait_until("the first names", || {
        scratch.recording().reader("script").finish().stdout.contains("hot_decoy")
    });
    // The recorder may make the folder again in between.
    scratch.sh("until rm -r store && (set -C; true > store); do true; done");
    recorder.resume();
    scratch.finish_recording(recorder).samples().assert_unnamed("inner", "store_failed");
}

#[test]
fn a_program_that_patchelf_has_shifted_gets_its_own_names_from_the_original() {
    let scratch = Scratch::new();
    scratch.install("symbols/app", &Fixture::c("burn.c").tag("inner").flags("-no-pie"));
    scratch.sh("strip symbols/app -o app; patchelf --set-rpath /opt/app/lib app");
    let text_offset =
        |file| scratch.sh(&format!("objdump -h {file} | awk '$2 == \".text\" {{ print $6 }}'"));
    assert_ne!(text_offset("app"), text_offset("symbols/app"), "patchelf has moved nothing");

    let recording = scratch.record("-g", "./app 200");
    recording.samples_with("--symbol-dir symbols").assert_chain("inner", &["main"]);
    scratch.sh("rm -r home/.cache; objcopy --only-keep-debug symbols/app");
    recording.samples_with("--symbol-dir symbols").assert_chain("inner", &["main"]);
}

#[test]
fn another_build_with_the_same_id_lends_no_names() {
    let scratch = Scratch::new();
    let build = |tag, flags| Fixture::c("burn.c").tag(tag).flags(SAME_ID).flags(flags);
    scratch.install("app", &build("inner", "-s"));
    scratch.install("symbols/app", &build("decoy", "-O0"));
    scratch
        .record("", "./app 200")
        .samples_with("--symbol-dir symbols")
        .assert_unnamed("inner", "stripped");
}
