//! Time off the CPU, held to what each thread of `workloads/waits.c` has measured for itself.

mod live;
pub mod locks;
mod outputs;
pub mod tasks;

use std::collections::HashMap;

use perfns_tests::{Cgroup, Fixture, Run, Sample, Samples, Scratch, Signal, assert_contains};
use serde_json::Value;

use crate::python::DEBIAN;
use crate::truth::logged;

const FLAGS: &str = "--off-cpu -F 999";
/// Each reason is sampled apart.
const SLACK_NS: f64 = 10e6;

/// One thread's nanoseconds, by its own account and as recorded.
#[derive(Debug, Default)]
struct Account {
    life: f64,
    waited: f64,
    queued: f64,
    running: f64,
    sleep: f64,
    io: f64,
    runqueue: f64,
    throttled: f64,
}

impl Account {
    /// For each thread that `output` tells of.
    fn all(samples: &Samples, output: &str) -> Vec<Self> {
        let mut by_thread = HashMap::<_, Vec<_>>::new();
        for sample in samples.iter() {
            by_thread.entry(sample.json["ns_tid"].as_u64()).or_default().push(&sample.json);
        }
        let account = |truth: Value| {
            let [start, life, ran, queued] =
                ["start", "life", "ran", "queued"].map(|key| truth[key].as_f64().unwrap());
            let own = by_thread.get(&truth["tid"].as_u64()).map_or(&[][..], Vec::as_slice);
            let time = |reason: Option<&str>| -> f64 {
                let counted = own.iter().filter(|sample| {
                    let since_start = sample["time_ns"].as_f64().unwrap() - start;
                    sample["wait"].as_str() == reason && (0.0..life).contains(&since_start)
                });
                counted.map(|sample| sample["period"].as_f64().unwrap()).sum()
            };
            let [sleep, io, runqueue, throttled] =
                ["sleep", "io", "runqueue", "throttled"].map(|reason| time(Some(reason)));
            Self {
                life,
                waited: life - ran,
                queued,
                running: time(None),
                sleep,
                io,
                runqueue,
                throttled,
            }
        };
        let accounts: Vec<_> = logged(output).into_iter().map(account).collect();
        assert!(!accounts.is_empty(), "no thread has told its times: {output}");
        accounts
    }

    fn recorded(&self) -> f64 {
        self.sleep + self.io + self.runqueue + self.throttled
    }

    #[track_caller]
    fn assert_near(&self, what: &str, found: f64, wanted: f64) {
        assert!(
            (found - wanted).abs() <= 0.05 * self.life + SLACK_NS,
            "{what} is {found}, not {wanted}: {self:?}"
        );
    }
}

fn total(samples: &Samples) -> f64 {
    samples.iter().map(|sample| sample.json["period"].as_f64().unwrap()).sum()
}

fn is_wait(sample: &Sample) -> bool {
    sample.json["event"] == "offcpu-time"
}

/// Takes dumps until the workload has got to where `is_ready` wants it.
#[track_caller]
fn dump_when(scratch: &Scratch, selection: &str, is_ready: impl Fn(&Value) -> bool) -> Value {
    let dump = || scratch.perfns(&format!("dump --json {selection}")).succeed();
    perfns_tests::wait_for("a dump", || serde_json::from_str(&dump()).ok().filter(&is_ready))
}

fn with_image() -> Scratch {
    let scratch = Scratch::new();
    scratch.install_image(&Fixture::c("waits.c").flags("-fomit-frame-pointer"));
    scratch
}

/// Records a script, and returns its output. A kernel can withhold the end of a wait, which spoils a
/// recording of few waits. So one that admits a loss is made again, twice at most.
#[track_caller]
pub fn record_waits(scratch: &Scratch, flags: &str, script: &str) -> String {
    let attempt = || scratch.start_recording(flags, script).succeed();
    let mut attempts = std::iter::repeat_with(attempt).take(2);
    attempts.find(|run| run.stderr.contains("nothing lost")).unwrap_or_else(attempt).stdout
}

/// Records the workload in a container, after `before`.
fn record(scratch: &Scratch, before: &str, arguments: &str) -> (Samples, Vec<Account>) {
    let script = format!("{before}\nexec ./contain image /app {arguments}");
    let output = record_waits(scratch, FLAGS, &script);
    let samples = scratch.recording().samples();
    let accounts = Account::all(&samples, &output);
    (samples.matching(|sample| is_wait(sample) && sample.comm.starts_with("t:")), accounts)
}

/// The waits of the threads with this name in a process, once there is one.
pub fn attach_until_seen(scratch: &Scratch, pid: u32, comm: &str) -> Samples {
    let wanted = |samples: Samples| {
        samples.matching(|sample| sample.json["wait"] == "sleep" && sample.comm == comm)
    };
    scratch.sh("rm -f perf.data");
    let recorder = scratch.perfns(&format!("record {FLAGS} -p {pid}")).start();
    recorder.wait_until("a wait", || !wanted(scratch.recording().samples_so_far()).is_empty());
    recorder.signal(Signal::INT);
    wanted(scratch.finish_recording(recorder).samples())
}

