//! `watch` reports every kind of change, and nothing else.

use perfns_tests::{Cgroup, Run, Scratch, Signal, assert_contains, json_lines};
use serde_json::{Value, json};

use crate::truth::{
    assert_agrees, events, includes, logged, of_kind, start_changes, start_target, start_watching,
    with_changes,
};

#[test]
fn clone_and_clone3_give_the_childs_namespaces() {
    let steps = "fork { thread { } } clone mnt,uts,pid { fork { } } clone3 user,ipc,time,net { }";
    assert_eq!(of_kind(&watch(&with_changes(), steps), "fork").len(), 5);
}

#[test]
fn each_namespace_can_be_unshared() {
    let steps = "unshare mnt unshare uts unshare ipc unshare net unshare cgroup unshare uts,ipc
        thread { unshare mnt } fork { unshare user }";
    assert_eq!(of_kind(&watch(&with_changes(), steps), "unshare").len(), 8);
}

#[test]
fn pid_and_time_namespaces_are_unshared_for_children() {
    let events = watch(&with_changes(), "unshare pid unshare time fork { }");
    let (parent, child) = (&of_kind(&events, "unshare")[1]["ns"], of_kind(&events, "fork")[0]);
    for kind in ["pid", "time"] {
        assert_eq!(parent[format!("{kind}_for_children")], child["ns"][kind]);
        assert_ne!(parent[kind], child["ns"][kind]);
    }
    assert_eq!(child["ns_pid"], 1);
}

#[test]
fn setns_is_seen_by_namespace_file_and_by_pidfd() {
    let scratch = with_changes();
    let (_target, target) = start_target(&scratch);
    let steps = format!(
        "target {} fork {{ setns uts setns ipc setns net setns cgroup setns time setns mnt }}
        fork {{ setns pid fork {{ }} }} pidfd mnt,pid,net,uts,ipc,cgroup,time fork {{ }}",
        target["pid"]
    );
    let events = watch(&scratch, &steps);
    assert_eq!(of_kind(&events, "setns").len(), 8);
    assert_eq!(of_kind(&events, "fork")[3]["ns"], target["ns"]);
}

#[test]
fn chroot_moves_the_siblings_that_share_the_root_and_no_others() {
    let steps = "thread { unshare fs chroot jail0 } thread { chroot jail1 } note chroot";
    assert_eq!(of_kind(&watch(&with_changes(), steps), "chroot").len(), 3);
}

#[test]
fn pivot_root_moves_the_other_tasks_of_its_namespace_and_no_others() {
    let scratch = with_changes();
    scratch.sh("mkdir new");
    let steps = "clone mnt { fork { fork { pivot new } note pivot_root } note pivot_root }";
    assert_eq!(of_kind(&watch(&scratch, steps), "pivot_root").len(), 3);
}

#[test]
fn a_thread_is_seen_to_be_moved_by_one_that_is_not_selected() {
    let scratch = with_changes();
    let up = "../".repeat(16);
    let steps = format!("pause thread {{ chroot jail0 }} pause thread {{ chroot {up} }} pause");
    let mut workload = start_changes(&scratch, &steps);
    let watcher = start_watching(&scratch, &format!("-t {}", workload.pid()));
    for (index, root) in [scratch.path("jail0"), "/".into()].iter().enumerate() {
        workload.resume();
        workload.wait_for_pause();
        watcher.wait_until("the move", || events(&scratch).len() > index);
        let wanted = json!({ "event": "chroot", "tid": workload.pid(), "root": root });
        assert!(includes(&events(&scratch)[index], &wanted), "{:?}", events(&scratch));
    }
}

#[test]
fn a_cgroup_move_is_seen_in_every_thread() {
    let scratch = with_changes();
    let outer = Cgroup::new(&scratch);
    let inner = outer.child("inner");
    let [first, second] = [&outer, &inner].map(|cgroup| cgroup.path().display().to_string());
    let steps = format!(
        "cgroup {first}/cgroup.procs thread {{ cgroup {second}/cgroup.procs }} note cgroup"
    );
    let events = watch(&scratch, &steps);
    let moves = of_kind(&events, "cgroup");
    let paths: Vec<_> = moves.iter().map(|event| event["cgroup"].as_str().unwrap()).collect();
    assert_eq!(paths, [&outer, &inner, &inner].map(|cgroup| format!("/{}", cgroup.name())));
}

#[test]
fn a_rename_is_one_threads_and_an_exec_undoes_it() {
    let events = watch(&with_changes(), "rename first thread { rename second } exec");
    assert_eq!(of_kind(&events, "rename")[1]["old"]["comm"], "first");
}

#[test]
fn a_thread_that_execs_keeps_its_namespaces_and_takes_its_leaders_tid() {
    let events = watch(&with_changes(), "note exit thread { unshare uts exec unshare ipc }");
    let (thread, exec) = (of_kind(&events, "fork")[0], of_kind(&events, "exec")[1]);
    assert_eq!((&exec["old"]["tid"], &exec["tid"]), (&thread["tid"], &thread["pid"]));
}

#[test]
fn a_thread_is_followed_after_its_leader_has_exited() {
    let events = watch(&with_changes(), "orphan { unshare uts,fs chroot jail0 fork { } }");
    assert_eq!(of_kind(&events, "exit").len(), 3);
}

