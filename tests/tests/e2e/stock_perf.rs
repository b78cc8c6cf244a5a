//! Stock perf reads what perfns writes.

use perfns_tests::{Fixture, Recording, Scratch, assert_contains};

#[test]
fn perf_opens_a_recording_without_complaint() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    for flags in ["", "-g", "-e cpu-clock -e page-faults"] {
        assert_perf_agrees(&scratch.record(flags, "./app 100"));
    }
}

#[test]
fn a_recording_has_build_ids_namespaces_cgroups_and_the_boot_id() {
    let scratch = Scratch::new();
    scratch.install_image(&Fixture::burner("inner"));
    let recording = scratch.record("", "./contain image /app 100");
    let build_id = scratch.sh("readelf -n image/app | sed -n 's/.*Build ID: //p'");
    assert_contains(&recording.stock_perf("buildid-list"), build_id.trim());
    let records = recording.stock_perf("script --show-namespace-events --show-cgroup-events");
    assert_contains(&records, "PERF_RECORD_NAMESPACES");
    assert_contains(&records, "PERF_RECORD_CGROUP");
    let boot_id = scratch.sh("cat /proc/sys/kernel/random/boot_id");
    assert_contains(&recording.read("report --header-only"), boot_id.trim());
}

#[test]
fn a_compressed_recording_is_smaller_and_both_tools_read_it() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    let plain = scratch.record("-g", "./app 500").bytes();
    let compressed = scratch.record("-g -z", "./app 500");
    assert!(compressed.bytes().len() < plain.len() / 2);
    compressed.samples().assert_chain("inner", &["main"]);
    assert_perf_agrees(&compressed);
    assert_contains(&compressed.stock_perf("report --header-only"), "Zstd");
}

#[test]
fn an_export_lets_perf_name_and_annotate_containers_that_have_gone() {
    let scratch = Scratch::new();
    scratch.install_runtime();
    scratch.burner("a/app", "inner");
    scratch.burner("b/app", "other");
    let recording = scratch.record("-e cpu-clock:u", "./contain a /app 150; ./contain b /app 150");
    scratch.sh("rm -r a b");
    recording.read("export --format perf -o export.data");
    scratch.sh("test -d export.data.files; rm -r home/.cache");

    let export = scratch.recording_at("export.data");
    let script = export.stock_perf("script -F comm,ip,sym");
    for tag in ["inner", "other"] {
        let rows = script.lines().filter(|row| row.contains(&format!("t:{tag}")));
        let names: Vec<_> = rows.filter_map(|row| row.split_whitespace().last()).collect();
        assert_eq!(names, vec![format!("hot_{tag}"); recording.samples().of(tag).len()]);
        let annotation = export.stock_perf(&format!("annotate --stdio --symbol hot_{tag}"));
        assert_contains(&annotation, &format!("<hot_{tag}>:"));
    }
}

#[track_caller]
fn assert_perf_agrees(recording: &Recording) {
    assert_contains(&recording.stock_perf("report --stdio"), "hot_inner");
    assert_contains(&recording.stock_perf("report --header-only"), "# event : name = ");
    assert_contains(&recording.stock_perf("script"), "hot_inner");
    assert_eq!(recording.stock_perf("script -F tid").lines().count(), recording.samples().len());
}
