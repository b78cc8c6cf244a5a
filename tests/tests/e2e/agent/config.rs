//! The config file, and reloading it.

use perfns_tests::{Agent, Finished, Run, Scratch, Signal, assert_contains};

use super::Site;

fn check(scratch: &Scratch, config: &str, flags: &str) -> Finished {
    scratch.write("agent.toml", config);
    scratch.perfns(&format!("agent --check --offline --config agent.toml {flags}")).finish()
}

#[test]
fn a_mistake_is_refused_with_its_line() {
    let scratch = Scratch::new();
    for (mistake, mention) in [
        ("colour = 'red'", "colour"),
        ("rotate = 'soon'", "soon"),
        ("max-size = '-1G'", "-1G"),
        ("freq = 'fast'", "fast"),
        ("call-graph = 'guess'", "guess"),
        ("listen = '127.0.0.1'", "port"),
        ("dir = 'unclosed", "agent.toml"),
        ("max-age = '2d'", "duplicate"),
    ] {
        let checked = check(&scratch, &format!("# A comment\nmax-age = '1d'\n\n{mistake}\n"), "");
        assert!(!checked.status.success(), "{mistake} was accepted");
        assert_contains(&checked.stderr, "line 4");
        assert_contains(&checked.stderr, mention);
    }
}

#[test]
fn flags_override_the_file_key_by_key() {
    let scratch = Scratch::new();
    let settings = |config, flags| {
        let checked = check(&scratch, config, flags);
        assert!(checked.status.success(), "{}", checked.stderr);
        checked.stdout
    };
    let file = "rotate = '11s'\nmax-age = '3d'\nfreq = 7";
    let mixed = settings(file, "--rotate 13s -F 5");
    assert_eq!(mixed, settings("", "--rotate 13s -F 5 --max-age 3d"));
    assert_ne!(mixed, settings(file, ""));
    assert_ne!(mixed, settings("", "--rotate 13s -F 5"));
}

#[test]
fn the_example_shows_the_defaults() {
    let scratch = Scratch::new();
    let example = include_str!("../../../../packaging/agent.toml");
    let (defaults, _) = example.split_once("# The whole host").unwrap();
    let lines = defaults.lines().filter(|line| !line.starts_with("# "));
    let uncommented: Vec<_> = lines.map(|line| line.trim_start_matches('#')).collect();
    let spelled_out = check(&scratch, &uncommented.join("\n"), "").stdout;
    assert_contains(&spelled_out, "/var/lib/perfns");
    assert_eq!(spelled_out, check(&scratch, example, "").stdout);
}

#[test]
fn sighup_applies_a_good_file_and_keeps_the_settings_after_a_bad_one() {
    let site = Site::new();
    let scratch = &site.scratch;
    let reload = |agent: &Agent, config: &str, outcome: &str| {
        scratch.write("agent.toml", config);
        agent.signal(Signal::HUP);
        agent.wait_for_log(outcome, 1);
    };
    scratch.write("agent.toml", "event = 'cpu-clock'\nfreq = 250");
    let agent = site.agent("--config agent.toml");
    site.burn("before");
    reload(&agent, "event = 'cpu-clock'\nfreq = 500\nrotate = '1s'", "reloaded");
    site.burn("after");
    reload(&agent, "freq = 100\nrotate = 'never'", "reload failed");
    assert_contains(&agent.stderr(), "line 2");
    site.burn("kept");
    site.wait_for_rotation(&agent);
    agent.stop();

    let samples = scratch.history().samples();
    for (tag, period) in [("before", "4000000"), ("after", "2000000"), ("kept", "2000000")] {
        samples.assert_named(tag);
        assert_eq!(samples.of(tag).common("/period"), period, "{tag}");
    }
}

#[test]
fn a_reload_can_move_listen_to_another_address_with_the_same_port() {
    let site = Site::new();
    let scratch = &site.scratch;
    scratch.write("agent.toml", "listen = '127.0.0.1:9464'");
    // Every address of this network is on loopback.
    let isolated = ["unshare", "-n", "sh", "-ec", r#"ip link set lo up; exec "$@""#, "sh"];
    let words = format!("agent --dir history --config agent.toml --cgroup {}", site.cgroup.name());
    let agent = Agent::start(scratch, &mut scratch.perfns_under(&isolated, &words));
    let health = || {
        scratch
            .shell(&format!("nsenter -n -t {} curl -sf http://127.0.0.2:9464/healthz", agent.pid()))
            .finish()
            .stdout
    };
    assert_eq!(health(), "");

    for (address, outcome) in [("0.0.0.0", "reloaded"), ("192.0.2.1", "reload failed")] {
        scratch.write("agent.toml", format!("listen = '{address}:9464'"));
        agent.signal(Signal::HUP);
        agent.wait_for_log(outcome, 1);
        assert_eq!(health(), "ok\n", "{address}");
    }
}

#[test]
fn check_prints_a_config_file_that_gives_the_same_settings() {
    let scratch = Scratch::new();
    scratch.sh("umask 077; echo secret > token");
    let flags = "--rotate 90s --max-size 1500M --listen 127.0.0.1:1 --token-file token --container a,b -e cpu-clock:u,cs -c 5000000 --call-graph dwarf -C 0 -m 8 --tier tracepoints";
    let printed = check(&scratch, "", flags).stdout;
    assert_contains(&printed, "max-size = \"1500M\"\n");
    assert!(!printed.contains("secret"));
    assert_eq!(check(&scratch, &printed, "").stdout, printed);
}
