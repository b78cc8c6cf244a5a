//! `--allocations`: who holds the heap, in each allocator, and that the probes harm no program.

use perfns_tests::{Fixture, Recording, Run, Running, Scratch, Signal, assert_contains};

use crate::memory_use::{assert_within, mib_under};
use crate::python::DEBIAN;

const HOLDERS: [&str; 5] =
    ["by_malloc", "by_calloc", "by_aligned_alloc", "by_realloc", "by_posix_memalign"];

fn install(scratch: &Scratch, flags: &str) {
    let fixture = Fixture::new("g++", "allocations.cpp").flags("-O2 -pthread").flags(flags);
    scratch.install("allocations", &fixture);
}

/// Attaches to a program that is busy until it is told to go on, and records the rest of its life.
fn record<'a>(scratch: &'a Scratch, command: &str) -> Recording<'a> {
    let mut program = scratch.shell(&format!("exec env {command}")).start().paused();
    let recorder = scratch.attach(&format!("--allocations -p {}", program.pid()));
    program.resume();
    program.succeed();
    scratch.finish_recording(recorder)
}

#[track_caller]
fn assert_finds_holders(flags: &str, preloaded: &str) {
    let scratch = Scratch::new();
    install(&scratch, flags);
    let recording = record(&scratch, &format!("LD_PRELOAD={preloaded} ./allocations"));
    let (taken, kept) = (mib_under(&recording, "allocations"), mib_under(&recording, "heap"));
    // Each has about 250 samples, and so an error of about 6%.
    let about = |mib: f64| 0.6 * mib..1.4 * mib;
    for function in HOLDERS {
        assert_within(kept(function), about(16.0), function);
    }
    for function in HOLDERS.into_iter().chain(["by_new", "handed_over"]) {
        assert_within(taken(function), about(16.0), function);
    }
    assert_within(taken("churn"), about(32.0), "churn");
    assert_within(kept("churn") + kept("handed_over"), 0.0..0.3, "what was freed");
    if preloaded.is_empty() {
        assert_within(kept("by_new"), about(16.0), "by_new");
    }
    assert_contains(&recording.messages, "s of CPU, and the heap grew by up to");
}

#[test]
fn in_glibc_each_block_counts_once_and_only_until_it_is_freed() {
    assert_finds_holders("", "");
    assert_finds_holders("-static", "");
}

#[test]
fn in_jemalloc_tcmalloc_and_mimalloc_too() {
    for library in ["libjemalloc.so.2", "libtcmalloc_minimal.so.4", "libmimalloc.so.2"] {
        assert_finds_holders("", library);
    }
}

#[test]
fn a_python_command_is_probed_from_its_start_and_a_leak_is_told_from_churn() {
    let scratch = Scratch::new();
    let script = "import os
kept = []
def churn(): return len([b'x' * (3000 + i) for i in range(10)])
def remember(): kept.append(bytes(20 << 10))
for _ in range(2048): churn(); remember()
os._exit(0)";
    scratch.write("leak.py", script);
    scratch.perfns(&format!("record --allocations -- {DEBIAN} leak.py")).succeed();
    let kept = mib_under(&scratch.recording(), "heap");
    assert_within(kept("remember"), 32.0..48.0, "remember");
    assert_within(kept("churn"), 0.0..0.3, "churn");
    scratch.recording().read("export -o heap.pb.gz");
    assert_contains(&scratch.sh("zcat heap.pb.gz | strings"), "inuse_space");
}

#[test]
fn a_burst_in_java_has_its_method_and_its_class() {
    let scratch = Scratch::new();
    scratch.install("Burst.class", &Fixture::java("Burst.java"));
    let taken = mib_under(&record(&scratch, "java -Xmx64m Burst"), "allocations");
    assert_within(taken("Burst.copyEverything"), 410.0..615.0, "copyEverything");
    assert_within(taken("new byte[]"), 300.0..615.0, "the class");
}

/// Returns once it has been probed in the midst of what it does.
fn start_taking_risks(scratch: &Scratch, preloaded: &str) -> (Running, Running) {
    let command = format!("LD_PRELOAD={preloaded} exec ./allocations risks");
    let mut program = scratch.shell(&command).start().paused();
    let recorder = scratch.attach(&format!("--allocations -p {}", program.pid()));
    program.resume();
    recorder.wait_until("many sampled blocks", || {
        let samples = scratch.recording().samples_so_far();
        program.has_exited() || samples.matching(|it| it.json["event"] == "allocations").len() > 100
    });
    (program, recorder)
}

#[test]
fn exceptions_longjmp_forks_seccomp_and_a_killed_recorder_do_a_program_no_harm() {
    for preloaded in ["", "libjemalloc.so.2"] {
        let scratch = Scratch::new();
        install(&scratch, "");
        let (mut program, recorder) = start_taking_risks(&scratch, preloaded);
        recorder.signal(Signal::KILL);
        recorder.finish();
        program.resume();
        program.succeed();
    }
}

#[test]
fn the_whole_machine_is_refused() {
    // `--no-ebpf` is refused later, so that nothing is recorded even if this fails.
    let refused = Scratch::new().perfns("record --allocations -a --no-ebpf").finish();
    assert_contains(&refused.stderr, "would slow every process down");
}
