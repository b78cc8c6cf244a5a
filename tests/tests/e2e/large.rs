//! Programs that are large, or have very many symbols.

use perfns_tests::{Fixture, Run, Scratch, assert_contains};

/// Large enough for the store to remember its source, and for its names to stay on disk.
fn install_large_burner(scratch: &Scratch) {
    scratch.install("small", &Fixture::burner("inner"));
    scratch.sh("head -c 20M /dev/urandom > filler; objcopy --add-section .filler=filler small app");
}

#[test]
fn a_large_program_that_is_in_the_store_is_not_copied_again() {
    let scratch = Scratch::new();
    install_large_burner(&scratch);
    scratch.record("--store store", "./app 100").samples().assert_named("inner");
    // A copy would be past this limit.
    let limited = ["prlimit", "--fsize=10000000"];
    scratch.perfns_under(&limited, "record --store store -- ./app 100").succeed();
    scratch.recording().samples().assert_named("inner");
}

#[test]
fn a_large_program_is_copied_again_if_it_or_its_copy_has_changed() {
    let scratch = Scratch::new();
    install_large_burner(&scratch);
    scratch.record("--store store", "./app 100");
    scratch.sh("find store -type f -size +19M -exec shred --exact --iterations 0 --zero {} +");
    scratch.record("--store store", "./app 100").samples().assert_named("inner");

    scratch.sh("sed s/hot_inner/hot_INNER/g app > changed; touch -r app changed; cat changed > app; touch -r changed app");
    let names = scratch.record("--store store", "./app 100").read("report --stdio");
    assert_contains(&names, "hot_INNER");
    assert!(!names.contains("hot_inner"));
}

#[test]
fn a_folder_of_many_segments_reads_each_stored_file_once() {
    let scratch = Scratch::new();
    scratch.install("app", &Fixture::burner("inner").flags("-g"));
    scratch.record("--store history/store", "./app 100");
    scratch.sh("for minute in 10 20 30 40; do ln perf.data history/20260101T00${minute}00.000Z--20260101T00${minute}59.000Z.data; done");
    let entry = blake3::hash(&scratch.read("app")).to_string();
    let traced = ["strace", "-f", "-o", "calls", "-e", "trace=openat"];
    scratch.perfns_under(&traced, "export -i history -o all.pprof").succeed();
    assert_contains(&scratch.sh("go tool pprof -top -lines all.pprof"), "spin.h:");
    assert_eq!(String::from_utf8(scratch.read("calls")).unwrap().matches(&entry).count(), 1);
}
