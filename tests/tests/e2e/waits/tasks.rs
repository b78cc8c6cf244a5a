//! Goroutines and asyncio's tasks, and what Python's threads wait for.

use perfns_tests::{Cgroup, Fixture, Run, Running, Samples, Scratch, real_or_emulated};
use serde_json::Value;

use super::{dump_when, total};
use crate::python::DEBIAN;

const STRIPPED: &str = "-ldflags='-s -w'";

pub fn start_python(scratch: &Scratch, before: &str, python: &str, argument: &str) -> Running {
    scratch.write("tasks.py", include_str!("../../../workloads/tasks.py"));
    scratch.shell(&format!("{before}\nexec {python} tasks.py {argument}")).start().paused()
}

fn start_go(scratch: &Scratch, go: &str, argument: &str) -> Running {
    scratch.install("parked", &Fixture::new(go, "parked.go").flags(STRIPPED));
    scratch.shell(&format!("exec ./parked {argument}")).start().paused()
}

fn count_tasks(dump: &Value, kind: &str) -> u64 {
    let stacks = dump["processes"][0]["stacks"].as_array().unwrap().iter();
    let wanted = stacks.filter(|stack| stack["kind"] == "task" && stack["waits_for"] == kind);
    wanted.map(|stack| stack["count"].as_u64().unwrap()).sum()
}

/// Returns the tasks' samples, and the nanoseconds that they were recorded for.
fn record_tasks(scratch: &Scratch, process: &Running) -> (Samples, f64) {
    let (pid, seconds) = (process.pid(), real_or_emulated(2, 10));
    scratch.perfns(&format!("record --off-cpu -p {pid} --duration {seconds}s")).succeed();
    let recording = scratch.recording();
    let report: Value = serde_json::from_str(&recording.read("report --json")).unwrap();
    let tasks = recording.samples().matching(|sample| sample.json["event"] == "task-wait");
    tasks.assert_all("a task has no thread's reason", |sample| sample.json["wait"].is_null());
    (tasks, report["elapsed_ns"].as_f64().unwrap())
}

/// A total can be off by the time between two looks, which is longer on a busy machine.
#[track_caller]
fn assert_waited(tasks: &Samples, function: &str, kind: &str, wanted: f64) -> Samples {
    let own = tasks.matching(|sample| sample.stack().contains(&function));
    assert_eq!(own.common("/waits_for"), kind, "{function}");
    own.assert_all("the stack is whole", |sample| sample.is_complete());
    assert!(
        (0.7..1.3).contains(&(total(&own) / wanted)),
        "{function}: {} of {wanted}",
        total(&own)
    );
    own
}

#[track_caller]
pub fn assert_reads_python(python: &str, has_tasks: bool) {
    let scratch = Scratch::new();
    let process = start_python(&scratch, "", python, "5");
    let is_waiting = |stack: &&Value| stack["waits_for"].as_str().is_some_and(|kind| kind != "gil");
    dump_when(&scratch, &format!("-p {}", process.pid()), |dump| {
        let stacks = dump["processes"][0]["stacks"].as_array().unwrap().iter().filter(is_waiting);
        let kinds =
            Vec::from_iter(stacks.filter(|it| it["kind"] == "thread").map(|it| &it["waits_for"]));
        kinds.len() == 8 && kinds.iter().any(|kind| *kind == "child")
    });
    let (tasks, elapsed) = record_tasks(&scratch, &process);
    let samples = scratch.recording().samples();
    for kind in ["lock", "condition", "socket", "pipe", "poll", "timer", "child"] {
        let name = format!("wörker that is in_{kind}");
        let own =
            samples.matching(|it| it.json["thread_name"] == *name && it.json["wait"] == "sleep");
        let right = own.matching(|sample| sample.json["waits_for"] == kind);
        assert!(total(&right) > 0.9 * elapsed, "{kind}: {:?}", own.values("/waits_for"));
    }
    let says_so =
        scratch.recording().read("report").contains("asyncio tasks of Python before 3.11");
    assert_eq!((tasks.is_empty(), says_so), (!has_tasks, !has_tasks));
    if has_tasks {
        for kind in ["lock", "condition", "socket"] {
            assert_waited(&tasks, &format!("for_{kind}"), kind, elapsed);
        }
        let chain = ["sleep", "Delay.__await__", "pages", "for_timer", "request"];
        let for_timer = assert_waited(&tasks, "for_timer", "timer", 5.0 * elapsed);
        for_timer.assert_all("it has its chain of awaits", |sample| sample.stack() == chain);
    }
}

