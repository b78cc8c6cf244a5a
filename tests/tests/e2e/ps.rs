//! `ps` agrees with /proc, and lists only what is selected.

use std::fs;

use perfns_tests::{Cgroup, Run, Running, Scratch, assert_contains, json_lines};
use serde_json::{Value, json};

use crate::truth::{includes, logged, start_changes, start_target, with_changes};

const THREE_THREADS: &str =
    "thread { rename plain thread { rename odd unshare uts,fs chroot jail0 pause } }";

#[test]
fn each_thread_is_listed_as_proc_has_it() {
    let scratch = with_changes();
    let (process, (_target, target)) =
        (start_changes(&scratch, THREE_THREADS), start_target(&scratch));
    let threads = ps(&scratch, &format!("-p {},{}", process.pid(), target["pid"]));
    assert_eq!(threads.len(), 4, "{threads:?}");
    for thread in &threads {
        let truth = from_proc(&thread["pid"], &thread["tid"]);
        assert!(includes(thread, &truth), "{thread}\nis not\n{truth}");
        assert_eq!(thread["differs_from_leader"], thread["comm"] == "odd", "{thread}");
        assert_eq!(thread["chrooted"], thread["comm"] == "odd", "{thread}");
    }
}

#[test]
fn text_marks_only_the_thread_that_differs_from_its_leader() {
    let scratch = with_changes();
    let process = start_changes(&scratch, THREE_THREADS);
    let text = scratch.perfns(&format!("ps -p {}", process.pid())).succeed();
    assert_contains(&text, " plain\n");
    let marked: Vec<_> = text.lines().filter(|line| line.contains('*')).collect();
    assert_eq!(marked.len(), 1, "{text}");
    let odd = logged(&process.stdout()).pop().unwrap();
    for detail in [&odd["tid"], &odd["ns"]["uts"]] {
        assert_contains(marked[0], &detail.to_string());
    }
}

#[test]
fn a_thread_is_listed_after_its_leader_has_exited() {
    let scratch = with_changes();
    let process = start_changes(&scratch, "orphan { rename orphan pause }");
    let names = || ps(&scratch, &format!("-p {}", process.pid()));
    // The thread may wake before its leader has quite gone.
    process.wait_until("one thread", || names().len() == 1);
    assert_eq!(names()[0]["comm"], "orphan");
}

#[test]
fn a_cgroup_or_a_container_selects_its_own_threads() {
    let scratch = with_changes();
    let (top, name) = (Cgroup::new(&scratch), format!("box-{}", scratch.unique_name()));
    let cgroups = [top.child(&format!("lxc.payload.{name}")), top.child("other")];
    let [inside, beside, _outside] = [(); 3].map(|()| start_changes(&scratch, "pause"));
    for (cgroup, process) in cgroups.iter().zip([&inside, &beside]) {
        fs::write(cgroup.path().join("cgroup.procs"), process.pid().to_string()).unwrap();
    }
    let assert_lists = |selector: String, processes: &[&Running]| {
        let mut found: Vec<_> = ps(&scratch, &selector).iter().map(|t| t["pid"].as_u64()).collect();
        let mut wanted: Vec<_> = processes.iter().map(|p| Some(u64::from(p.pid()))).collect();
        found.sort_unstable();
        wanted.sort_unstable();
        assert_eq!(found, wanted, "{selector}");
    };
    assert_lists(format!("--cgroup {}", top.name()), &[&inside, &beside]);
    assert_lists(format!("--cgroup {}", cgroups[1].path().display()), &[&beside]);
    assert_lists(format!("--container {name}"), &[&inside]);
    let text = scratch.perfns(&format!("ps --container {name}")).succeed();
    assert_contains(&text, &format!("container {name} (lxc)"));
}

#[test]
fn a_runtime_is_marked_by_its_content() {
    let scratch = with_changes();
    scratch.sh("cp /usr/bin/python3 renamed; cp changes python3");
    let script = "PYTHONHOME=/usr exec ./renamed -Suc 'print(\"paused\"); input()'";
    let [python, other] =
        [script, "exec ./python3 pause"].map(|script| scratch.shell(script).start().paused());
    let found = |process: &Running| {
        let thread = ps(&scratch, &format!("-p {}", process.pid())).remove(0);
        json!([thread["language_runtime"], thread["frames_are_read"]])
    };
    assert_eq!(
        [found(&python), found(&other)],
        [json!(["Python 3.11", true]), json!([null, null])]
    );
    assert_contains(
        &scratch.perfns(&format!("ps -p {}", python.pid())).succeed(),
        "renamed  [Python 3.11]",
    );
}

#[track_caller]
fn ps(scratch: &Scratch, selector: &str) -> Vec<Value> {
    json_lines(&scratch.perfns(&format!("ps --json {selector}")).succeed())
}

fn from_proc(pid: &Value, tid: &Value) -> Value {
    let folder = format!("/proc/{pid}/task/{tid}");
    let link = |name: &str| fs::read_link(format!("{folder}/{name}")).unwrap();
    let field = |file: &str, key: &str| {
        let text = fs::read_to_string(format!("{folder}/{file}")).unwrap();
        text.lines().find_map(|line| line.strip_prefix(key)).unwrap().to_owned()
    };
    let last_number = |text: &str| -> u64 {
        text.split(|c: char| !c.is_ascii_digit()).rfind(|n| !n.is_empty()).unwrap().parse().unwrap()
    };
    let mut truth = json!({
        "comm": field("comm", ""),
        "ns_pid": last_number(&field("status", "NStgid:")),
        "ns_tid": last_number(&field("status", "NSpid:")),
        "cgroup": field("cgroup", "0::"),
        "root": link("root"),
    });
    for entry in fs::read_dir(format!("{folder}/ns")).unwrap() {
        let kind = entry.unwrap().file_name().into_string().unwrap();
        truth["ns"][&kind] = last_number(link(&format!("ns/{kind}")).to_str().unwrap()).into();
    }
    truth
}