#[test]
fn each_kind_has_its_length_its_reason_and_its_stack() {
    assert_true_waits(&["sleep 400", "lock 150 3", "io 400", "crowd 200 2"]);
}

/// Not for a guest: the kernel counts a part of each wake-up as running, which emulation makes long.
#[test]
fn waits_that_are_shorter_than_the_interval_add_up() {
    assert_true_waits(&["naps 1500"]);
}

#[track_caller]
fn assert_true_waits(kinds: &[&str]) {
    let scratch = with_image();
    for arguments in kinds {
        let (waits, accounts) = record(&scratch, "", arguments);
        for account in &accounts {
            let blocked = if arguments.starts_with("io") { account.io } else { account.sleep };
            account.assert_near(arguments, blocked, account.waited - account.queued);
            account.assert_near(
                "the time in the queue",
                account.runqueue + account.throttled,
                account.queued,
            );
            account.assert_near("the whole", account.recorded(), account.waited);
        }
        let is_whole =
            |sample: &Sample| sample.is_complete() && sample.stack().contains(&"measure");
        let is_in_waiter = |sample: &Sample| is_whole(sample) && sample.stack().contains(&"waiter");
        // Not a share of all waits: a thread may also queue before it has read its clocks.
        let waited: f64 = accounts.iter().map(|account| account.waited).sum();
        let others = waits.matching(|sample| !is_in_waiter(sample));
        let others: Vec<_> = others.iter().map(|sample| sample.json.to_string()).collect();
        assert!(total(&waits.matching(is_in_waiter)) > 0.9 * waited, "of {waited}: {others:#?}");
        waits.assert_all("it has the kernel's frames, and its container's namespaces", |sample| {
            sample.frames[0].kind == "kernel"
                && [1, 2].map(Value::from).contains(&sample.json["ns_pid"])
        });
    }
}

#[test]
fn running_and_waiting_add_up_to_a_threads_life() {
    let scratch = with_image();
    for arguments in ["sleep 1500", "naps 3000", "crowd 300 4"] {
        for account in record(&scratch, "", arguments).1 {
            account.assert_near(arguments, account.running + account.recorded(), account.life);
        }
    }
}

#[test]
fn a_crowd_of_short_waits_gives_few_samples_and_the_right_total() {
    // The recorder must not have to queue behind them all.
    let (waits, accounts) = record(&with_image(), "renice -n 15 $$ >&2", "naps 1000 100");
    let waited: f64 = accounts.iter().map(|account| account.waited).sum();
    assert!((total(&waits) / waited - 1.0).abs() < 0.1, "{} of {waited}", total(&waits));
    // Each CPU may take one a millisecond, and a burst. A sample may have several reasons.
    let longest = accounts.iter().map(|account| account.life).fold(0.0, f64::max);
    let cpus = waits.values("/cpu").len() as f64;
    assert!(waits.len() as f64 <= 2.0 * cpus * (longest / 1e6 + 2560.0), "{} samples", waits.len());
}

#[test]
fn waits_that_find_their_ring_full_still_count() {
    let scratch = with_image();
    let script = "kill -STOP $PPID; ./contain image /app naps 500 4; kill -CONT $PPID";
    let output = scratch.start_recording(&format!("{FLAGS} -m 16"), script).succeed().stdout;
    for account in Account::all(&scratch.recording().samples(), &output) {
        account.assert_near("the whole", account.recorded(), account.waited);
    }
}

#[test]
fn throttling_is_told_apart_by_a_quota_of_its_own_or_an_ancestors() {
    let scratch = with_image();
    let pod = Cgroup::with_cpu_controller(&scratch);
    let app = pod.child("app");
    let assert_throttled = || {
        for account in record(&scratch, &app.enter(), "spin 80").1 {
            account.assert_near("the whole", account.recorded(), account.waited);
            assert!(account.throttled > 0.5 * account.waited, "{account:?}");
        }
        scratch.recording().read("report -g none")
    };
    pod.limit(10);
    // v1 refuses a quota that is above its ancestor's.
    app.limit(if app.is_legacy() { 10 } else { 80 });
    let report = assert_throttled();
    assert_contains(&report, "by a quota of 0.10 CPUs");
    assert!(app.is_legacy() || report.contains(&format!("CPUs on /{}", pod.name())), "{report}");

    let sibling = pod.child("sibling");
    let (_, accounts) = record(&scratch, &sibling.enter(), "spin 80");
    assert!(accounts[0].throttled > 0.5 * accounts[0].waited, "{accounts:?}");
    assert_contains(
        &scratch.recording().read("report -g none"),
        &format!("0.10 CPUs on /{}", pod.name()),
    );
}

