//! `/healthz` and `/metrics`, with the real Prometheus.

use std::io::Read;
use std::net::TcpStream;
use std::time::Duration;

use perfns_tests::{Fixture, Run, Scratch, assert_contains, wait_for};
use serde_json::Value;

use super::{QUICK, Site};

const EXAMPLE: &str = include_str!("../../../../packaging/scrape/prometheus.yml");

/// Links `./prometheus` and `./promtool`. Installing Debian's package would start its service.
fn unpack_prometheus(scratch: &Scratch) {
    let unpack = r#"unpack() { cd "${2%/*}"; apt-get download "$3"; dpkg-deb -x ./*.deb "$2"; }"#;
    let root = Fixture::new(&format!("{unpack}; unpack"), "prometheus").build();
    scratch.sh(&format!("ln -s '{}'/usr/bin/prom* .", root.display()));
}

#[test]
fn the_metrics_follow_what_happens() {
    let site = Site::new();
    let agent = site.agent(QUICK);
    assert_eq!(agent.get("/healthz"), "ok\n");
    assert_eq!(agent.metrics().value("perfns_samples_total"), 0.0);

    site.scratch.burner("app", "counted");
    let script = format!("{}; exec ./app 200 pause", site.cgroup.enter());
    let workload = site.scratch.shell(&script).start().paused();
    for name in [
        "perfns_named_ratio",
        "perfns_threads",
        "perfns_thread_map_fill_ratio",
        "perfns_store_bytes",
        "perfns_segment_bytes",
        "perfns_segments",
        "process_cpu_seconds_total",
        "process_resident_memory_bytes",
        "process_open_fds",
    ] {
        agent.wait_until(name, || agent.metrics().value(name) > 0.0);
    }
    assert_eq!(agent.metrics().value("perfns_thread_map_entries"), 1.0);
    drop(workload);
    agent.wait_until("an empty map", || agent.metrics().value("perfns_thread_map_entries") == 0.0);
    agent.wait_until("the count to match the folder", || {
        agent.metrics().value("perfns_samples_total")
            == site.scratch.history().samples().len() as f64
    });
    let metrics = agent.metrics();
    for cause in ["samples", "side_band", "tracker_ring", "tracker_map", "disk"] {
        assert_eq!(metrics.value(&format!("perfns_lost_total{{cause=\"{cause}\"}}")), 0.0);
    }
}

#[test]
fn prometheus_accepts_the_example_and_scrapes_the_agent() {
    let site = Site::new();
    let (scratch, agent) = (&site.scratch, site.agent(QUICK));
    unpack_prometheus(scratch);
    site.burn("scraped");
    scratch.write("metrics", agent.metrics().0);
    scratch.write("example.yml", EXAMPLE);
    scratch.sh("./promtool check metrics < metrics; ./promtool check config example.yml");

    let job = EXAMPLE.replace("127.0.0.1:9464", &agent.address());
    scratch.write("job.yml", format!("global: {{ scrape_interval: 1s }}\n{job}"));
    let flags = "--config.file job.yml --storage.tsdb.path tsdb --web.listen-address 127.0.0.1:0";
    let server = scratch.shell(&format!("exec ./prometheus {flags}")).start();
    server.wait_until("Prometheus", || server.stderr().contains("Server is ready"));
    let address = wait_for("its address", || {
        let log = server.stderr();
        Some(log.split_once("\"Listening on\" address=")?.1.split_once('\n')?.0.to_owned())
    });
    server.wait_until("a scrape with samples", || {
        let query =
            format!("./promtool query instant -o json http://{address} 'perfns_samples_total > 0'");
        serde_json::from_str::<Value>(&scratch.sh(&query)).unwrap()[0]["metric"]["job"] == "perfns"
    });
}

#[test]
fn huge_and_silent_requests_are_cut_off() {
    let site = Site::new();
    let agent = site.agent("");
    let mut silent = TcpStream::connect(agent.address()).unwrap();
    let header = format!("-H 'Padding: {}'", "x".repeat(40_000));
    assert_eq!(agent.request(&header, "/healthz").finish().stdout, "431");
    assert_eq!(agent.request("", "/elsewhere").succeed(), "404");

    silent.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    silent.read_to_end(&mut Vec::new()).expect("the agent closes the connection");
    assert_contains(&agent.get("/healthz"), "ok");
}

#[test]
fn idle_connections_give_way_to_one_that_asks() {
    let site = Site::new();
    let agent = site.agent("");
    let mut idle: Vec<_> = (0..100).map(|_| TcpStream::connect(agent.address()).unwrap()).collect();
    assert_eq!(agent.get("/healthz"), "ok\n");

    // Had the answer waited for their time limit, the first 64 would all be closed.
    idle[63].set_nonblocking(true).unwrap();
    assert_eq!(idle[63].read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
}

#[test]
fn an_unknown_parameter_is_refused() {
    let site = Site::new();
    site.scratch.sh("umask 077; echo secret > token");
    let agent = site.agent("--token-file token");
    for path in [
        "/debug/pprof/profile?seconds=1&contaner=web",
        "/metrics?container=web",
        "/healthz?verbose",
    ] {
        assert_eq!(agent.request("-u any:secret", path).succeed(), "400", "{path}");
    }
}
