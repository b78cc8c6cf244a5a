//! A recording of each format version is checked in, and must always open.

use perfns_tests::{Scratch, assert_contains};

use crate::jit::assert_jit_named;

#[test]
fn version_1_still_opens_with_its_names() {
    let scratch = Scratch::new();
    scratch.write("perf.data", include_bytes!("../../recordings/v1.data"));
    let recording = scratch.recording();
    let samples = recording.samples();
    samples.assert_chain("inner", &["main"]);
    assert_jit_named(&samples, "code");
    for (field, value) in [("container_name", "web"), ("image", "shop:1"), ("ns_pid", "1")] {
        assert_eq!(samples.of("inner").common(&format!("/{field}")), value);
    }
    assert_contains(&recording.read("report --stdio --sort container,sym"), "hot_inner");
}
