//! `--push`, against a receiver that has the reference decoder.

use perfns_tests::{Agent, Fixture, Run, Running, Scratch, Signal, assert_contains, json_lines};
use serde_json::Value;

use super::{QUICK, Site};

const CERTIFICATES: &str = "key='-x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
    openssl req $key -keyout ca.key -out ca.pem -subj /CN=ca
    openssl req $key -keyout server.key -out server.pem -subj /CN=server -CA ca.pem -CAkey ca.key \
        -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";

fn start_receiver(scratch: &Scratch) -> Running {
    let install =
        r#"install() { /usr/bin/python3 -m pip install --quiet --target "$2" "$3"; }; install"#;
    let messages = Fixture::new(install, "opentelemetry-proto==1.46.2").build();
    scratch.sh(CERTIFICATES);
    scratch.write("headers", "Authorization: Bearer secret\r\n");
    scratch.write("receiver.py", include_str!("../../../workloads/otlp_receiver.py"));
    let receiver =
        scratch.command("/usr/bin/python3").arg("receiver.py").env("PYTHONPATH", messages).start();
    receiver.wait_until("its port", || scratch.path("port").exists());
    receiver
}

fn start_agent<'a>(site: &'a Site, trusted: &str, flags: &str) -> Agent<'a> {
    let url = format!("https://127.0.0.1:{}", site.scratch.sh("cat port"));
    let mut command =
        site.scratch.agent_command(&site.cgroup, &format!("{QUICK} --push {url} {flags}"));
    Agent::start(&site.scratch, command.env("SSL_CERT_FILE", trusted))
}

fn wait_for_empty_outbox(site: &Site, agent: &Agent) {
    site.wait_for_rotation(agent);
    agent.wait_until("the pushes", || site.scratch.sh("ls history/outbox").lines().count() <= 1);
}

#[test]
fn each_sample_arrives_once_and_named_over_an_outage_and_a_crash() {
    let site = Site::new();
    let (scratch, receiver) = (&site.scratch, start_receiver(&site.scratch));
    let id = "c0ffee00".repeat(8);
    let container = site.cgroup.child(&format!("docker-{id}.scope"));
    let burn = |tag: &str| {
        scratch.install(tag, &Fixture::burner(tag).flags("-g"));
        scratch.sh(&format!("{}; ./{tag} 200; sleep 0.2", container.enter()));
    };
    scratch.write("status", "503");
    let agent = start_agent(&site, "ca.pem", "--push-headers headers --off-cpu");
    burn("before");
    agent.wait_for_log("cannot push", 1);
    site.wait_for_names(&agent, "before");
    assert!(agent.metrics().value("perfns_push_backlog_segments") > 0.0);
    agent.signal(Signal::KILL);
    agent.wait_until("its end", || agent.has_exited());

    let agent = start_agent(&site, "ca.pem", "--push-headers headers --off-cpu");
    agent.wait_for_log("cannot push", 1);
    scratch.sh("rm status");
    burn("after");
    wait_for_empty_outbox(&site, &agent);
    assert_eq!(agent.metrics().value("perfns_unpushed_segments_total"), 0.0);
    assert!(!agent.stop().stderr.contains("secret"));

    let (pushed, recorded) = (json_lines(&receiver.stdout()), scratch.history().samples());
    let on_cpu = || pushed.iter().filter(|sample| sample["type"] == "samples");
    let count = recorded.matching(|sample| sample.json["event"] == "cpu-clock").len();
    assert_eq!(on_cpu().map(|sample| sample["value"].as_u64().unwrap()).sum::<u64>(), count as u64);
    for tag in ["before", "after"] {
        let sample: &Value =
            on_cpu().find(|sample| sample["frames"][0]["name"] == format!("hot_{tag}")).expect(tag);
        let caller = &sample["frames"][1];
        assert!(
            sample["container.id"] == *id
                && sample["service.name"] == id[..12]
                && sample["period"] == 2_004_008,
            "{sample}"
        );
        assert!(
            caller["profile.frame.type"] == "native"
                && caller["process.executable.build_id.gnu"].is_string(),
            "{caller}"
        );
        assert_contains(caller["line"].as_str().unwrap(), "/workloads/chain.h:");
    }
    let is_sleep =
        |sample: &Value| sample["type"] == "off_cpu" && sample["perfns.wait.reason"] == "sleep";
    assert!(pushed.iter().any(|sample| is_sleep(sample) && sample["frames"][0]["profile.frame.type"] == "kernel"));
}

#[test]
fn an_unknown_certificate_gets_nothing_and_a_refusal_is_counted_and_not_repeated() {
    let site = Site::new();
    let receiver = start_receiver(&site.scratch);
    let agent = start_agent(&site, "/etc/ssl/certs/ca-certificates.crt", "--push-headers headers");
    site.burn("refused");
    agent.wait_for_log("cannot push", 1);
    assert_contains(&agent.stop().stderr, "certificate");
    assert!(!receiver.stderr().contains("POST"));

    let agent = start_agent(&site, "ca.pem", "");
    wait_for_empty_outbox(&site, &agent);
    let refusals = receiver.stderr().matches("\" 401 ").count() as f64;
    assert!(refusals > 0.0 && refusals == agent.metrics().value("perfns_unpushed_segments_total"));
    assert_contains(&agent.stop().stderr, "401 Unauthorized");
    assert_eq!(receiver.stdout(), "");
}