#[track_caller]
pub fn assert_reads_go(go: &str) {
    let scratch = Scratch::new();
    let process = start_go(&scratch, go, "5");
    let wanted = [("timer", 5), ("lock", 1), ("condition", 1), ("socket", 1), ("poll", 1)];
    dump_when(&scratch, &format!("-p {}", process.pid()), |dump| {
        wanted.iter().all(|&(kind, count)| count_tasks(dump, kind) == count)
    });
    let (tasks, elapsed) = record_tasks(&scratch, &process);
    for (kind, count) in wanted {
        let function = format!("main.for{}{}", kind[..1].to_uppercase(), &kind[1..]);
        let own = assert_waited(&tasks, &function, kind, count as f64 * elapsed);
        assert!(kind != "condition" || own.common("/task_reason") == "chan receive");
    }
    let report = scratch.recording().read("report -e task-wait -g none");
    let place = |text| report.find(text).unwrap_or_else(|| panic!("no {text} in {report}"));
    assert!(place("main.forLock") < place("# Idle") && place("# Idle") < place("main.forPoll"));
    assert!(!report.contains("are not read"), "{report}");
}

#[test]
fn pythons_threads_and_tasks_have_their_names_and_what_they_wait_for() {
    assert_reads_python(DEBIAN, true);
}

#[test]
fn a_stripped_programs_goroutines_have_their_time_and_their_reasons() {
    assert_reads_go("go build");
}

#[test]
fn very_many_tasks_are_sampled_and_keep_their_total() {
    let scratch = Scratch::new();
    let go = start_go(&scratch, "go build", "20000");
    dump_when(&scratch, &format!("-p {}", go.pid()), |dump| count_tasks(dump, "timer") == 20_000);
    let python = start_python(&scratch, "", DEBIAN, "5000");
    for (process, function, count) in
        [(go, "main.forTimer", 20_000.0), (python, "for_timer", 5000.0)]
    {
        let (pid, flags) = (process.pid(), "--off-cpu");
        let recorder = scratch.perfns(&format!("record {flags} -p {pid} -o many.data")).start();
        let recording = scratch.recording_at("many.data");
        let own = || recording.samples_so_far().matching(|it| it.stack().contains(&function));
        recorder.wait_until("ten looks", || own().len() >= 10);
        recorder.signal(perfns_tests::Signal::INT);
        recorder.succeed();
        let report: Value = serde_json::from_str(&recording.read("report --json")).unwrap();
        assert_waited(&own(), function, "timer", count * report["elapsed_ns"].as_f64().unwrap());
        scratch.sh("rm many.data");
    }
}

#[test]
fn a_stack_that_changes_while_it_is_read_is_never_a_mixture() {
    let scratch = Scratch::new();
    let starts: [&dyn Fn() -> Running; 2] = [&|| start_go(&scratch, "go build", "churn"), &|| {
        start_python(&scratch, "", DEBIAN, "churn")
    }];
    for start in starts {
        let (tasks, _) = record_tasks(&scratch, &start());
        let has =
            |sample: &perfns_tests::Sample, part| sample.stack().iter().any(|it| it.contains(part));
        let inner = tasks.matching(|sample| has(sample, "nner"));
        inner.assert_all("it has its own caller, and not the other", |sample| {
            let stack = sample.stack();
            let place = stack.iter().position(|name| name.contains("nner")).unwrap();
            let is_its_caller = |caller: &&str| stack[place].starts_with(caller);
            stack.get(place + 1).is_some_and(is_its_caller)
                && has(sample, "left") != has(sample, "right")
        });
    }
}

#[test]
fn the_agent_keeps_a_containers_tasks_and_thread_names_in_each_segment() {
    let scratch = Scratch::new();
    let cgroup = Cgroup::new(&scratch);
    let python = format!("unshare --pid --fork --kill-child {DEBIAN}");
    let _process = start_python(&scratch, &cgroup.enter(), &python, "2");
    let agent = scratch.start_agent(&cgroup, "--off-cpu --rotate 2s");
    let has_both = |segment: &String| {
        let samples = scratch.recording_at(segment).samples_so_far();
        samples.iter().any(|sample| sample.json["thread_name"] == "wörker that is in_lock")
            && samples.iter().any(|sample| sample.stack().contains(&"for_lock"))
    };
    perfns_tests::wait_until("two segments with both", || {
        scratch.finished_segments().iter().filter(|segment| has_both(segment)).count() >= 2
    });
    agent.stop();
}
