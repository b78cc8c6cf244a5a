//! Containers of real runtimes, by name.

use std::fs;

use perfns_tests::{Bundle, Run, Running, Scratch, Signal, assert_contains};
use serde_json::json;

use crate::host::Host;

const IMAGE: &str = "localhost/burners:1";
/// Until the test kills it.
const ENDLESS: &str = "9000000";

#[test]
fn a_runc_container_has_its_name() {
    check_plain("runc");
}

#[test]
#[ignore = "crun refuses hybrid cgroups: run this with --ignored where there is only v2"]
fn a_crun_container_has_its_name() {
    check_plain("crun");
}

#[test]
fn a_podman_container_has_its_id_name_and_image() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let podman = Podman::new(&host);
    let run = podman.run("web", "--cidfile id", "/inner 300");
    let samples = host.record("", &run).samples();
    samples.assert_named("inner");
    let id = scratch.sh("cat id");
    let wanted = [
        ("container", id.trim()),
        ("container_name", "web"),
        ("runtime", "podman"),
        ("image", IMAGE),
    ];
    for (field, value) in wanted {
        assert_eq!(samples.of("inner").common(&format!("/{field}")), value);
    }
}

#[test]
fn a_name_follows_a_runc_container_that_starts_later_and_restarts() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    check_following(&host, |name, tag| {
        let _bundle = bundle(&host, tag, ENDLESS);
        format!("runc --root run/runc delete --force {name}; {}", run_plain("runc", tag, name))
    });
}

#[test]
fn a_name_finds_a_container_that_is_slow_to_start() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let bundle = bundle(&host, "inner", ENDLESS);
    // runc makes the cgroup before this hook, and writes its state after it.
    bundle.configure(|config| {
        config["hooks"]["createRuntime"] =
            json!([{ "path": "/bin/sleep", "args": ["sleep", "5"] }]);
    });
    let name = format!("slow-{}", scratch.unique_name());
    let recorder = host.perfns(&format!("record --container {name}")).start();
    recorder.wait_until("its output", || scratch.path("perf.data").exists());
    let container = scratch.shell(&run_plain("runc", "inner", &name)).start();
    recorder.wait_until("its samples", || {
        scratch.recording().samples_so_far().tagged("inner").len() >= 20
    });
    host.cgroup.kill().unwrap();
    drop(container.finish());
    recorder.signal(Signal::INT);
    let samples = scratch.finish_recording(recorder).samples();
    assert_eq!(samples.of("inner").common("/container_name"), name);
}

#[test]
fn a_name_follows_a_podman_container_that_starts_later_and_restarts() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let podman = Podman::new(&host);
    check_following(&host, |name, tag| podman.run(name, "--replace", &format!("/{tag} {ENDLESS}")));
}

#[test]
fn report_says_which_container_was_throttled() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let (slow, _free) = (bundle(&host, "inner", "60"), bundle(&host, "other", "60"));
    // So small that it binds even where the CPUs are shared with much else.
    slow.configure(|config| {
        config["linux"]["resources"]["cpu"] = json!({ "quota": 2_000, "period": 100_000 });
    });
    let script = [run_plain("runc", "inner", "slow"), run_plain("runc", "other", "free")];
    let report = host.record("", &script.join("\n")).read("report --stdio");
    // A quota on the machine's own cgroup can throttle both.
    let throttled: Vec<_> = report.lines().filter(|line| line.contains("quota of 0.02")).collect();
    assert_eq!(throttled.len(), 1, "{report}");
    assert_contains(throttled[0], "slow was throttled");
}

fn check_plain(runtime: &str) {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let _bundle = bundle(&host, "inner", ENDLESS);
    // The runtime writes its files at a moment of its own, and removes them with the container.
    let script = run_plain(runtime, "inner", "job") + " || true";
    let recorder = host.perfns("record -- sh -ec").arg(script).start();
    recorder.wait_until("the container's name", || {
        let samples = scratch.recording().samples_so_far().tagged("inner");
        samples.len() >= 100 && samples.iter().any(|sample| sample.json["container"] == "job")
    });
    host.cgroup.kill().unwrap();
    let samples = scratch.finish_recording(recorder).samples();
    samples.assert_named("inner");
    for (field, value) in [("container", "job"), ("container_name", "job"), ("runtime", runtime)] {
        assert_eq!(samples.of("inner").common(&format!("/{field}")), value);
    }
}

