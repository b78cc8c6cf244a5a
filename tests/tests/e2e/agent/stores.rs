//! `--push-protocol`, against a stand-in for Pyroscope, and against a real Parca and Collector where
//! `PERFNS_PARCA` and `PERFNS_COLLECTOR` name them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use perfns_tests::{Agent, Collected, Collector, Run, Running, Scratch, Signal, assert_contains};
use serde_json::{Value, json};

use super::{QUICK, Site};
use crate::host::{Host, long_id};

fn start_parca(scratch: &Scratch, port: u16) -> Running {
    let program = std::env::var("PERFNS_PARCA").expect("this test needs PERFNS_PARCA");
    scratch.write(
        "parca.yaml",
        "object_storage: {bucket: {type: FILESYSTEM, config: {directory: ./data}}}",
    );
    // It would listen everywhere, and ask servers of others.
    let flags = "--debuginfod-upstream-servers= --profile-share-server=127.0.0.1:1";
    scratch.shell(&format!("exec {program} --http-address=127.0.0.1:{port} {flags} 2>&1")).start()
}

/// The sum of the values of these series in the last ten minutes.
fn in_parca(scratch: &Scratch, port: u16, query: &str) -> u64 {
    let times =
        "-d start=$(date -u -d -10min +%FT%TZ) -d end=$(date -u -d +1min +%FT%TZ) -d step=10s";
    let answer = scratch.sh(&format!("curl -sG {times} --data-urlencode 'query={query}' 127.0.0.1:{port}/api/profiles/query_range"));
    let answer: Value = serde_json::from_str(&answer).unwrap();
    let samples = answer["series"]
        .as_array()
        .into_iter()
        .flatten()
        .flat_map(|it| it["samples"].as_array().unwrap());
    samples.map(|sample| sample["value"].as_str().unwrap().parse::<u64>().unwrap()).sum()
}

fn in_folder(site: &Site, flags: &str) -> u64 {
    let report: Value = serde_json::from_str(
        &site.scratch.history().read(&format!("report --json -g none {flags}")),
    )
    .unwrap();
    report["events"][0]["period"].as_u64().unwrap()
}

fn wait_for_pushes(site: &Site, agent: &Agent) {
    site.wait_for_rotation(agent);
    agent.wait_until("the pushes", || site.scratch.sh("ls history/outbox").lines().count() <= 1);
}

