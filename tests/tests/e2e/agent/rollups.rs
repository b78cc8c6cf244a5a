//! The sums of a long history, which must say what its segments say.

use perfns_tests::{assert_contains, json_lines};
use serde_json::{Value, json};

use super::Site;

/// From the last hour of a day, through the next day, into a third.
fn minutes() -> impl Iterator<Item = usize> {
    (23 * 60..50 * 60).step_by(9)
}

fn make_history(site: &Site) {
    let agent = site.agent("-F 199 --rotate 300ms --off-cpu");
    let containers =
        ["web", "db"].map(|tag| (tag, site.cgroup.child(&format!("lxc.payload.{tag}"))));
    let workloads = containers.each_ref().map(|(tag, cgroup)| site.keep_burning(cgroup, tag));
    agent.wait_for_segments(site.scratch.segments().len() + 6);
    drop(workloads);
    agent.stop();
    let scratch = &site.scratch;
    scratch.spread_segments(&scratch.finished_segments(), minutes());
    scratch.sum_up_until(&site.cgroup, "20260101T2305Z-5m.sums");
}

#[test]
fn rollups_give_the_segments_figures_and_a_damaged_or_stale_one_costs_only_time() {
    let site = Site::new();
    make_history(&site);
    let scratch = &site.scratch;
    let read = |words: &str| {
        scratch
            .history()
            .read(&format!("{words} --since 2026-01-01T23:20Z --until 2026-01-03T01:30Z"))
    };
    let figures = || {
        let folded = [
            "",
            "-e offcpu-time --container w*",
            "--focus ^middle_db$",
            "--ignore hot_ --comm t:*",
        ];
        let mut report: Value = serde_json::from_str(&read("report --json -g none")).unwrap();
        // Rows of equal weight come in any order.
        for event in report["events"].as_array_mut().unwrap() {
            event["rows"].as_array_mut().unwrap().sort_by_key(Value::to_string);
        }
        let report =
            ["samples", "elapsed_ns", "times", "cpu_limits", "events"].map(|it| report[it].clone());
        (report, folded.map(|flags| read(&format!("export -f folded -o - {flags}"))))
    };
    let from_rollups = figures();
    assert!(from_rollups.1[2].contains("hot_db") && !from_rollups.1[2].contains("hot_web"));

    scratch.sh("mv history/index sums");
    assert_eq!(figures(), from_rollups);
    scratch.sh("cp -a sums history/index; cd history/index; for file in *-1d.sums *T05*.sums; do echo >> $file; done");
    assert_eq!(figures(), from_rollups);

    // With these samples out of reach, only rollups can give the same.
    scratch.sh("rm -r history/index; cp -a sums history/index
        for file in history/20260102T1*.data; do dd if=/dev/zero of=$file bs=200 count=1 conv=notrunc; done");
    assert_eq!(figures(), from_rollups);
    scratch.sh("rm history/20260102T1*.data");
    let fewer = figures();
    scratch.sh("rm -r history/index");
    assert!(fewer != from_rollups && fewer == figures());
}

#[test]
fn a_long_page_and_profile_have_the_totals_of_the_timeline() {
    let site = Site::new();
    make_history(&site);
    let (scratch, until) = (&site.scratch, "--until 2026-01-04 --container web");
    let steps = json_lines(&scratch.history().read(&format!("timeline --json {until}")));
    let total: u64 = steps.iter().map(|step| step["total_ns"].as_u64().unwrap()).sum();

    scratch.history().read(&format!("export -o long.pprof {until}"));
    assert_contains(
        &scratch.sh("go tool pprof -top -sample_index=cpu -unit=ns long.pprof"),
        &format!(" of {total}ns total"),
    );
    scratch.history().read(&format!("export -o long.html {until}"));
    let script = "const data = JSON.parse($('data').textContent), cpu = data.series[0];
        const sum = cells => cells.unit * cells.amounts.reduce((a, b) => a + b);
        drag(0.4, 0.6);
        return [sum(cpu.stacks), sum(cpu.loads), data.blocks.length < 30, data.steps.length > 300, top()];";
    assert_eq!(
        scratch.explore_page("long.html", script),
        json!([total, total, true, true, "hot_web"])
    );
}

#[test]
fn the_timeline_marks_starts_and_ends_but_not_a_container_that_was_there() {
    let site = Site::new();
    let old = site.cgroup.child("lxc.payload.old");
    let workload = site.keep_burning(&old, "old");
    workload.wait_until("its start", || old.cpu_seconds() > 0.0);
    let agent = site.agent(super::QUICK);
    let brief = site.cgroup.child("lxc.payload.brief");
    site.scratch.sh(&format!("{}; ./old 100; ./old 100", brief.enter()));
    site.wait_for_rotation(&agent);
    agent.stop();
    for step in ["", "--step 1d"] {
        let rows = json_lines(&site.scratch.history().read(&format!("timeline --json {step}")));
        assert!(
            rows.iter().all(|row| row["container_name"] == "brief" || row["marks"].is_null()),
            "{rows:?}"
        );
        let text = site.scratch.history().read(&format!("timeline {step}"));
        let marks = text.lines().filter_map(|line| line.split_once('◆')?.1.trim().split_once(' '));
        assert_eq!(
            Vec::from_iter(marks.map(|(_, mark)| mark)),
            ["brief started", "brief ended"],
            "{text}"
        );
    }
}