/// `script(name, tag)` runs a container of that name that burns without end.
fn check_following(host: &Host, script: impl Fn(&str, &str) -> String) {
    let (scratch, name) = (host.scratch, format!("web-{}", host.scratch.unique_name()));
    let recorder = host.perfns(&format!("record --container {name}")).start();
    recorder.wait_until("its output", || scratch.path("perf.data").exists());
    let start = |name: &str, tag: &str| -> Running {
        let container = scratch.shell(&script(name, tag)).start();
        container.wait_until("its program", || is_burning(host, tag));
        container
    };
    for tag in ["inner", "other"] {
        let containers = [start(&format!("beside-{name}"), "decoy"), start(&name, tag)];
        recorder.wait_until("its samples", || {
            scratch.recording().samples_so_far().tagged(tag).len() >= 20
        });
        host.cgroup.kill().unwrap();
        containers.into_iter().for_each(|container| drop(container.finish()));
    }
    recorder.signal(Signal::INT);
    let samples = scratch.finish_recording(recorder).samples();
    assert!(samples.tagged("decoy").is_empty(), "another container was recorded");
    for tag in ["inner", "other"] {
        samples.assert_named(tag);
        assert_eq!(samples.of(tag).common("/container_name"), name);
    }
}

fn is_burning(host: &Host, tag: &str) -> bool {
    let listing =
        format!("find {} -name cgroup.procs -exec cat {{}} +", host.cgroup.path().display());
    let pids = host.scratch.shell(&listing).finish().stdout;
    let name = |pid| fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    pids.lines().any(|pid| name(pid).trim() == format!("t:{tag}"))
}

/// The bundle in the folder `TAG`. Its cgroup's name says nothing about the container.
fn bundle<'a>(host: &Host<'a>, tag: &str, milliseconds: &str) -> Bundle<'a> {
    host.scratch.sh(&format!("rm -rf {tag}"));
    let bundle = Bundle::new(host.scratch, tag, &["/app", milliseconds]);
    host.scratch.burner(&format!("{tag}/rootfs/app"), tag);
    let cgroup = format!("/{}/{tag}", host.cgroup.name());
    bundle.configure(|config| config["linux"]["cgroupsPath"] = json!(cgroup));
    bundle
}

fn run_plain(runtime: &str, folder: &str, name: &str) -> String {
    // crun takes a relative root to be inside the bundle.
    format!("{runtime} --root $PWD/run/{runtime} run --bundle {folder} {name}")
}

/// Podman with a store of its own, which has one image.
struct Podman<'a> {
    host: &'a Host<'a>,
}

impl<'a> Podman<'a> {
    const COMMAND: &'static str = "podman --root $PWD/var/lib/containers/storage \
        --runroot $PWD/run/containers --tmpdir $PWD/run/libpod \
        --runtime runc --cgroup-manager cgroupfs --events-backend none";

    fn new(host: &'a Host<'a>) -> Self {
        for tag in ["inner", "other", "decoy"] {
            host.scratch.burner(&format!("image/{tag}"), tag);
        }
        let import = format!("{} import --quiet image.tar {IMAGE}", Self::COMMAND);
        host.scratch.sh(&format!("tar -C image -cf image.tar .; {import}"));
        Self { host }
    }

    /// Podman's default limits are above what a confined machine may grant.
    fn run(&self, name: &str, flags: &str, program: &str) -> String {
        format!(
            "{} run --pull never --network none --cgroups no-conmon --cgroup-parent /{} \
            --ulimit nofile=1024 --ulimit nproc=1024 --name {name} {flags} {IMAGE} {program}",
            Self::COMMAND,
            self.host.cgroup.name()
        )
    }
}

impl Drop for Podman<'_> {
    fn drop(&mut self) {
        let script = format!("{} rm --all --force --time 0", Self::COMMAND);
        self.host.scratch.shell(&script).finish();
    }
}
