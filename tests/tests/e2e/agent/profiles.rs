//! `/debug/pprof/profile`, with the real `go tool pprof`.

use perfns_tests::{Agent, Fixture, Run, Running, Scratch, Signal, assert_contains};
use prost::Message;

use super::Site;

const TOKEN: &str = "open-sesame";
const BEARER: &str = "--oauth2-bearer open-sesame";
const PROFILE: &str = "/debug/pprof/profile";

fn agent_with_token(site: &Site) -> Agent<'_> {
    site.scratch.sh(&format!("umask 077; echo {TOKEN} > token"));
    site.agent("-F 499 --token-file token")
}

#[track_caller]
fn status(agent: &Agent, curl_flags: &str, seconds: &str) -> String {
    agent.request(curl_flags, &format!("{PROFILE}?seconds={seconds}")).succeed()
}

#[test]
fn go_tool_pprof_reads_the_coming_seconds_with_filters_and_labels() {
    let site = Site::new();
    let agent = agent_with_token(&site);
    let id = "c0ffee00".repeat(8);
    let (container, plain) =
        (site.cgroup.child(&format!("docker-{id}.scope")), site.cgroup.child("plain"));
    let _workloads = [site.keep_burning(&container, "boxed"), site.keep_burning(&plain, "bare")];
    site.wait_for_names(&agent, "boxed");
    site.wait_for_names(&agent, "bare");
    site.burn("past");

    let pprof = |filter: &str| {
        let url = format!("http://anyone:{TOKEN}@{}{PROFILE}?seconds=3{filter}", agent.address());
        site.scratch.command("go").args(["tool", "pprof", "-timeout=60", "-traces", &url]).start()
    };
    let filters = [String::new(), format!("&container={id}"), format!("&cgroup=/{}", plain.name())];
    let [all, boxed, bare] =
        filters.map(|filter| pprof(&filter)).map(|pprof| pprof.succeed().stdout);
    let chains = |traces: &str| {
        ["boxed", "bare", "past"].map(|tag| traces.contains(&format!("outer_{tag}")))
    };
    assert_eq!(chains(&all), [true, true, false], "{all}");
    assert_eq!(chains(&boxed), [true, false, false], "{boxed}");
    assert_eq!(chains(&bare), [false, true, false], "{bare}");
    assert_contains(&boxed, &id[..12]);
}

#[test]
fn a_profile_needs_the_current_token() {
    let site = Site::new();
    let agent = agent_with_token(&site);
    for wrong in ["", "--oauth2-bearer open", "-u anyone:wrong", "-u open-sesame:"] {
        assert_eq!(status(&agent, wrong, "1"), "401", "{wrong}");
    }
    assert_eq!(status(&agent, BEARER, "1"), "200");
    site.scratch.sh("go tool pprof -raw body");

    site.scratch.write("token", "changed");
    agent.signal(Signal::HUP);
    agent.wait_for_log("reloaded", 1);
    assert_eq!(status(&agent, BEARER, "1"), "401");
    assert_eq!(status(&agent, "-u anyone:changed", "1"), "200");
    assert!(!agent.stop().stderr.contains(TOKEN));
}

#[test]
fn an_agent_without_a_token_serves_no_profile() {
    let site = Site::new();
    let agent = site.agent("");
    for offer in ["", BEARER, "-u anyone:"] {
        assert_eq!(status(&agent, offer, "1"), "403", "{offer}");
    }
}

#[test]
fn an_empty_or_public_token_is_pointed_out() {
    let site = Site::new();
    let check = || site.scratch.perfns("agent --check --token-file token").finish();
    site.scratch.sh("umask 077; echo > token");
    let empty = check();
    assert!(!empty.status.success());
    assert_contains(&empty.stderr, "empty");
    site.scratch.sh("echo secret > token; chmod 644 token");
    assert_contains(&check().stderr, "chmod");
}

