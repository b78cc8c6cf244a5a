//! What people who know perf type.

use perfns_tests::{Fixture, Run, Scratch, Signal, assert_contains};

#[test]
fn a_delay_leaves_out_the_start_and_levels_and_precision_are_taken() {
    let scratch = Scratch::new();
    scratch.burner("early", "early");
    scratch.burner("late", "late");
    // Only a clock can say that the delay is over.
    let script = "./early 5; sleep 2; ./late 100; dd if=/dev/zero of=/dev/null count=100k";
    let samples = scratch.record("-D 2000 --all-user -e cycles:P", script).samples();
    assert!(samples.tagged("early").is_empty());
    samples.assert_named("late");
    samples.assert_all("it is of user code", |sample| sample.frames[0].kind != "kernel");
}

#[test]
fn a_user_selects_its_processes() {
    let scratch = Scratch::new();
    scratch.burner("theirs", "theirs");
    scratch.burner("ours", "ours");
    // No account has such an id, so only this test's processes do.
    let uid = 3_000_000_000 + std::process::id();
    let nobody = scratch.perfns(&format!("record -u {uid}")).finish();
    assert_contains(&nobody.stderr, "has no processes");
    let as_user =
        format!("exec setpriv --reuid {uid} sh -c 'echo paused; while ./theirs 20; do :; done'");
    let _workloads =
        [scratch.shell(&as_user).start().paused(), scratch.shell("exec ./ours 9000000").start()];
    let recorder = scratch.attach(&format!("-u {uid}"));
    recorder.wait_until("samples", || {
        scratch.recording().samples_so_far().tagged("theirs").len() > 100
    });
    recorder.signal(Signal::INT);
    assert!(scratch.finish_recording(recorder).samples().tagged("ours").is_empty());
}

#[test]
fn readers_take_perfs_flags() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    scratch.install("mangled", &Fixture::new("g++ -O1", "mangled.cpp"));
    let recording = scratch.record("-g -e cpu-clock:u", "./app 100; ./mangled 100");
    let folded = recording.read("report --no-children -g folded,caller --since yesterday");
    assert!(
        folded
            .lines()
            .any(|line| line.contains("% _start;") && line.ends_with(";middle_inner;hot_inner")),
        "{folded}"
    );
    let script = recording.read("script --header --no-demangle");
    assert!(script.starts_with("# captured on") && script.contains(" _ZN"), "{script}");
    assert!(!recording.read("script").contains(" _ZN"));
}

#[test]
fn what_is_not_supported_says_what_to_use() {
    let scratch = Scratch::new();
    for (words, advice) in [
        ("annotate hot", "export -o"),
        ("record -b true", "-g gives"),
        ("record -k mono true", "always on"),
        ("record -D -1 true", "--since"),
        ("record -u no-such-user", "no such user"),
        ("-v report --time 1,2", "--since"),
        ("report --tui", "profile.html"),
        ("report -g fractal", "graph or folded"),
    ] {
        let refused = scratch.perfns(words).finish();
        assert!(
            refused.status.code() == Some(2) && refused.stderr.contains(advice),
            "{words}: {refused:?}"
        );
    }
}
