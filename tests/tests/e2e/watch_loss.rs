//! When `watch` cannot keep up, it says so, and then finds out what is true.

use perfns_tests::{Running, Scratch, Signal, assert_contains};
use serde_json::Value;

use crate::truth::{
    assert_agrees, events, includes, logged, of_kind, start_changes, start_watching, with_changes,
};

const AFTERWARDS: &str = "rename afterwards fork { unshare ipc } pause";

#[test]
fn a_full_ring_is_counted_and_the_missed_state_is_found() {
    let scratch = with_changes();
    let flood = "fork { } ".repeat(200);
    let steps = format!("pause {flood} unshare uts chroot jail0 pause {AFTERWARDS}");
    let mut workload = start_changes(&scratch, &steps);
    // The ring must hold all of `AFTERWARDS` unread, and a chrooted thread's record takes 1.4 KB.
    let watcher = start_watching(&scratch, &format!("--tracker-buffer 16K -p {}", workload.pid()));
    watcher.signal(Signal::STOP);
    workload.resume();
    workload.wait_for_pause();
    watcher.signal(Signal::CONT);
    wait_for_last_state(&scratch, &watcher, &workload);
    assert_recovers(&scratch, watcher, workload);
}

#[test]
fn a_full_map_is_counted_and_a_thread_is_found_once_there_is_room() {
    let scratch = with_changes();
    let mut others = [(); 3].map(|()| start_changes(&scratch, "pause"));
    let steps = format!("pause fork {{ unshare uts pause chroot jail0 pause {AFTERWARDS} }}");
    let mut workload = start_changes(&scratch, &steps);
    let pids = others.iter().chain([&workload]).map(|process| process.pid().to_string());
    let flags = format!("--max-threads 4 -p {}", pids.collect::<Vec<_>>().join(","));
    let watcher = start_watching(&scratch, &flags);
    workload.resume();
    workload.wait_for_pause();
    watcher.wait_until("a loss", || !of_kind(&events(&scratch), "lost").is_empty());

    others.iter_mut().for_each(Running::resume);
    watcher.wait_until("room", || of_kind(&events(&scratch), "exit").len() == others.len());
    workload.resume();
    workload.wait_for_pause();
    wait_for_last_state(&scratch, &watcher, &workload);
    assert_recovers(&scratch, watcher, workload);
}

#[track_caller]
fn wait_for_last_state(scratch: &Scratch, watcher: &Running, workload: &Running) {
    let mut state = logged(&workload.stdout()).pop().unwrap();
    // A change that was missed may be put down to any cause.
    state.as_object_mut().unwrap().remove("event");
    watcher.wait_until("the true state", || {
        events(scratch).iter().any(|event| includes(event, &state))
    });
}

/// The loss is counted, and the workload's last steps are reported exactly.
#[track_caller]
fn assert_recovers(scratch: &Scratch, watcher: Running, mut workload: Running) {
    workload.resume();
    workload.wait_for_pause();
    watcher.signal(Signal::INT);
    let messages = watcher.succeed().stderr;
    let (mut events, truth) = (events(scratch), logged(&workload.stdout()));
    let counts = of_kind(&events, "lost").into_iter().map(|line| line["count"].as_u64().unwrap());
    let lost: u64 = counts.sum();
    assert!(lost > 0, "no loss was counted");
    assert_contains(&messages, &format!(" events, {lost} lost;"));
    // A loss is reported when it is next looked for, which can be after later events.
    events.retain(|event| event["event"] != "lost");
    let start = |lines: &[Value]| lines.iter().position(|line| line["comm"] == "afterwards");
    assert_agrees(&events[start(&events).unwrap()..], &truth[start(&truth).unwrap()..]);
}

#[test]
fn the_programs_log_says_what_they_could_not_do() {
    let scratch = with_changes();
    let mut workload = start_changes(&scratch, "pause fork { } pause");
    let watcher = start_watching(&scratch, &format!("-v --max-threads 1 -p {}", workload.pid()));
    workload.resume();
    watcher.wait_until("the log", || watcher.stderr().contains("the thread map is full"));
}
