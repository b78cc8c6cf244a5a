//! What happened, and when: the timeline of an agent's folder, in a shell and over HTTP.

use std::collections::BTreeMap;

use perfns_tests::{Agent, Run, assert_contains, binary, json_lines};
use serde_json::{Value, json};

use super::{QUICK, Site};

/// Of each container, by its name.
fn core_seconds(timeline: &str) -> BTreeMap<String, f64> {
    let mut sums = BTreeMap::new();
    for row in json_lines(timeline) {
        let seconds = row["cores"].as_f64().unwrap() * row["recorded_ns"].as_f64().unwrap() / 1e9;
        *sums.entry(row["container_name"].as_str().unwrap_or("host").into()).or_default() +=
            seconds;
    }
    sums
}

fn with_token(site: &Site) -> Agent<'_> {
    site.scratch.sh("umask 077; echo secret > token");
    site.agent(&format!("{QUICK} --token-file token"))
}

#[test]
fn a_spike_is_found_by_two_commands_and_on_the_page() {
    let site = Site::new();
    let (scratch, agent) = (&site.scratch, with_token(&site));
    let cgroups =
        ["web", "cache", "worker"].map(|name| site.cgroup.child(&format!("lxc.payload.{name}")));
    let steady = [("web", 0), ("cache", 1), ("polls", 2)]
        .map(|(tag, index)| site.keep_burning(&cgroups[index], tag));
    scratch.burner("spike", "spike");
    agent.wait_for_segments(scratch.segments().len() + 6);
    scratch.sh(&format!("{}; ./spike 1500", cgroups[2].enter()));
    agent.wait_for_segments(scratch.segments().len() + 3);
    drop(steady);
    assert_eq!(agent.request("-u any:secret", "/").succeed(), "200");
    agent.stop();

    let text = scratch.history().read("timeline");
    let largest = text.lines().find(|line| line.starts_with('▲')).expect(&text);
    assert!(largest.contains(": worker took") && largest.ends_with("for hot_spike"), "{text}");
    let run = |command: &str| {
        let line = text.lines().find_map(|line| {
            line.strip_prefix("  perfns-user ").filter(|it| it.starts_with(command))
        });
        let output = scratch.sh(&format!("{} {} --json", binary().display(), line.expect(&text)));
        serde_json::from_str::<Value>(&output).unwrap()
    };
    let rows = run("report")["events"][0]["rows"].clone();
    let own_share = |row: &&Value| row["self_percent"].as_f64().unwrap() as u64;
    let hottest = rows.as_array().unwrap().iter().max_by_key(own_share).unwrap();
    assert!(hottest["symbol"] == "hot_spike" && hottest["container"] == "worker", "{hottest}");
    assert!(own_share(&hottest) >= perfns_tests::real_or_emulated(60, 40), "{hottest}");
    let change = run("diff")["rows"][0].clone();
    assert!(change["symbol"] == "hot_spike" && change["b_cores"].as_f64() > Some(0.2), "{change}");

    let accounted = cgroups[2].cpu_seconds();
    let sampled = core_seconds(&scratch.history().read("timeline --json"))["worker"];
    assert!((sampled / accounted - 1.0).abs() < 0.1, "{sampled} s against {accounted} s");

    scratch.sh("mv body page.html");
    let script = r"const load = share => parseFloat(tip('timeline', 48 + share * ($('timeline').clientWidth - 48), 20).match(/[\d.]+ cores: worker/) ?? 0);
        const loads = [...Array(100).keys()].map(step => load(step / 100));
        const peak = loads.indexOf(Math.max(...loads)) / 100;
        drag(peak, peak + 0.004);
        return [top(), tip('flames', 5, 27).split('\n')[0]];";
    assert_eq!(scratch.explore_page("page.html", script), json!(["hot_spike", "worker"]));
}

#[test]
fn indices_say_what_the_samples_say_and_are_made_for_segments_that_lack_them() {
    let site = Site::new();
    let (scratch, agent) = (&site.scratch, site.agent(QUICK));
    let cgroup = site.cgroup.child("lxc.payload.web");
    let workload = site.keep_burning(&cgroup, "web");
    site.burn("other");
    agent.wait_for_segments(3);
    drop(workload);
    agent.stop();
    let (segments, indices) =
        (scratch.finished_segments(), || scratch.sh("find history/index -size +0 -name '*.index'"));
    // The next agent records more time.
    let until = scratch.sh("date +%s.%N");
    let timeline = |flags: &str| {
        scratch.history().read(&format!("timeline --json --step 1d --until {until} {flags}"))
    };
    scratch.sh("rm -r history/index");
    let from_samples = [timeline(""), timeline("--container web")];

    scratch.sh("mkdir -m 700 history/index; echo old > history/index/gone.index");
    let agent = site.agent("");
    let is_indexed = |segment: &String| {
        indices().contains(&segment.replace("history/", "").replace(".data", ""))
    };
    agent.wait_until("the indices", || segments.iter().all(is_indexed));
    agent.stop();
    assert!(!indices().contains("gone"));
    scratch.sh("for index in history/index/*; do break; done; echo damaged >> $index");
    assert_eq!([timeline(""), timeline("--container web")], from_samples);
    // With these samples out of reach, only indices can give the same.
    scratch.sh(&format!(
        "for file in {}; do dd if=/dev/zero of=$file bs=200 count=1 conv=notrunc; done",
        segments[1..].join(" ")
    ));
    assert_eq!([timeline(""), timeline("--container web")], from_samples);
    assert_contains(&from_samples[1], r#""top_symbol":"hot_web""#);
}

#[test]
fn the_past_is_served_behind_the_token_and_within_limits() {
    let site = Site::new();
    let (scratch, agent) = (&site.scratch, with_token(&site));
    site.burn("early");
    let between = scratch.sh("date +%s.%N");
    site.burn("late");
    site.wait_for_names(&agent, "late");
    let get = |path: &str| {
        assert_eq!(agent.request("", path).succeed(), "401", "{path}");
        agent.request("-u any:secret", path).succeed()
    };
    for (time, wanted, other) in
        [("until", "hot_early", "hot_late"), ("since", "hot_late", "hot_early")]
    {
        for (route, reader) in
            [("/debug/pprof/profile", "go tool pprof -top"), ("/timeline", "cat"), ("/", "cat")]
        {
            assert_eq!(get(&format!("{route}?{time}={}", between.trim())), "200");
            let text = scratch.sh(&format!("{reader} body"));
            assert!(text.contains(wanted) && !text.contains(other), "{route}: {text}");
        }
    }
    for route in ["/", "/timeline", "/debug/pprof/profile"] {
        assert_eq!(get(&format!("{route}?since=2001-01-01&until=2001-01-02")), "200", "{route}");
    }
    agent.wait_for_segments(1);
    scratch.sh(&format!("truncate -s 300M {}", scratch.finished_segments()[0]));
    for (path, fix) in [
        ("/?since=soon", "such as 10m"),
        ("/timeline?since=1m&until=2m", "not before"),
        ("/timeline?step=1ms", "longer step"),
        ("/timeline?seconds=1", "no other parameter"),
        ("/debug/pprof/profile?seconds=1&since=1m", "or else since"),
        ("/?since=1h", "shorter"),
    ] {
        assert_eq!(get(path), "400", "{path}");
        assert_contains(&scratch.sh("cat body"), fix);
    }
}
