//! Totals, cores and spikes, held to the clocks of `workloads/schedule.c`.

mod schedules;

use std::ops::Range;

use perfns_tests::{Cgroup, Fixture, Run, Sample, Samples, Scratch, json_lines};
use serde_json::{Value, json};

use crate::python::DEBIAN;
use crate::truth::logged;

/// One part of a schedule, by the workload's own account.
#[derive(Debug)]
struct Phase {
    is_nap: bool,
    /// In nanoseconds since 1970.
    time: Range<i64>,
    ran: f64,
}

impl Phase {
    fn all(output: &str) -> Vec<Self> {
        let phase = |line: Value| Self {
            is_nap: line["kind"] == "nap",
            time: line["start"].as_i64().unwrap()..line["end"].as_i64().unwrap(),
            ran: number(&line["ran"]),
        };
        logged(output).into_iter().map(phase).collect()
    }
}

fn with_schedule() -> Scratch {
    let scratch = Scratch::new();
    scratch.install("schedule", &Fixture::c("schedule.c").flags("-pthread"));
    scratch
}

#[track_caller]
fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn assert_sampled_in_full(samples: &Samples, output: &str) {
    let sampled: f64 = samples.iter().map(|sample| number(&sample.json["period"])).sum();
    let ran: f64 = Phase::all(output).iter().map(|phase| phase.ran).sum();
    assert!((0.7..1.3).contains(&(sampled / ran)), "{sampled} ns were sampled, of {ran}");
    samples.assert_share(50, "a thread serves", |sample| sample.stack().contains(&"serve"));
}

#[test]
fn a_commands_threads_that_live_less_than_a_period_are_sampled_in_full() {
    let scratch = with_schedule();
    for (flags, threads) in [("-F 199", "500 2000"), ("", "4000 150")] {
        let output = scratch
            .start_recording(&format!("-g {flags}"), &format!("./schedule threads {threads}"));
        let output = output.succeed().stdout;
        assert_sampled_in_full(&scratch.recording().samples(), &output);
    }
}

#[test]
fn so_are_those_of_a_running_process_and_nothing_of_its_neighbour() {
    let scratch = with_schedule();
    let cgroup = Cgroup::new(&scratch);
    let start = |schedule: &str| {
        scratch
            .shell(&format!("{}; exec ./schedule pause {schedule}", cgroup.enter()))
            .start()
            .paused()
    };
    let (mut server, mut neighbour) = (start("threads 800 1000"), start("work 600"));
    let recorder = scratch.perfns(&format!("record -g -p {}", server.pid())).start();
    recorder.wait_until("the recording", || scratch.path("perf.data").exists());
    neighbour.resume();
    server.resume();
    let (pid, output) = (server.pid(), server.succeed().stdout);
    let samples = scratch.finish_recording(recorder).samples();
    assert_sampled_in_full(&samples, &output);
    assert_eq!(samples.matching(|sample| sample.json["pid"] != -1).common("/pid"), pid.to_string());
}

#[test]
fn a_thread_that_leaves_the_cgroup_of_the_shared_events_is_counted_once() {
    let scratch = with_schedule();
    let cgroup = Cgroup::new(&scratch);
    let (first, second) = (cgroup.child("first"), cgroup.child("second"));
    let script = format!("./schedule work 300; {}; ./schedule work 300", second.enter());
    let record = format!("{} record -F 499 -- sh -ec '{script}'", perfns_tests::binary().display());
    scratch.sh(&format!("{}; {record}", first.enter()));
    let samples = scratch.recording().samples().of("work");
    for name in ["first", "second"] {
        let is_in_it = |sample: &Sample| sample.json["cgroup"].as_str().unwrap().ends_with(name);
        let count = samples.matching(is_in_it).len();
        assert!((110..190).contains(&count), "{count} samples in {name}, of about 150");
    }
}

#[test]
fn a_steady_load_has_no_spike_between_steps_that_are_cut() {
    let scratch = with_schedule();
    let script = format!("./schedule {}", "work 5 nap 15 ".repeat(120));
    let phases = Phase::all(&scratch.start_recording("", &script).succeed().stdout);
    let second = phases[0].time.start / 1_000_000_000 + 1;
    let range = format!("--since {}.95 --until {}.05", second - 1, second + 1);
    let rows = json_lines(&scratch.recording().read(&format!("timeline --json --step 1s {range}")));
    assert!(!rows.is_empty() && rows.iter().all(|row| row["spike"] == false), "{rows:?}");
}

#[test]
fn the_page_tells_time_that_was_not_recorded_from_idle_time() {
    let scratch = with_schedule();
    let cgroup = Cgroup::new(&scratch);
    let run = |schedule: &str| scratch.sh(&format!("{}; ./schedule {schedule}", cgroup.enter()));
    for between in ["nap 1500", ""] {
        let agent = scratch.start_agent(&cgroup, "-F 999");
        run("work 100 nap 300");
        agent.stop();
        run(between);
    }
    scratch.history().read("export -o page.html");
    let script =
        "const at = share => tip('timeline', 48 + share * ($('timeline').clientWidth - 48), 20);
        const gaps = [...Array(101).keys()].map(step => at(step / 100).includes('not recorded'));
        return gaps.filter((isGap, step) => isGap !== gaps[step - 1]);";
    assert_eq!(scratch.explore_page("page.html", script), json!([false, true, false]));
}

#[test]
fn the_time_in_which_waits_are_recorded_is_shown_as_ours() {
    let scratch = Scratch::new();
    scratch.write(
        "naps.py",
        "import time\ndef deep(n):\n    if n: return deep(n - 1)\n    for _ in range(1200): time.sleep(0.0012)\ndeep(200)",
    );
    let samples = scratch.record("--off-cpu -F 4000", &format!("{DEBIAN} -S naps.py")).samples();
    let running = samples.matching(|sample| sample.json["event"] == "cpu-clock");
    let ours =
        running.matching(|sample| sample.frames[0].name() == "perfns: recording a wait or memory");
    ours.assert_all("it is in the scheduler", |sample| {
        sample.frames[0].file == "[perfns]" && sample.frames[1].kind == "kernel"
    });
    let in_switch =
        running.matching(|sample| sample.frames[0].name().starts_with("finish_task_switch"));
    assert!(
        in_switch.len() < ours.len(),
        "{} in the switch, and {} ours",
        in_switch.len(),
        ours.len()
    );
}
