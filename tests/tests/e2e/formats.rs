//! A recording of each format version is checked in, and must always open.

use perfns_tests::{Cgroup, Recording, Scratch, assert_contains};

use crate::jit::assert_jit_named;

const VERSION_1: &[u8] = include_bytes!("../../recordings/v1.data");
const VERSION_2: &[u8] = include_bytes!("../../recordings/v2.data");

fn assert_whole(recording: &Recording) {
    let samples = recording.samples();
    samples.assert_chain("inner", &["main"]);
    assert_jit_named(&samples, "code");
    for (field, value) in [("container_name", "web"), ("image", "shop:1"), ("ns_pid", "1")] {
        assert_eq!(samples.of("inner").common(&format!("/{field}")), value);
    }
    assert_contains(&recording.read("report --stdio --sort container,sym"), "hot_inner");
}

#[test]
fn every_version_still_opens_with_its_names() {
    for (version, bytes) in [(1, VERSION_1), (2, VERSION_2)] {
        let scratch = Scratch::new();
        scratch.write("perf.data", bytes);
        assert_whole(&scratch.recording());
        assert_contains(
            &scratch.recording().read("report --header-only"),
            &format!("format version : {version}"),
        );
    }
}

#[test]
fn an_agent_goes_on_in_a_folder_that_version_1_left_open() {
    let scratch = Scratch::new();
    scratch.sh("mkdir -m 700 history");
    scratch.write("history/20260101T000000.000Z--open.data", VERSION_1);
    let old_samples = scratch.history().samples().len();
    scratch.burner("app", "later");
    let cgroup = Cgroup::new(&scratch);
    let agent = scratch.start_agent(&cgroup, "-F 499 --max-age 100y");
    scratch.sh(&format!("{}; ./app 200", cgroup.enter()));
    agent.stop();

    assert_whole(&scratch.history());
    let samples = scratch.history().samples();
    samples.assert_named("later");
    assert_eq!(samples.matching(|sample| sample.json["event"] == "cpu-clock:u").len(), old_samples);
    assert_eq!(scratch.segments(), scratch.finished_segments());
}