#[test]
fn calls_that_fail_or_change_nothing_give_no_event() {
    assert_eq!(watch(&with_changes(), "refused unshare fs chroot /").len(), 2);
}

#[test]
fn only_the_selected_tasks_appear() {
    let scratch = with_changes();
    let cgroup = Cgroup::new(&scratch);
    let steps = "pause fork { unshare uts exec } rename done pause";
    for is_by_pid in [true, false] {
        let [mut selected, mut other] = [(); 2].map(|()| start_changes(&scratch, steps));
        let (pid, folder) = (selected.pid(), cgroup.path().display().to_string());
        scratch.sh(&format!("rm -f events; echo {pid} > {folder}/cgroup.procs"));
        let selector = if is_by_pid { format!("-p {pid}") } else { format!("--cgroup {folder}") };
        let watcher = start_watching(&scratch, &selector);
        for workload in [&mut other, &mut selected] {
            workload.resume();
            workload.wait_for_pause();
        }
        watcher.signal(Signal::INT);
        watcher.succeed();
        assert_agrees(&events(&scratch), &logged(&selected.stdout()));
    }
}

#[test]
fn the_status_is_the_commands_and_events_go_to_standard_output() {
    let finished = Scratch::new().perfns("watch --json -- sh -c").arg("exit 7").finish();
    assert_eq!(finished.status.code(), Some(7), "{finished:?}");
    let kinds: Vec<_> = json_lines(&finished.stdout).iter().map(|e| e["event"].clone()).collect();
    assert_eq!(kinds, ["exec", "exit"]);
}

#[test]
fn text_shows_old_and_new_values() {
    let scratch = with_changes();
    scratch.perfns("watch -o events -- ./changes rename other chroot jail0").succeed();
    let text = scratch.sh("cat events");
    assert_contains(&text, "comm changes -> other");
    assert_contains(&text, &format!("root / -> {}", scratch.path("jail0").display()));
}

#[test]
fn an_exec_has_its_program_and_an_exit_its_status_or_signal() {
    let scratch = Scratch::new();
    scratch.sh("cp /bin/dash shell; ln -s shell link");
    let script = "./link -c 'exit 3'; ./link -c 'kill -USR1 $$'; true";
    let program = scratch.path("shell").display().to_string();
    let events = json_lines(&scratch.perfns("watch --json -- sh -c").arg(script).succeed());
    let ends =
        of_kind(&events, "exit").into_iter().map(|exit| json!([exit["status"], exit["signal"]]));
    assert_eq!(Value::from_iter(ends), json!([[3, null], [null, 10], [0, null]]));
    assert_eq!(of_kind(&events, "exec")[1]["program"], program);
    let text = scratch.perfns("watch -- sh -c").arg(script).succeed();
    for part in [&format!("program {program}"), "status 3\n", "signal 10 (SIGUSR1)"] {
        assert_contains(&text, part);
    }
}

#[test]
fn a_pivot_root_shows_the_new_roots_inode() {
    let scratch = with_changes();
    let [old, new] =
        ["/", "new"].map(|root| scratch.sh(&format!("mkdir -p new; stat --printf %i {root}")));
    let text = scratch.perfns("watch -- ./changes clone mnt { pivot new }").succeed();
    assert_contains(&text, &format!("root_inode {old} -> {new}"));
    assert!(!text.contains("/ -> /"), "{text}");
}

#[test]
fn a_move_in_either_hierarchy_shows_where_to() {
    let scratch = with_changes();
    let (unified, with_cpu) = (Cgroup::new(&scratch), Scratch::new());
    let with_cpu = Cgroup::with_cpu_controller(&with_cpu);
    let steps = [&unified, &with_cpu]
        .map(|cgroup| format!("cgroup {}/cgroup.procs", cgroup.path().display()));
    let text = scratch.perfns(&format!("watch -- ./changes {}", steps.join(" "))).succeed();
    let moves: Vec<_> = text.lines().filter(|line| line.contains(" cgroup ")).collect();
    assert_eq!(moves.len(), 2, "{text}");
    for (line, cgroup) in moves.into_iter().zip([unified, with_cpu]) {
        assert_contains(line, &format!("-> /{}", cgroup.name()));
    }
}

#[test]
fn a_thread_that_enters_the_selection_shows_where_to() {
    let scratch = Scratch::new();
    let cgroup = Cgroup::new(&scratch);
    let mut watch = scratch.perfns(&format!("watch --cgroup {} -- sh -c", cgroup.name()));
    assert_contains(
        &watch.arg(cgroup.enter()).succeed(),
        &format!("cgroup - -> /{}", cgroup.name()),
    );
}

/// The events of `./changes STEPS`, which must agree with its own log.
#[track_caller]
fn watch(scratch: &Scratch, steps: &str) -> Vec<Value> {
    let words = format!("watch --json -o events -- ./changes note exec {steps}");
    let finished = scratch.perfns(&words).start().succeed();
    let events = events(scratch);
    assert_agrees(&events, &logged(&finished.stdout));
    let closing = format!("perfns: {} events, 0 lost; the thread map went from ", events.len());
    assert_contains(&finished.stderr, &closing);
    events
}