#[test]
#[ignore = "needs PERFNS_PARCA"]
fn parca_has_what_three_folders_have_after_an_outage_a_kill_and_a_lost_answer() {
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (sites, flags) = (
        [(); 3].map(|()| Site::new()),
        format!("{QUICK} --off-cpu --push http://127.0.0.1:{port} --push-protocol parca"),
    );
    let run_briefly = |round: usize| {
        for (index, site) in sites.iter().enumerate() {
            site.scratch.burner("app", "pushed");
            let container = site.cgroup.child(&format!("lxc.payload.c{index}{round}"));
            site.scratch.sh(&format!("{}; ./app 100; sleep 0.1", container.enter()));
        }
    };
    let agents = sites.each_ref().map(|site| site.agent(&flags));
    run_briefly(0);
    for (site, agent) in sites.iter().zip(&agents) {
        site.wait_for_rotation(agent);
        agent.signal(Signal::KILL);
        agent.wait_until("its end", || agent.has_exited());
    }
    // The first that is sent seems not to have been answered.
    sites[0].scratch.sh("mkdir unsent; cp history/outbox/* unsent");
    let (scratch, _parca) = (&sites[0].scratch, start_parca(&sites[0].scratch, port));
    for round in 1..3 {
        let agents = sites.each_ref().map(|site| site.agent(&flags));
        run_briefly(round);
        sites.iter().zip(&agents).for_each(|(site, agent)| wait_for_pushes(site, agent));
        drop(agents.map(Agent::stop));
        scratch.sh("cp unsent/$(ls unsent | head -1) history/outbox");
    }
    for (site, name) in sites
        .iter()
        .enumerate()
        .flat_map(|(index, site)| (0..3).map(move |round| (site, format!("c{index}{round}"))))
    {
        let cpu =
            format!(r#"process_cpu:cpu:nanoseconds:cpu:nanoseconds:delta{{container="{name}"}}"#);
        assert_eq!(
            in_parca(scratch, port, &cpu),
            in_folder(site, &format!("-e cpu-clock --container {name}")),
            "{name}"
        );
        let waits = format!(
            r#"offcpu_time:offcpu_time:nanoseconds:offcpu_time:nanoseconds:delta{{container="{name}",waits_for="timer"}}"#
        );
        assert_eq!(
            in_parca(scratch, port, &waits),
            in_folder(site, &format!("--waits-for timer --container {name}")),
            "{name}"
        );
    }
    let wrong = scratch.perfns(&format!("agent --check --push http://127.0.0.1:{port}")).finish();
    assert_contains(&wrong.stderr, "push-protocol");
    scratch
        .perfns(&format!("agent --check --push http://127.0.0.1:{port} --push-protocol parca"))
        .succeed();
}

#[test]
#[ignore = "needs PERFNS_COLLECTOR"]
fn collector_takes_every_event() {
    let site = Site::new();
    let (scratch, collector) = (&site.scratch, Collector::start(&site.scratch, "http"));
    scratch.write("tenants.go", include_str!("../../../workloads/tenants.go"));
    scratch.sh("go build -o app tenants.go");
    let agent = site.agent(&format!(
        "{QUICK} --off-cpu --memory --push http://{} --push-label tenant",
        collector.address
    ));
    let container = site.cgroup.child("lxc.payload.shop");
    let workload = scratch
        .shell(&format!(
            "{}; head -c 32M /dev/zero | tail -c 32M >/dev/null; exec ./app 1h",
            container.enter()
        ))
        .start();
    let has = |name: &str| collector.samples().iter().any(|it| it.sample_type == name);
    agent.wait_until("the tasks", || has("task_wait"));
    drop(workload);
    wait_for_pushes(&site, &agent);
    assert_eq!(agent.metrics().value("perfns_refused_samples_total"), 0.0);
    agent.stop();

    let total = |name: &str| {
        let is_wanted =
            |it: &Collected| it.sample_type == name && it.attributes["service.name"] == "shop";
        collector.samples().into_iter().filter(is_wanted).map(|it| it.value).sum::<u64>()
    };
    let recorded = |event: &str| in_folder(&site, &format!("-e {event} --container shop"));
    let on_cpu = scratch
        .history()
        .samples_with("--container shop")
        .matching(|it| it.json["event"] == "cpu-clock")
        .len() as u64;
    let wanted = [
        ("samples", on_cpu),
        ("off_cpu", recorded("offcpu-time")),
        ("task_wait", recorded("task-wait")),
        ("memory", recorded("memory")),
    ];
    // It writes its file a moment after it has answered.
    perfns_tests::wait_until("the Collector's file", || {
        wanted.iter().all(|&(name, sum)| total(name) >= sum)
    });
    assert_eq!(wanted.map(|(name, _)| (name, total(name))), wanted);
    let is_named = |it: &Collected| {
        it.frames.iter().any(|frame| frame["name"].as_str().unwrap().starts_with("main."))
    };
    assert!(
        collector.samples().iter().any(|it| is_named(it) && it.attributes["tenant"].is_string())
    );
}

/// Answers Pyroscope's route, and no other. Returns its port, and the bodies that it takes.
fn stand_in() -> (u16, mpsc::Receiver<Vec<u8>>) {
    let (listener, (bodies, taken)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let port = listener.local_addr().unwrap().port();
    let answer = move |stream: std::net::TcpStream| {
        let mut reader = BufReader::new(&stream);
        let head = Vec::from_iter(
            reader.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()),
        );
        let mut body =
            vec![
                0;
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok())?
            ];
        reader.read_exact(&mut body).ok()?;
        let is_its = head[0].contains(" /push.v1.PusherService/Push ")
            && head.contains(&"content-type: application/proto".into());
        let status = if is_its && bodies.send(body).is_ok() { 200 } else { 404 };
        write!(&stream, "HTTP/1.1 {status} -\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
            .ok()
    };
    std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| _ = answer(stream)));
    (port, taken)
}

/// The fields with this number of a protobuf message whose fields all have lengths.
fn fields(mut message: &[u8], number: u8) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while let Some(&tag) = message.split_off_first() {
        let digits = message
            .split_off(..=message.iter().position(|byte| byte & 0x80 == 0).unwrap())
            .unwrap();
        let len = digits.iter().rev().fold(0, |len, byte| len << 7 | usize::from(byte & 0x7f));
        found.extend(message.split_off(..len).filter(|_| tag >> 3 == number));
    }
    found
}

fn labels_of(series: &[u8]) -> Vec<(String, String)> {
    let text = |pair, number| String::from_utf8_lossy(fields(pair, number)[0]).into_owned();
    fields(series, 1).into_iter().map(|pair| (text(pair, 1), text(pair, 2))).collect()
}

