//! Containers' memory, kills for want of it, and the stacks that made it resident.

use std::ops::Range;

use perfns_tests::{
    Cgroup, Fixture, Recording, Run, Running, Samples, Scratch, Signal, assert_contains, json_lines,
};
use serde_json::Value;

const MIB: f64 = (1 << 20) as f64;
const ID: &str = "3e3013e3013e3013e3013e3013e3013e3013e3013e3013e3013e3013e3013e30";

/// The MiB of an event in the stacks that have this function.
pub fn mib_under(recording: &Recording<'_>, event: &str) -> impl Fn(&str) -> f64 + use<> {
    let folded = recording.read(&format!("export --event {event} --format folded -o -"));
    move |function| {
        let rows = folded.lines().filter_map(|line| line.rsplit_once(' '));
        let own = rows.filter(|(stack, _)| {
            stack.split(';').any(|name| name.trim_end_matches("_[j]") == function)
        });
        own.map(|(_, bytes)| bytes.parse::<f64>().unwrap() / MIB).sum()
    }
}

#[track_caller]
pub fn assert_within(mib: f64, wanted: Range<f64>, what: &str) {
    assert!(wanted.contains(&mib), "{what}: {mib:.1} MiB, and not {wanted:?}");
}

fn start_container(scratch: &Scratch, limit_mib: u64, argument: &str) -> (Running, Vec<Cgroup>) {
    scratch.install("pages", &Fixture::c("pages.c"));
    let cgroups = Cgroup::with_memory_limit(scratch, ID, limit_mib << 20);
    let enter = Vec::from_iter(cgroups[..cgroups.len() / 2].iter().map(Cgroup::enter)).join("\n");
    (scratch.shell(&format!("{enter}\nexec ./pages {argument}")).start().paused(), cgroups)
}

/// The container is idle, so its first reading shows that the recorder has begun.
fn attach(scratch: &Scratch, flags: &str, cgroup: &Cgroup) -> Running {
    let recorder = scratch.perfns(&format!("record {flags} --cgroup {}", cgroup.name())).start();
    recorder.wait_until("a first reading", || last_reading(scratch).is_some());
    recorder
}

fn last_reading(scratch: &Scratch) -> Option<Value> {
    json_lines(&scratch.recording().reader("timeline --memory --json").finish().stdout).pop()
}

#[test]
fn pages_have_their_stacks_however_they_were_taken_and_totals_are_the_cgroups() {
    let scratch = Scratch::new();
    let (mut container, cgroups) = start_container(&scratch, 400, "");
    let recorder = attach(&scratch, "--memory", &cgroups[0]);
    container.resume();
    container.wait_for_pause();
    let mib = |json: &Value, part: &str| json[format!("{part}_bytes")].as_f64().unwrap() / MIB;
    recorder.wait_until("a reading of it all", || {
        last_reading(&scratch).is_some_and(|reading| mib(&reading, "tmpfs") > 31.5)
    });
    recorder.signal(Signal::INT);
    let recording = scratch.finish_recording(recorder);

    let (taken, kept) = (mib_under(&recording, "memory"), mib_under(&recording, "memory-resident"));
    for function in ["touch", "populate", "huge", "fill_tmpfs"] {
        assert_within(taken(function), 24.0..40.0, function);
        assert_within(kept(function), 24.0..40.0, function);
    }
    assert_within(taken("returned"), 24.0..40.0, "returned");
    assert_within(kept("returned"), 0.0..3.0, "returned");

    let report: Value = serde_json::from_str(&recording.read("report --json")).unwrap();
    let memory = &report["memory"][0];
    assert_within(mib(memory, "heap"), 95.0..100.0, "heap");
    assert_within(mib(memory, "tmpfs"), 31.5..33.0, "tmpfs");
    assert_within(mib(memory, "total"), 127.0..136.0, "total");
    assert_eq!((mib(memory, "limit"), &report["oom_kills"]), (400.0, &Value::Array(Vec::new())));
    assert_contains(&recording.stock_perf("script -F event"), "memory");
}

#[test]
fn a_kill_has_its_victim_its_limit_and_the_stack_that_asked() {
    let scratch = Scratch::new();
    let (mut container, cgroups) = start_container(&scratch, 100, "grow");
    let (recorder, pid) = (attach(&scratch, "--memory", &cgroups[0]), container.pid());
    container.resume();
    container.finish();
    recorder.signal(Signal::INT);
    let recording = scratch.finish_recording(recorder);

    let sentence = format!("the kernel killed pages ({pid}) in {ID:.12}, at a limit of 100 MiB");
    for text in
        [&recording.messages, &recording.read("report"), &recording.read("timeline --memory")]
    {
        assert_contains(text, &sentence);
    }
    let report: Value = serde_json::from_str(&recording.read("report --json")).unwrap();
    let [kill] = &report["oom_kills"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!((&kill["container"], &kill["limit_bytes"]), (&ID.into(), &(100 << 20).into()));
    assert_eq!(kill["stack"][0], "touch");
    let samples = recording.samples().matching(|sample| sample.json["event"] == "memory");
    samples.assert_share(90, "it is under main", |sample| sample.stack().contains(&"main"));
}

#[test]
fn the_agent_counts_a_kill_and_its_history_keeps_that_after_the_container_has_gone() {
    let scratch = Scratch::new();
    let (mut container, mut cgroups) = start_container(&scratch, 100, "grow");
    let parents = cgroups.split_off(cgroups.len() / 2);
    let agent = scratch.start_agent(&parents[0], "");
    let has = |name: &str, value: &str| {
        let is_it = |line: &str| line.starts_with(name) && line.ends_with(value);
        agent.metrics().0.lines().any(is_it)
    };
    agent.wait_until("its limit", || has("perfns_container_memory_limit_bytes{", " 104857600"));
    container.resume();
    container.finish();
    agent.wait_until("the kill", || has("perfns_container_oom_kills_total{", " 1"));
    drop(cgroups);
    agent.stop();
    assert_contains(&scratch.history().read("timeline --memory"), "the kernel killed pages");
}

#[track_caller]
pub fn assert_reads_gos_heap(go: &str) {
    let scratch = Scratch::new();
    scratch.install("leak", &Fixture::new(go, "leak.go").flags("-ldflags='-s -w'"));
    // At the default rate there are about 128 samples, and so an error of about 9%.
    for (rate, wanted) in [("", 35.0..95.0), ("4096", 60.0..68.0)] {
        let process =
            scratch.shell(&format!("rm -f perf.data; exec ./leak {rate}")).start().paused();
        let recorder = scratch.perfns(&format!("record --memory -p {}", process.pid())).start();
        let of_heap = |samples: Samples| samples.matching(|sample| sample.json["event"] == "heap");
        recorder
            .wait_until("the heap", || !of_heap(scratch.recording().samples_so_far()).is_empty());
        recorder.signal(Signal::INT);
        let recording = scratch.finish_recording(recorder);
        let kept = mib_under(&recording, "heap");
        assert_within(kept("main.remember"), wanted, "remember");
        assert_within(kept("main.churn"), 0.0..1.5, "churn");
        let own = of_heap(recording.samples()).matching(|it| it.stack().contains(&"main.remember"));
        own.assert_all("an inlined call is no frame", |sample| {
            sample.stack().ends_with(&[
                "main.remember",
                "main.main",
                "runtime.main",
                "runtime.goexit",
            ]) && sample.is_complete()
        });
    }
}

#[test]
fn a_stripped_go_programs_own_heap_profile_is_read_at_any_rate() {
    assert_reads_gos_heap("go build");
}
