//! `--call-graph dwarf`, on programs without frame pointers.

use perfns_tests::{Fixture, Recording, Sample, Scratch, assert_contains};

use crate::jit::WITH_HOST_PROGRAMS;

/// As in `stacks.c`.
const DEPTH: usize = 40;
const SECRET: &[u8] = b"secret-on-the-stack";

#[test]
fn stacks_are_whole_in_a_container_that_has_gone() {
    let scratch = with_image();
    let recording = record(&scratch, "dwarf", "deep");
    scratch.sh("rm -r image");
    let samples = recording.samples();
    samples.assert_chain("inner", &[["descend"; DEPTH].as_slice(), &["main"]].concat());
    samples
        .of("inner")
        .assert_all("the stack ends at _start", |sample| sample.stack().ends_with(&["_start"]));
}

#[test]
fn a_stack_is_followed_through_a_signal_handler() {
    let samples = record(&with_image(), "dwarf", "signal").samples();
    samples.assert_chain("inner", &["on_signal"]);
    samples.of("inner").assert_all("the interrupted code is there", |sample| {
        sample.stack().windows(2).any(|names| names == ["interrupt_self", "main"])
    });
}

#[test]
fn a_stack_that_is_cut_short_gains_no_invented_callers() {
    let samples = record(&with_image(), "dwarf,1024", "deep").samples();
    samples.assert_chain("inner", &["descend"]);
    samples.of("inner").assert_all("the stack ends in the recursion", |sample| {
        let callers = &sample.stack()[3..];
        callers.len() < DEPTH && callers.iter().all(|&name| name == "descend")
    });
}

#[test]
fn the_file_is_a_tenth_of_perfs_and_holds_no_stack_memory() {
    let scratch = with_image();
    let flags = "-e cpu-clock -F 999 --call-graph dwarf";
    let recording = scratch.record(flags, "exec image/app deep 500");
    recording.samples().assert_chain("inner", &["descend"]);
    scratch.sh(&format!("perf record --no-bpf-event -N {flags} -o stock.data image/app deep 500"));
    let (ours, perfs) = (recording.bytes(), scratch.read("stock.data"));
    assert!(ours.len() * 10 <= perfs.len(), "{} bytes against perf's {}", ours.len(), perfs.len());
    let has_secret = |bytes: &[u8]| bytes.windows(SECRET.len()).any(|window| window == SECRET);
    assert!(has_secret(&perfs) && !has_secret(&ours));
}

#[test]
fn a_parallel_gcc_build_in_a_container_has_complete_stacks() {
    let scratch = Scratch::new();
    scratch.install_runtime();
    scratch.sh(&format!("cp -r '{}/workloads' image", env!("CARGO_MANIFEST_DIR")));
    let build =
        "/usr/bin/sh -ec 'ls steps.c jit.c contain.c stacks.c | xargs -P2 -n1 /usr/bin/gcc -O2 -c'";
    let recording = scratch.record(
        "-e cpu-clock:u -F 999 --call-graph dwarf",
        &format!("{WITH_HOST_PROGRAMS} {build}"),
    );
    let compiler = recording.samples().matching(|sample| sample.comm == "cc1");
    compiler.assert_share(95, "the stack is complete", Sample::is_complete);
    compiler.assert_all("only a missing symbol leaves it unnamed", |sample| {
        matches!(sample.leaf().reason.as_deref(), None | Some("stripped" | "outside_symbols"))
    });
}

#[test]
fn stock_perf_shows_the_stacks() {
    let scratch = with_image();
    let stacks = scratch
        .record("-F 499 --call-graph dwarf", "image/app deep 200")
        .stock_perf("script -F ip,sym");
    let names: Vec<_> = stacks.lines().filter_map(|line| line.split_whitespace().nth(1)).collect();
    let names = names.join(" ");
    assert_contains(&names, "hot_inner middle_inner outer_inner descend");
    assert_contains(&names, "descend main");
}

fn with_image() -> Scratch {
    let scratch = Scratch::new();
    scratch.install_image(&Fixture::c("stacks.c").tag("inner").flags("-O2 -fomit-frame-pointer"));
    scratch
}

fn record<'a>(scratch: &'a Scratch, method: &str, stack: &str) -> Recording<'a> {
    scratch.record(
        &format!("-F 499 --call-graph {method}"),
        &format!("./contain image /app {stack} 200"),
    )
}
