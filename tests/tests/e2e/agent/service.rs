//! What the systemd unit expects of the agent, checked without starting a service.

use std::collections::BTreeSet;
use std::os::unix::net::UnixDatagram;

use perfns_tests::{Agent, Scratch};

use super::{QUICK, Site};

const UNIT: &str = include_str!("../../../../packaging/perfns.service");

fn setting(key: &str) -> impl Iterator<Item = &'static str> {
    let values = UNIT.lines().filter_map(move |line| line.strip_prefix(key)?.strip_prefix('='));
    values.flat_map(str::split_whitespace)
}

/// A system call, or all those in a group such as `@system-service`.
fn expand(scratch: &Scratch, name: &str) -> Vec<String> {
    if !name.starts_with('@') {
        return vec![name.into()];
    }
    let group = scratch.sh(&format!("systemd-analyze syscall-filter {name}"));
    let members = group.lines().skip(1).map(str::trim).filter(|line| !line.starts_with('#'));
    members.flat_map(|member| expand(scratch, member)).collect()
}

#[test]
fn it_says_when_it_is_ready_alive_and_stopping() {
    let site = Site::new();
    let path = site.scratch.path("notify");
    let socket = UnixDatagram::bind(&path).unwrap();
    socket.set_nonblocking(true).unwrap();
    let mut command = site.scratch.agent_command(&site.cgroup, "");
    command.env("NOTIFY_SOCKET", path).env("WATCHDOG_USEC", "60000000");
    let agent = Agent::start(&site.scratch, &mut command);
    let has_said = |wanted: &str| {
        let mut message = [0; 256];
        let mut next = || socket.recv(&mut message).map(|length| message[..length].to_vec()).ok();
        std::iter::from_fn(&mut next).any(|text| text.trim_ascii() == wanted.as_bytes())
    };
    for wanted in ["READY=1", "WATCHDOG=1", "WATCHDOG=1"] {
        agent.wait_until(wanted, || has_said(wanted));
    }
    agent.stop();
    assert!(has_said("STOPPING=1"));
}

#[test]
fn it_names_a_container_with_only_the_units_capabilities_and_system_calls() {
    let site = Site::new();
    let scratch = &site.scratch;
    let kept = setting("CapabilityBoundingSet").map(|name| name.replace("CAP_", ",+"));
    let bounds = format!("--bounding-set=-all{}", kept.collect::<String>().to_lowercase());
    let wrapper = ["setpriv", "--no-new-privs", &bounds, "strace", "-Df", "-o", "calls"];
    let words = Agent::words(&format!("{QUICK} --cgroup {}", site.cgroup.name()));
    let agent = Agent::start(scratch, &mut scratch.perfns_under(&wrapper, &words));
    site.burn("bounded");
    // The container alone may be in the kernel for less than one period.
    site.run("head -c 64M /dev/urandom > /dev/null");
    site.wait_for_names(&agent, "bounded");
    site.wait_for_rotation(&agent);
    assert!(agent.metrics().value("process_open_fds") > 0.0);
    agent.stop();
    let samples = scratch.history().samples();
    samples.assert_chain("bounded", &["main"]);
    let kernel = samples.matching(|sample| sample.frames[0].kind == "kernel");
    kernel.assert_all("the kernel is named", |sample| {
        sample.frames.iter().any(|frame| frame.kind == "kernel" && frame.symbol.is_some())
    });

    let allowed: BTreeSet<_> =
        setting("SystemCallFilter").flat_map(|name| expand(scratch, name)).collect();
    let calls = scratch.sh(r"sed -nE 's/^[0-9]+ +(\w+)\(.*/\1/p' calls | sort -u");
    assert!(calls.contains("perf_event_open"), "{calls}");
    let refused: Vec<_> = calls.lines().filter(|call| !allowed.contains(*call)).collect();
    assert!(refused.is_empty(), "the unit would refuse {refused:?}");
}
