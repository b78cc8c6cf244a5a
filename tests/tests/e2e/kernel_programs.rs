//! Names of eBPF programs in kernel stacks.

use perfns_tests::{Fixture, Sample, Scratch};

#[test]
fn each_has_its_own_name_after_it_has_gone() {
    let scratch = Scratch::new();
    scratch.install("filters", &Fixture::c("filters.c"));
    let names = ["first", "second", "third"];
    let mut recorder =
        scratch.start_recording("-g -F 499", &format!("./filters {}", names.join(" ")));
    let program_of = |sample: &Sample| {
        let frame = sample.frames.iter().find(|frame| frame.file == "[bpf]")?;
        // As in kallsyms: bpf_prog_TAG_NAME.
        Some(frame.name().strip_prefix("bpf_prog_")?.get(17..)?.to_string())
    };
    for name in names {
        recorder.wait_until("the program's name", || {
            let samples = scratch.recording().samples_so_far();
            samples.matching(|sample| program_of(sample).as_deref() == Some(name)).len() >= 10
        });
        recorder.resume();
    }
    let samples = scratch.finish_recording(recorder).samples();
    let is_filter =
        |sample: &Sample| program_of(sample).is_some_and(|name| names.contains(&&*name));
    samples.matching(is_filter).assert_all("it is the one that ran", |sample| {
        program_of(sample).as_deref() == sample.comm.strip_prefix("t:")
    });
}
