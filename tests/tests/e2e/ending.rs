//! What ends a recording, what does not, and the file that is left.

use std::os::unix::fs::MetadataExt;
use std::time::Duration;
use std::{fs, thread};

use perfns_tests::{Cgroup, NOBODY, Run, Running, Scratch, Signal, assert_contains};

use crate::sampling::with_app;

const ENDLESS: &str = "exec ./app 999999";

#[test]
fn the_status_is_the_commands() {
    let scratch = with_app();
    for (ending, status) in [("exit 7", 7), ("kill -KILL $$", 128 + 9)] {
        let finished =
            scratch.start_recording("", &format!("echo out; ./app 100; {ending}")).finish();
        assert_eq!((finished.status.code(), finished.stdout.as_str()), (Some(status), "out\n"));
        scratch.recording().samples().assert_named("inner");
    }
}

#[test]
fn ctrl_c_finishes_the_file() {
    check_interrupted(|recorder| recorder.signal_group(Signal::INT));
}

#[test]
fn sigterm_finishes_the_file() {
    check_interrupted(|recorder| recorder.signal(Signal::TERM));
}

#[test]
fn a_killed_recorders_file_can_be_read() {
    let scratch = with_app();
    let recorder = start_endless(&scratch);
    recorder.signal(Signal::KILL);
    assert!(!recorder.finish().status.success());
    scratch.sh("rm -r app home/.cache");
    scratch.recording().samples().assert_named("inner");
    assert_contains(&scratch.recording().read("report --stdio"), "hot_inner");
}

#[test]
fn a_duration_ends_the_recording_and_spares_its_target() {
    let scratch = with_app();
    let mut target = scratch.shell("exec ./app pause 999999").start().paused();
    target.resume();
    scratch.perfns(&format!("record --duration 2s -p {}", target.pid())).succeed();
    assert!(!target.has_exited());
    scratch.recording().samples().assert_named("inner");
}

#[test]
fn a_commands_exit_ends_the_recording_though_its_child_lives_on() {
    let scratch = with_app();
    scratch.record("", "sleep 9999 & ./app 100").samples().assert_named("inner");
}

#[test]
fn rings_that_never_hang_up_do_not_outlast_the_command() {
    let scratch = with_app();
    let cgroup = Cgroup::new(&scratch);
    let script = format!("{}; ./app 100", cgroup.enter());
    scratch.record(&format!("--cgroup {}", cgroup.name()), &script).samples().assert_named("inner");
}

#[test]
fn one_targets_exit_neither_ends_the_recording_nor_makes_it_spin() {
    for rings in ["", "--per-thread"] {
        let scratch = with_app();
        let start = |script| scratch.shell(script).start().paused();
        let (mut first, mut last) = (start("exec ./app warm"), start("exec ./app pause 100"));
        let recorder = scratch.attach(&format!("{rings} -p {},{}", first.pid(), last.pid()));
        first.resume();
        first.succeed();
        recorder.wait_until("the recorder to rest", || rests_for_a_second(&recorder));
        assert!(!recorder.has_exited());
        last.resume();
        scratch.finish_recording(recorder).samples().assert_named("inner");
    }
}

#[test]
fn progress_shows_on_a_terminal_and_nowhere_else() {
    let scratch = with_app();
    let on_terminal = ["sh", "-c", r#"TERM=xterm exec script -qec "$*" /dev/null"#, "sh"];
    let mut recorder = scratch.perfns_under(&on_terminal, "record -- ./app warm").start();
    recorder.wait_until("progress", || recorder.stdout().contains("samples"));
    recorder.resume();
    recorder.succeed();
    assert_eq!(scratch.record("", "./app 500").messages.matches("samples").count(), 1);
}

#[test]
fn an_existing_output_becomes_old() {
    let scratch = with_app();
    let first = scratch.record("-o run.data", "./app 100").messages;
    assert_contains(&first, "wrote run.data");
    let first = scratch.read("run.data");
    scratch.record("-o run.data", "true");
    assert!(scratch.read("run.data.old") == first && scratch.read("run.data") != first);
}

#[test]
fn the_output_is_private_and_under_sudo_belongs_to_the_user() {
    let scratch = Scratch::new();
    let owner_and_mode = || {
        let file = fs::metadata(scratch.path("perf.data")).unwrap();
        (file.uid(), file.gid(), file.mode() & 0o7777)
    };
    scratch.record("", "true");
    assert_eq!(owner_and_mode(), (0, 0, 0o600));
    let user = ["SUDO_UID", "SUDO_GID"].map(|variable| (variable, NOBODY.to_string()));
    scratch.perfns("record -- true").envs(user).succeed();
    assert_eq!(owner_and_mode(), (NOBODY, NOBODY, 0o600));
}

fn check_interrupted(interrupt: impl Fn(&Running)) {
    let scratch = with_app();
    let recorder = start_endless(&scratch);
    interrupt(&recorder);
    assert_contains(&recorder.finish().stderr, "perfns: wrote perf.data");
    scratch.recording().samples().assert_named("inner");
    assert_contains(&scratch.recording().stock_perf("report --header-only"), "# os release");
}

/// Returns once the file has names in it.
fn start_endless(scratch: &Scratch) -> Running {
    let recorder = scratch.start_recording("-F 499", ENDLESS);
    recorder.wait_until("named samples", || {
        let samples = scratch.recording().samples_so_far().tagged("inner");
        samples.matching(|sample| sample.leaf().symbol.is_some()).len() > 50
    });
    recorder
}

/// A loop that spins uses far more than a twentieth of a CPU, even on a busy machine.
fn rests_for_a_second(process: &Running) -> bool {
    let ticks = || -> u64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap();
        let user_and_system = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        user_and_system.map(|field| field.parse::<u64>().unwrap()).sum()
    };
    let before = ticks();
    thread::sleep(Duration::from_secs(1));
    ticks() - before <= rustix::param::clock_ticks_per_second() / 20
}