#[test]
fn profiles_are_limited_in_length_and_in_number() {
    let site = Site::new();
    let agent = agent_with_token(&site);
    for seconds in ["0", "301", "-1", "soon", "99999999999999999999"] {
        assert_eq!(status(&agent, BEARER, seconds), "400", "{seconds}");
    }
    let long = format!("{PROFILE}?seconds=300");
    let requests: Vec<_> = (0..5).map(|_| agent.request(BEARER, &long).start()).collect();
    agent.wait_until("a refusal", || requests.iter().any(Running::has_exited));
    assert_eq!(requests.iter().map(Running::stdout).collect::<String>(), "429");
    assert_contains(&agent.get("/healthz"), "ok");

    drop(requests);
    agent.wait_until("abandoned requests to make room", || status(&agent, BEARER, "1") == "200");
}

#[test]
fn a_profile_has_source_lines_and_needs_no_segment() {
    let site = Site::new();
    let agent = agent_with_token(&site);
    site.scratch.install("lined", &Fixture::burner("lined").flags("-g"));
    let _workload =
        site.scratch.shell(&format!("{}; exec ./lined 9000000", site.cgroup.enter())).start();
    site.wait_for_names(&agent, "lined");
    // Another user's folder is one that the agent neither reads nor writes.
    site.scratch.sh("chown nobody history; mv history/lock lock");
    agent.wait_for_log("cannot write", 1);
    assert_eq!(status(&agent, BEARER, "1"), "200");
    let lines = site.scratch.sh("go tool pprof -top -lines body");
    let has =
        |function, file| lines.lines().any(|line| line.contains(function) && line.contains(file));
    assert!(
        has("hot_lined", "/workloads/spin.h:") && has("outer_lined", "/workloads/chain.h:"),
        "{lines}"
    );
}

#[test]
fn scrapes_that_follow_each_other_miss_nothing_and_suit_profile_stores() {
    let site = Site::new();
    site.scratch.sh(&format!("umask 077; echo {TOKEN} > token"));
    let agent = site.agent("-F 499 --token-file token -e cpu-clock,page-faults");
    let _workload = site.keep_burning(&site.cgroup, "scraped");
    site.wait_for_names(&agent, "scraped");
    // One curl asks for all, so that no check comes between them.
    let url = format!("http://{}{PROFILE}?seconds=1&threads=false", agent.address());
    site.scratch.sh(&format!("curl -sSf {BEARER} -o 0 '{url}' -o 1 '{url}' -o 2 '{url}'"));
    let profiles = ["0", "1", "2"].map(|name| Pprof::read(&site.scratch, name));
    for pair in profiles.windows(2) {
        assert_eq!(pair[0].time + pair[0].duration, pair[1].time);
    }
    let [start, end] = [profiles[0].time, profiles[2].time + profiles[2].duration];
    agent.stop();
    let recorded =
        site.scratch.history().samples().matching(|sample| {
            (start..end).contains(&sample.json["wall_time_ns"].as_i64().unwrap())
        });
    let served: i64 =
        profiles.iter().flat_map(|profile| &profile.samples).map(|sample| sample.values[0]).sum();
    // A segment has its own reading of the wall clock.
    assert!(
        served.abs_diff(recorded.len() as i64) <= 2 && served > 0,
        "{served} of {}",
        recorded.len()
    );

    let Pprof { types, mappings, strings, .. } = &profiles[0];
    assert_eq!(
        Vec::from_iter(types.iter().map(|it| &*strings[it.name as usize])),
        ["samples", "cpu", "page_faults"]
    );
    assert!(mappings.len() > 1 && mappings.iter().zip(1..).all(|(mapping, id)| mapping.id == id));
    assert!(["pid", "tid", "thread"].iter().all(|label| !strings.contains(&label.to_string())));
}

/// The fields of pprof's format that `go tool pprof` rounds, or renumbers.
#[derive(Message)]
struct Pprof {
    #[prost(message, repeated, tag = "1")]
    types: Vec<SampleType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Values>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(int64, tag = "9")]
    time: i64,
    #[prost(int64, tag = "10")]
    duration: i64,
}

#[derive(Message)]
struct SampleType {
    #[prost(int64, tag = "1")]
    name: i64,
}

#[derive(Message)]
struct Values {
    #[prost(int64, repeated, tag = "2")]
    values: Vec<i64>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64, tag = "1")]
    id: u64,
}

impl Pprof {
    fn read(scratch: &Scratch, file: &str) -> Self {
        scratch.sh(&format!("zcat < {file} > plain"));
        Self::decode(&*scratch.read("plain")).unwrap()
    }
}