#[test]
fn a_wrong_protocol_keeps_the_segments_and_only_listed_labels_leave_the_host() {
    let (site, (port, bodies)) = (Site::new(), stand_in());
    let (scratch, push) = (&site.scratch, format!("--push http://127.0.0.1:{port}"));
    let refused = scratch.perfns(&format!("agent --check {push}")).finish();
    assert!(!refused.status.success() && refused.stderr.contains("push-protocol"), "{refused:?}");

    scratch.write("tenants.go", include_str!("../../../workloads/tenants.go"));
    scratch.sh("go build -o app tenants.go");
    let agent = site.agent(&format!("{QUICK} {push}"));
    let container = site.cgroup.child("lxc.payload.shop");
    scratch.sh(&format!("{}; ./app 1s", container.enter()));
    agent.wait_for_log("cannot push", 1);
    assert_contains(&agent.stop().stderr, "push-protocol");
    let agent =
        site.agent(&format!("{QUICK} {push} --push-protocol pyroscope --push-label tenant"));
    wait_for_pushes(&site, &agent);
    agent.stop();

    let mut keys = BTreeMap::new();
    for (index, series) in
        Vec::from_iter(bodies.try_iter()).iter().flat_map(|body| fields(body, 1)).enumerate()
    {
        keys.extend(labels_of(series));
        scratch.write(&format!("{index}.pprof"), fields(fields(series, 2)[0], 1)[0]);
    }
    assert_eq!([&keys["__name__"], &keys["service_name"]], ["process_cpu", "shop"]);
    assert!(keys.contains_key("label_tenant") && !keys.contains_key("label_route"), "{keys:?}");
    let top = scratch.sh("go tool pprof -top -unit=ns *.pprof; ! zcat *.pprof | grep -a /cart");
    assert_contains(&top, &format!(" of {}ns total", in_folder(&site, "")));
}

#[test]
fn a_pods_listed_labels_are_sent_though_it_has_gone_by_then() {
    let (scratch, (port, bodies)) = (Scratch::new(), stand_in());
    let host = Host::new(&scratch);
    let start = |flags: &str| {
        let flags = format!(
            "{QUICK} --cgroup {} --push http://127.0.0.1:{port} {flags}",
            host.cgroup.name()
        );
        Agent::start(&scratch, &mut host.perfns(&Agent::words(&flags)))
    };
    let [of_docker, of_cri_o, sandbox] = ["docker", "cri-o", "sandbox"].map(long_id);
    let labels = |team: &str| json!({ "app.example/team": team, "unlisted": "x" });
    let write_dockers = |id: &str, labels: Value| {
        let config = json!({ "Name": "/web", "Config": { "Labels": labels } });
        scratch
            .write(&format!("var/lib/docker/containers/{id}/config.v2.json"), config.to_string());
    };
    write_dockers(&of_docker, json!({ "io.kubernetes.sandbox.id": sandbox }));
    write_dockers(&sandbox, labels("red"));
    let write_cri_os = |id: &str, key: &str, value: &str| {
        let spec = json!({ "annotations": { format!("io.kubernetes.cri-o.{key}"): value } });
        scratch.write(
            &format!("run/containers/storage/overlay-containers/{id}/userdata/config.json"),
            spec.to_string(),
        );
    };
    write_cri_os(&of_cri_o, "SandboxID", &sandbox);
    write_cri_os(&sandbox, "Labels", &labels("blue").to_string());

    scratch.burner("app", "pushed");
    let agent = start("");
    for name in [format!("docker-{of_docker}.scope"), format!("crio-{of_cri_o}.scope")] {
        let container = host.cgroup.child(&name);
        scratch.sh(&format!("{}; ./app 200", container.enter()));
    }
    agent.stop();
    scratch.sh("rm -r var/lib/docker run/containers");
    let agent = start("--push-protocol pyroscope --push-label app.example/team");
    agent.wait_until("the pushes", || scratch.sh("ls history/outbox").lines().count() <= 1);
    agent.stop();
    let bodies = Vec::from_iter(bodies.try_iter());
    let mut sent =
        BTreeSet::from_iter(bodies.iter().flat_map(|body| fields(body, 1)).flat_map(labels_of));
    sent.retain(|(key, _)| key.starts_with("label_"));
    assert_eq!(
        sent,
        ["blue", "red"].map(|team| ("label_app_example_team".into(), team.into())).into()
    );
}
