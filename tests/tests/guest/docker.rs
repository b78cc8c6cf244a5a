//! Debian's Docker.

use perfns_tests::{Run, Samples, assert_contains};

use crate::engine::Daemon;
use crate::machine::{GENTLY, Machine};

/// With an image for each of `tags`.
pub fn start_docker<'a>(machine: &'a Machine, driver: &str, tags: &[&str]) -> Daemon<'a> {
    let docker =
        Daemon::docker(machine, "exec", &format!("--exec-opt native.cgroupdriver={driver}"));
    load_images(machine, tags);
    docker
}

fn load_images(machine: &Machine, tags: &[&str]) {
    for tag in tags {
        machine.pack_burner(tag);
        machine.sh(&format!("docker load --input {tag}.tar"));
    }
}

#[track_caller]
fn assert_is_web(samples: &Samples) {
    samples.assert_chain("inner", &["main"]);
    let found =
        ["/container_name", "/image", "/runtime"].map(|field| samples.of("inner").common(field));
    assert_eq!(found, ["web", "localhost/inner:1", "docker"]);
}

#[test]
#[ignore = "needs a guest"]
fn run_is_recorded_with_its_container_and_no_other() {
    let machine = Machine::take();
    let _docker = start_docker(&machine, "systemd", &["inner", "decoy"]);
    let mut recorder =
        machine.start_client("docker run -i --rm --name web localhost/inner:1 600 pause").paused();
    machine.sh("docker run --rm localhost/decoy:1 600");
    recorder.resume();
    let recording = machine.finish_recording(recorder);
    machine.sh("docker rmi localhost/inner:1");

    let samples = recording.samples();
    assert_is_web(&samples);
    assert_contains(&samples.of("inner").common("/cgroup"), "/system.slice/docker-");
    assert!(samples.values("/comm").contains("docker"), "the client has no samples");
    assert_eq!(
        samples.matching(|sample| sample.json["runtime"] == "docker").common("/container_name"),
        "web"
    );
    assert!(!String::from_utf8_lossy(&recording.bytes()).contains("decoy"));
    assert_contains(&recording.messages, "also recorded docker's container web\n");
    assert!(!recording.messages.contains("cannot tell"), "{}", recording.messages);
}

#[test]
#[ignore = "needs a guest"]
fn a_container_has_its_first_samples_and_its_name_however_late_the_recorder_is() {
    let machine = Machine::take();
    let _docker = start_docker(&machine, "cgroupfs", &["inner"]);
    let recording = machine.record_too_late(
        &format!("{GENTLY} -g -m 32M"),
        "docker run --name web localhost/inner:1 300",
    );
    assert_is_web(&recording.samples());
    assert_contains(&recording.samples().of("inner").common("/cgroup"), "/docker/");
}

#[test]
#[ignore = "needs a guest"]
fn what_cannot_be_told_apart_or_is_left_out_is_said() {
    let machine = Machine::take();
    let _docker = start_docker(&machine, "cgroupfs", &["inner"]);
    let mut recorder = machine.start_client("docker run -i --rm localhost/inner:1 pause").paused();
    machine.sh("docker run --name twin localhost/inner:1");
    recorder.resume();
    let messages = machine.finish_recording(recorder).messages;
    assert_contains(&messages, "cannot tell whether docker or something else started");
    assert_contains(&messages, "twin: read the recording with --container");

    let detached = machine.record_client("docker run -di --name web localhost/inner:1 pause");
    assert_contains(&detached.messages, "record those with --container web");
    machine.write("script", "docker version");
    assert_contains(&machine.record_client("sh script").messages, "the command ran docker");
    let without_ebpf = machine.perfns("record --no-ebpf -- docker start twin").start().succeed();
    assert_contains(&without_ebpf.stderr, "only the client was recorded");
}

#[test]
#[ignore = "needs a guest"]
fn exec_restart_and_a_quota_are_followed_with_either_driver() {
    for driver in ["cgroupfs", "systemd"] {
        let machine = Machine::take();
        let _docker = start_docker(&machine, driver, &["inner"]);
        machine.sh("docker run -di --cpus 0.5 --name web localhost/inner:1 600 pause");
        let entered = machine.record_client("docker exec web /app 600");
        assert_is_web(&entered.samples());
        assert!(entered.samples().of("inner").iter().any(|sample| sample.json["ns_pid"] != 1));
        assert_contains(&entered.messages, "also recorded docker's container web");
        assert_contains(&entered.read("report --stdio"), "throttled");

        let recorder = machine.start("-g --container web");
        for rounds in 2..4 {
            machine.sh("docker restart --time 0 web");
            recorder.wait_until("its pause", || {
                machine.sh("docker logs web").lines().count() == rounds
            });
        }
        let samples = machine.stop(recorder).samples();
        assert_is_web(&samples);
        assert_eq!(samples.of("inner").values("/pid").len(), 2);
    }
}

#[test]
#[ignore = "needs a guest"]
fn an_engine_with_remapped_users_and_mounts_of_its_own_is_found_by_its_shim() {
    let machine = Machine::take();
    machine.write("ids", "daemon:100000:65536\n");
    let setup = r#"mkdir docker; exec unshare --mount sh -ec 'mount -t tmpfs -o mode=755 data docker
        for file in /etc/subuid /etc/subgid; do mount --bind ids $file; done; exec "$@"' sh"#;
    let _docker =
        Daemon::docker(&machine, setup, "--userns-remap daemon --exec-root $PWD/docker/run");
    load_images(&machine, &["inner"]);
    let recorder = machine.start("-g --container web");
    machine.sh("docker run --rm --name web localhost/inner:1 1000");
    assert_is_web(&machine.stop(recorder).samples());
}

#[test]
#[ignore = "needs a guest"]
fn a_remote_podman_is_a_client_too() {
    let machine = Machine::take();
    let podman = "podman --root $PWD/storage --storage-driver vfs --events-backend none --cgroup-manager cgroupfs --runtime runc";
    machine.pack_burner("inner");
    machine.sh(&format!("{podman} load --input inner.tar"));
    let service = format!("exec {podman} system service --time 0 unix:///run/podman.sock");
    let _podman =
        Daemon::start(&machine, &service, "test -S /run/podman.sock", "rm /run/podman.sock");
    let recording = machine
        .record_client("podman --url unix:///run/podman.sock run --rm --network none inner:1 600");
    recording.samples().assert_chain("inner", &["main"]);
    assert_eq!(recording.samples().of("inner").common("/image"), "localhost/inner:1");
    assert_contains(&recording.messages, "also recorded podman's container");
}
