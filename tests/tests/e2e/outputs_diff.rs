//! `diff` of two recordings, and of two time ranges.

use perfns_tests::{Cgroup, Fixture, Run, Scratch, assert_contains};
use serde_json::{Value, json};

use crate::outputs_report::record_two_containers;

#[test]
fn functions_are_matched_across_builds_and_their_shares_normalised() {
    let scratch = Scratch::new();
    scratch.burner("first", "inner");
    scratch.install("rebuilt", &Fixture::burner("inner").flags("-O0 -static"));
    scratch.burner("new", "other");
    let counted = ["./first 300", "./rebuilt 300; ./new 300"].map(|script| {
        let samples = scratch.record("-g -e cpu-clock:u", script).samples();
        let in_outer = samples.matching(|sample| sample.stack().contains(&"outer_inner"));
        100.0 * in_outer.len() as f64 / samples.len() as f64
    });

    for (shown, counted) in shares(&scratch, "--children", "outer_inner").iter().zip(counted) {
        assert!(counted > 0.0 && (shown - counted).abs() < 0.01, "{shown} is not {counted}");
    }
    assert_eq!(shares(&scratch, "perf.data.old perf.data", "hot_other")[0], 0.0);
    let table = scratch.perfns("diff").succeed();
    assert!(
        table.lines().any(|row| row.ends_with("[.] hot_other") && row.contains(" +")),
        "{table}"
    );

    let svg = scratch.perfns("diff --flamegraph -").succeed();
    let title = |name| {
        svg.split("<title>")
            .find(|title| title.starts_with(name))
            .expect(name)
            .split_once('<')
            .unwrap()
            .0
    };
    assert_contains(title("hot_other"), "; +");
    assert_contains(title("hot_inner"), "; -");
}

#[test]
fn two_time_ranges_of_one_recording_are_compared() {
    let scratch = Scratch::new();
    scratch.burner("one", "inner");
    scratch.burner("two", "other");
    scratch.record("-e cpu-clock:u", "./one 200; date -u +%FT%T.%NZ >middle; ./two 800");
    let middle = scratch.sh("cat middle");
    let [before, after] =
        shares(&scratch, &format!("--a-until {middle} --b-since {middle}"), "hot_other");
    assert!(before < 10.0 && after > 80.0, "{before} {after}");
    let empty = scratch.perfns("diff --a-until 2001-01-01").finish();
    assert!(!empty.status.success() && empty.stderr.contains("no samples"), "{empty:?}");
}

/// A function's share in A and in B. It must have one row.
#[track_caller]
fn shares(scratch: &Scratch, flags: &str, symbol: &str) -> [f64; 2] {
    let changes: Value =
        serde_json::from_str(&scratch.perfns(&format!("diff --json {flags}")).succeed()).unwrap();
    let rows: Vec<_> =
        changes["rows"].as_array().unwrap().iter().filter(|row| row["symbol"] == symbol).collect();
    assert_eq!(rows.len(), 1, "{changes}");
    ["a_percent", "b_percent"].map(|key| rows[0][key].as_f64().unwrap())
}

#[test]
fn more_of_the_same_work_shows_in_cores() {
    let scratch = Scratch::new();
    scratch.burner("app", "inner");
    scratch.record("", "./app 50; sleep 2");
    scratch.record("", "./app 300");
    let changes: Value =
        serde_json::from_str(&scratch.perfns("diff --json --by-cores").succeed()).unwrap();
    let row = &changes["rows"][0];
    let [a, b] = ["a_cores", "b_cores"].map(|side| row[side].as_f64().unwrap());
    assert!(
        row["symbol"] == "hot_inner" && row["container"] == changes["containers"][0]["name"],
        "{row}"
    );
    assert!((0.005..0.03).contains(&a) && (0.1..1.05).contains(&b), "{row}");
    assert!(scratch.perfns("diff").succeed().contains("A cores  B cores"));
}

const JOB: &str = "import sys, time
def burn(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end: sorted(range(2000))
def parse(): burn(float(sys.argv[1]))
def render(): burn(0.4)
parse(); render()
";

#[test]
fn a_slower_job_fails_the_gate_with_its_cause_and_an_error_has_another_status() {
    let scratch = Scratch::new();
    scratch.write("job.py", JOB);
    for (name, seconds) in [("a", 0.4), ("again", 0.4), ("slow", 0.8)] {
        scratch.record("-g -F 999", &format!("exec /usr/bin/python3 -S job.py {seconds}"));
        scratch.sh(&format!("mv perf.data {name}"));
    }
    let gate = |words: &str| scratch.perfns(&format!("diff {words} --fail-above 20%")).finish();
    let statuses = [
        "a again",
        "a slow",
        "slow a",
        "a slow --focus render",
        "a slow --focus parse",
        "a missing",
    ];
    assert_eq!(statuses.map(|words| gate(words).status.code().unwrap()), [0, 1, 0, 0, 1, 2]);
    let said = gate("a slow").stdout;
    assert!(
        said.lines().any(|line| line.starts_with("# Cause: +0.") && line.contains("burn ← parse")),
        "{said}"
    );

    let changes: Value =
        serde_json::from_str(&scratch.perfns("diff a slow --children --json").succeed()).unwrap();
    let growth = |name: &str| {
        let row =
            changes["rows"].as_array().unwrap().iter().find(|row| row["symbol"] == name).unwrap();
        (
            row["b_seconds"].as_f64().unwrap() - row["a_seconds"].as_f64().unwrap(),
            row["significant"] == true,
        )
    };
    let [(parse, is_parse_significant), (render, is_render_significant)] =
        ["parse", "render"].map(growth);
    assert!((parse - 0.4).abs() < 0.08 && render.abs() < 0.08, "{parse} {render}");
    assert!(is_parse_significant && !is_render_significant);

    scratch.perfns("diff a slow -o changes.html").succeed();
    let script = "set('search', 'parse', 'input'); return [$('timeline').hidden, Math.round(10 * table('functions')[0][5])]";
    assert_eq!(scratch.explore_page("changes.html", script), json!([true, 4]));
}

#[test]
fn two_containers_of_one_recording_are_compared_and_one_that_is_not_there_is_an_error() {
    let scratch = Scratch::new();
    let cgroup = Cgroup::new(&scratch);
    let recording = record_two_containers(&scratch, &cgroup, "-g -e cpu-clock:u");
    let [before, after] = shares(&scratch, "--a-container aaaa --b-container bb*", "hot_other");
    assert!(before == 0.0 && after > 50.0, "{before} {after}");
    assert_contains(&recording.read("report --container a*a --focus ^hot_"), "hot_inner");
    for reader in ["report", "timeline", "script", "export -o out.svg"] {
        let failed = scratch.perfns(&format!("{reader} --container aaaa,cccc")).finish();
        assert!(!failed.status.success(), "{reader}");
        assert_contains(&failed.stderr, "no container matches cccc: choose among");
    }
}
