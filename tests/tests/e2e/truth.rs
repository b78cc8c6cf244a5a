//! Runs `workloads/changes.c`, and holds the output of `watch --json` to what it logged.

use std::collections::BTreeMap;

use perfns_tests::{Fixture, Run, Running, Scratch, json_lines};
use serde_json::{Value, json};

const FIELDS: &str =
    "time_ns event pid tid ns_pid ns_tid comm ns root chrooted cgroup container old";
const NAMESPACES: &str = "mnt pid net user uts ipc cgroup time pid_for_children time_for_children";

/// Has `./changes`, and the folders `jail0` and `jail1` for it to chroot to.
pub fn with_changes() -> Scratch {
    let scratch = Scratch::new();
    scratch.install("changes", &Fixture::c("changes.c").flags("-static"));
    scratch.sh("for jail in jail0 jail1; do mkdir $jail; ln -s $PWD/$jail $jail/.root; done");
    scratch
}

/// Starts `./changes STEPS`, and waits for its first pause.
pub fn start_changes(scratch: &Scratch, steps: &str) -> Running {
    scratch.command("./changes").args(steps.split_whitespace()).start().paused()
}

/// A process that has namespaces of its own for others to join, and its state.
pub fn start_target(scratch: &Scratch) -> (Running, Value) {
    let target = start_changes(scratch, "clone3 mnt,pid,net,uts,ipc,cgroup,time { pause }");
    let state = logged(&target.stdout()).remove(0);
    (target, state)
}

/// Starts `watch`, and waits until it is ready to write to the file `events`.
pub fn start_watching(scratch: &Scratch, flags: &str) -> Running {
    let watcher = scratch.perfns(&format!("watch --json -o events {flags}")).start();
    watcher.wait_until("its output", || scratch.path("events").exists());
    watcher
}

/// The whole lines of the file `events`.
pub fn events(scratch: &Scratch) -> Vec<Value> {
    let text = String::from_utf8(scratch.read("events")).unwrap();
    json_lines(text.rsplit_once('\n').unwrap_or_default().0)
}

pub fn logged(output: &str) -> Vec<Value> {
    json_lines(&output.replace("paused\n", ""))
}

pub fn of_kind<'a>(events: &'a [Value], kind: &str) -> Vec<&'a Value> {
    events.iter().filter(|event| event["event"] == kind).collect()
}

/// Whether `found` has all that `wanted` has.
pub fn includes(found: &Value, wanted: &Value) -> bool {
    match wanted.as_object() {
        Some(fields) => fields.iter().all(|(key, value)| includes(&found[key], value)),
        None => found == wanted,
    }
}

/// Each thread has exactly the events that it logged, in their order.
#[track_caller]
pub fn assert_agrees(events: &[Value], truth: &[Value]) {
    assert!(!truth.is_empty(), "the workload logged nothing");
    let (found, wanted) = (by_thread(events), by_thread(truth));
    for (tid, entries) in &wanted {
        let events = found.get(tid).map_or(&[][..], Vec::as_slice);
        for (index, entry) in entries.iter().enumerate() {
            let event = events.get(index).copied().unwrap_or(&Value::Null);
            assert!(includes(event, entry), "event {index} of {tid:?} is\n{event}\nnot\n{entry}");
        }
        assert_eq!(events.get(entries.len()), None, "{tid:?} did no such thing");
    }
    assert_eq!(found.iter().find(|(tid, _)| !wanted.contains_key(tid)), None, "a stranger");
    assert!(events.is_sorted_by_key(|event| event["time_ns"].as_u64()), "time runs backwards");
    assert_lines_are_complete(events);
}

fn by_thread(lines: &[Value]) -> BTreeMap<Option<u64>, Vec<&Value>> {
    let mut threads: BTreeMap<_, Vec<_>> = BTreeMap::new();
    lines.iter().for_each(|line| threads.entry(line["tid"].as_u64()).or_default().push(line));
    threads
}

#[track_caller]
fn assert_lines_are_complete(events: &[Value]) {
    let mut latest = BTreeMap::<_, &Value>::new();
    for event in events {
        assert!(FIELDS.split(' ').all(|key| event.get(key).is_some()), "{event}");
        assert!(NAMESPACES.split(' ').all(|kind| event["ns"][kind].is_u64()), "{event}");
        assert_eq!(event["parent_tid"].is_u64(), event["event"] == "fork", "{event}");
        let earlier_tid = [&event["parent_tid"], &event["old"]["tid"], &event["tid"]];
        if let Some(before) = latest.get(&earlier_tid.into_iter().find_map(Value::as_u64)) {
            assert_eq!(event["old"], old_values(before, event), "in {event}");
        }
        latest.insert(event["tid"].as_u64(), event);
    }
}

fn old_values(before: &Value, event: &Value) -> Value {
    let mut old = json!({});
    for key in ["tid", "comm", "root", "cgroup", "container"] {
        let has_changed = match (key, event["event"].as_str()) {
            ("tid", Some("fork")) => false,
            // It leads from one `/` to another.
            ("root", Some("pivot_root")) => true,
            _ => before[key] != event[key],
        };
        if has_changed {
            old[key] = before[key].clone();
        }
    }
    for key in ["root_device", "root_inode", "root_mount", "cgroup_v1", "cgroup_v2"] {
        let is_shown = match key.starts_with("root") {
            true => event["event"] == "pivot_root",
            false => (&before[key], &event[key]) != (&before["cgroup"], &event["cgroup"]),
        };
        if is_shown && before[key] != event[key] {
            old[key] = before[key].clone();
        }
    }
    for kind in NAMESPACES.split(' ').filter(|kind| before["ns"][kind] != event["ns"][kind]) {
        old["ns"][kind] = before["ns"][kind].clone();
    }
    old
}
