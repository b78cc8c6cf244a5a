//! Whatever is removed or replaced under the agent, it recovers or says that it is unhealthy.

use std::fs;

use perfns_tests::{Agent, Run, assert_contains};

use super::{QUICK, Site};

#[test]
fn a_cgroup_is_sampled_again_each_time_that_it_is_made() {
    let site = Site::new();
    let make = || {
        let slice = site.cgroup.child("slice");
        (slice.child("web.service"), slice)
    };
    let mut cgroups = make();
    let agent = site.scratch.start_agent(&cgroups.0, QUICK);
    for tag in ["before", "after", "kept"] {
        let workload = site.keep_burning(&cgroups.0, tag);
        site.wait_for_names(&agent, tag);
        drop((workload, cgroups));
        cgroups = make();
    }
    assert_eq!(agent.get("/healthz"), "ok\n");
}

#[test]
fn whatever_is_deleted_is_made_again() {
    let site = Site::new();
    let agent = site.agent("-F 499");
    site.burn("before");
    site.wait_for_names(&agent, "before");
    for (removal, tag) in [
        ("rm -r history/store", "after"),
        ("rm history/*.data history/lock", "kept"),
        ("mv history old", "other"),
    ] {
        site.scratch.sh(removal);
        site.burn(tag);
        site.wait_for_names(&agent, tag);
    }
    assert_eq!(agent.get("/healthz"), "ok\n");
    assert_contains(&site.scratch.agent_command(&site.cgroup, "").finish().stderr, "another agent");
    agent.stop();
    site.scratch.history().samples().assert_named("before");
}

#[test]
fn a_folder_or_store_that_cannot_be_used_makes_it_unhealthy_until_it_can() {
    let site = Site::new();
    let agent = site.agent(QUICK);
    for (folder, tag) in [("history/store", "before"), ("history", "after")] {
        // The agent may make the folder again in between.
        site.scratch
            .sh(&format!("until rm -r {folder} && (set -C; true > {folder}); do true; done"));
        wait_for_health(&agent, "503");
        assert_contains(&site.scratch.sh("cat body"), "is not a folder");
        site.scratch.sh(&format!("rm {folder}"));
        wait_for_health(&agent, "200");
        site.burn(tag);
        site.wait_for_names(&agent, tag);
    }
}

#[test]
fn it_is_unhealthy_once_the_selected_processes_have_exited() {
    let site = Site::new();
    let target = site.scratch.shell("echo paused; read go").start().paused();
    let agent = Agent::start(
        &site.scratch,
        &mut site.scratch.perfns(&Agent::words(&format!("-p {}", target.pid()))),
    );
    assert_eq!(agent.get("/healthz"), "ok\n");
    drop(target);
    wait_for_health(&agent, "503");
    assert_contains(&site.scratch.sh("cat body"), "have exited");
}

#[test]
fn processes_with_generated_code_hold_no_threads() {
    const PROCESSES: usize = 200;
    let site = Site::new();
    let agent = site.agent(QUICK);
    crate::jit::install_jit(&site.scratch);
    let script = format!(
        "{}; exec 3<&0; for each in $(seq {PROCESSES}); do ./contain image /jit anonymous map code run code 6 pause <&3 & done; wait",
        site.cgroup.enter()
    );
    let jits = site.scratch.shell(&script).start();
    jits.wait_until("all of them", || jits.stdout().lines().count() == PROCESSES);
    site.burn("after");
    site.wait_for_names(&agent, "after");

    let fetcher = site.scratch.sh(&format!("pgrep -P {}", agent.pid()));
    let entries =
        |folder| fs::read_dir(format!("/proc/{}/{folder}", fetcher.trim())).unwrap().count();
    assert!(entries("fd") > PROCESSES, "the perf maps are not being followed");
    agent.wait_until("the threads to end", || entries("task") < PROCESSES / 4);
}

#[track_caller]
fn wait_for_health(agent: &Agent, status: &str) {
    agent.wait_until(status, || agent.request("", "/healthz").succeed() == status);
}
