//! `/debug/pprof/profile`, with the real `go tool pprof`.

use perfns_tests::{Agent, Fixture, Run, Running, Signal, assert_contains};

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
    site.scratch.sh("mv history/lock lock; chown nobody history");
    agent.wait_for_log("cannot write", 1);
    assert_eq!(status(&agent, BEARER, "1"), "200");
    let lines = site.scratch.sh("go tool pprof -top -lines body");
    assert_contains(&lines, "hot_lined spin.h:");
    assert_contains(&lines, "outer_lined chain.h:");
}
