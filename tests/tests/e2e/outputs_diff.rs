//! `diff` of two recordings, and of two time ranges.

use perfns_tests::{Fixture, Run, Scratch, assert_contains};
use serde_json::Value;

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