#[test]
fn throttling_follows_a_thread_that_is_moved_between_cpus() {
    let scratch = with_image();
    let cgroup = Cgroup::with_cpu_controller(&scratch);
    cgroup.limit(10);
    let moves = "for cpu in 0 1; do for pid in $(cat pids); do taskset -apc $cpu $pid; done; done";
    scratch.write("pids", "");
    let _mover = scratch
        .shell(&format!("while :; do {moves} || :; sleep 0.02; done >/dev/null 2>&1"))
        .start();
    let before = format!("{}; echo $$ > pids", cgroup.enter());
    let output = record_waits(&scratch, FLAGS, &format!("{before}; exec image/app spin 80"));
    for account in Account::all(&scratch.recording().samples(), &output) {
        assert!(account.throttled > 0.7 * account.waited, "{account:?}");
    }
}

#[test]
fn a_thread_that_never_wakes_is_shown_for_as_long_as_it_was_recorded() {
    let scratch = with_image();
    let process = scratch.command("image/app").args(["pause", "0"]).start().paused();
    let began = std::time::Instant::now();
    let waits = attach_until_seen(&scratch, process.pid(), "t:pause");
    waits.assert_all("the stack is whole", |sample| {
        sample.is_complete()
            && sample.stack().contains(&"waiter")
            && sample.frames[0].kind == "kernel"
    });
    assert!((1e9..began.elapsed().as_nanos() as f64).contains(&total(&waits)), "{}", total(&waits));
}

#[test]
fn a_wait_that_outlasts_a_short_recording_is_in_it() {
    let scratch = with_image();
    let process = scratch.command("image/app").args(["pause", "0"]).start().paused();
    let waits = scratch.record(&format!("{FLAGS} -p {}", process.pid()), "true").samples();
    waits
        .matching(is_wait)
        .assert_all("it is the waiter's", |sample| sample.stack().contains(&"waiter"));
}

#[test]
fn a_python_lock_is_found_beside_an_idle_pool_and_so_is_a_deadlock() {
    let scratch = Scratch::new();
    scratch.write("waits.py", include_str!("../../../workloads/waits.py"));
    record_waits(&scratch, FLAGS, &format!("{DEBIAN} waits.py contend"));
    let recording = scratch.recording();
    let report: Value =
        serde_json::from_str(&recording.read("report --wait sleep --json")).unwrap();
    let all = report["events"][0]["rows"].as_array().unwrap();
    let rows: Vec<_> = all.iter().filter(|row| row["dso"] == "waits.py").collect();
    let functions: Vec<_> = rows.iter().map(|row| row["symbol"].as_str().unwrap()).collect();
    let rank = |name| functions.iter().position(|function| *function == name).unwrap();
    assert!(rank("idle_worker") == 0 && rank("checkout") < rank("ask_supplier"), "{functions:?}");
    assert_eq!(rows[0]["comm"], "pool-*");
    let call = |symbol| rows.iter().find(|row| row["symbol"] == symbol).unwrap()["call"].clone();
    assert!(rows.iter().any(|row| row["symbol"] == "contend" && row["call"] == "Thread.join"));
    assert_contains(call("ask_supplier").as_str().unwrap(), "sleep");

    let process = scratch.command(DEBIAN).args(["waits.py", "deadlock"]).start().paused();
    attach_until_seen(&scratch, process.pid(), "python3").assert_all(
        "it has Python's frames",
        |sample| {
            let own = sample.user_frames().filter(|frame| frame.file.ends_with("waits.py"));
            sample.is_complete()
                && own.map(|frame| frame.name()).eq(["checkout", "deadlock", "<module>"])
        },
    );
}

#[test]
fn the_agent_records_waits_only_when_it_is_told_to() {
    let scratch = with_image();
    let cgroup = Cgroup::new(&scratch);
    let _process = scratch
        .shell(&format!("{}; exec ./contain image /app pause 0", cgroup.enter()))
        .start()
        .paused();
    assert_contains(&scratch.perfns("agent --check").succeed(), "off-cpu = false");
    scratch.write("agent.toml", "off-cpu = true");
    let agent = scratch.start_agent(&cgroup, "--config agent.toml --rotate 1s");
    let has_the_wait = |segment: &&String| {
        let samples = scratch.recording_at(segment).samples();
        samples.iter().any(|sample| is_wait(sample) && sample.stack().contains(&"waiter"))
    };
    agent.wait_until("two segments with the wait", || {
        scratch.finished_segments().iter().filter(has_the_wait).count() >= 2
    });
    agent.stop();
}

#[test]
fn what_cannot_go_with_waits_is_refused_with_its_fix() {
    let scratch = Scratch::new();
    for (flags, fix) in [
        ("--off-cpu --no-ebpf", "leave out --no-ebpf"),
        ("--off-cpu --call-graph fp", "use -g"),
        ("--off-cpu -C 0 --per-thread", "leave out -C"),
        ("-e offcpu-time", "pass --off-cpu"),
    ] {
        let refused = scratch.perfns(&format!("record {flags} -- true")).finish();
        assert!(!refused.status.success(), "{flags}");
        assert_contains(&refused.stderr, fix);
    }
}
