//! The cgroups and files of the engines that need a daemon, laid out as they would lay them out.
//! The guests run the real Docker, containerd and kubelet.

use perfns_tests::{Recording, Scratch, assert_contains};
use serde_json::{Value, json};

use crate::host::{Host, long_id};
use crate::truth::includes;

const POD_UID: &str = "0f1e2d3c-1111-2222-3333-444455556666";

#[test]
fn docker_is_known_with_either_driver() {
    for cgroup in ["docker/ID", "system.slice/docker-ID.scope"] {
        check(
            cgroup,
            "var/lib/docker/containers/ID/config.v2.json",
            json!({ "Name": "/web", "Config": { "Image": "shop:1", "Labels": {} } }),
            json!({ "runtime": "docker", "container_name": "web", "image": "shop:1", "pod": null }),
        );
    }
}

#[test]
fn containerd_is_known_with_either_driver() {
    let systemd = "kubepods.slice/kubepods-podU_UID.slice/cri-containerd-ID.scope";
    for cgroup in ["kubepods/burstable/podUID/ID", systemd] {
        let file = "run/containerd/io.containerd.runtime.v2.task/k8s.io/ID/config.json";
        check(cgroup, file, containerd_spec("web", "shop-0"), in_pod("containerd"));
    }
}

#[test]
fn cri_o_is_known_with_either_driver() {
    let systemd = "kubepods.slice/kubepods-podU_UID.slice/crio-ID.scope/container";
    for cgroup in ["kubepods/besteffort/podUID/crio-ID", systemd] {
        let spec = json!({ "annotations": {
            "io.kubernetes.container.name": "web",
            "io.kubernetes.cri-o.ImageName": "shop:1",
            "io.kubernetes.pod.name": "shop-0",
            "io.kubernetes.pod.namespace": "prod",
        }});
        let file = "run/containers/storage/overlay-containers/ID/userdata/config.json";
        check(cgroup, file, spec, in_pod("cri-o"));
    }
}

#[test]
fn containers_that_lived_a_millisecond_are_known_though_their_cgroups_are_gone() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    scratch.burner("app", "inner");
    let ids: Vec<_> = (0..20).map(|index| long_id(&index.to_string())).collect();
    let script = ids.iter().map(|id| visit(&host, &format!("docker/{id}"), "./app 1"));
    let script = script.collect::<Vec<_>>().join("\n");
    let samples = scratch.record_too_late("-e cpu-clock -c 200000", &script).samples().of("inner");
    let mut seen: Vec<_> = samples.iter().map(|sample| &sample.json).collect();
    seen.dedup_by_key(|sample| (sample["pid"].clone(), sample["container"].clone()));
    assert!(seen.len() >= ids.len() / 2, "only {} containers have samples", seen.len());
    let mut later = ids.iter();
    for sample in seen {
        assert!(later.any(|id| sample["container"] == **id), "out of turn: {sample}");
    }
}

#[test]
fn the_innermost_container_wins_and_an_unknown_layout_keeps_its_path() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let id = long_id("inner");
    let cases = [
        ("inner", format!("lxc.payload.ci/system.slice/docker-{id}.scope"), id.as_str()),
        ("other", "machine.slice/systemd-nspawn@box.service/payload".into(), "box"),
        ("steps", "system.slice/web.service".into(), "web.service"),
        ("decoy", "batch/job7".into(), "null"),
    ];
    let script = cases.iter().map(|(tag, cgroup, _)| burn_in(&host, cgroup, tag));
    let samples = host.record("", &script.collect::<Vec<_>>().join("\n")).samples();
    for (tag, cgroup, container) in cases {
        assert_eq!(samples.of(tag).common("/container"), container);
        assert_eq!(samples.of(tag).common("/cgroup"), format!("/{}/{cgroup}", host.cgroup.name()));
    }
}

#[test]
fn readers_select_by_container_and_by_cgroup() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let recording = record_two_pods(&host);
    let (id, pod) = (long_id("inner"), format!("{}/inner", host.cgroup.name()));
    let full_path = host.cgroup.path().join("inner").display().to_string();
    let filters = [("container", "inner"), ("container", &id), ("container", &id[..12])];
    for (flag, value) in filters.into_iter().chain([("cgroup", &*pod), ("cgroup", &full_path)]) {
        let filter = format!("--{flag} {value}");
        let selected = recording.samples_with(&filter);
        assert_eq!(selected.common("/container"), id, "{filter}");
        assert_eq!(selected.of("inner").len(), recording.samples().of("inner").len());
        recording.read(&format!("export --format folded -o folded {filter}"));
        for text in [recording.read(&format!("report --stdio {filter}")), scratch.sh("cat folded")]
        {
            assert!(text.contains("hot_inner") && !text.contains("hot_other"), "{filter}:\n{text}");
        }
    }
}

#[test]
fn a_pod_selects_its_containers_by_name_and_namespace() {
    let scratch = Scratch::new();
    let (host, pod) = (Host::new(&scratch), scratch.unique_name());
    let script =
        [("inner", "prod"), ("other", "prod"), ("decoy", "test")].map(|(tag, namespace)| {
            let (id, mut spec) = (long_id(&format!("{pod}{tag}")), containerd_spec(tag, &pod));
            spec["annotations"]["io.kubernetes.cri.sandbox-namespace"] = namespace.into();
            scratch.write(
                &format!("run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json"),
                spec.to_string(),
            );
            burn_in(&host, &format!("podUID/{id}"), tag).replace(" 100)", " 500)")
        });
    for (flags, wanted) in [("", &["inner", "other"][..]), ("--container other", &["other"])] {
        let recording = host.record(&format!("--pod prod/{pod} {flags}"), &script.join("\n"));
        assert!(recording.samples().values("/container_name").iter().eq(wanted), "{flags}");
    }
    let missed = host.record(&format!("--pod staging/{pod}"), "true");
    assert_contains(&missed.messages, &format!("no pod called staging/{pod} ran"));
}

#[test]
fn report_sorts_by_container_pod_cgroup_mount_namespace_and_inner_pid() {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let recording = record_two_pods(&host);
    let report = recording.read("report --stdio --sort container,pod,cgroup,mntns,ns_pid,sym");
    for tag in ["inner", "other"] {
        let samples = recording.samples().of(tag);
        let row = report.lines().find(|row| row.contains(&format!("hot_{tag}"))).expect(&report);
        let mut rest = row;
        for field in ["/container_name", "/pod", "/cgroup", "/ns/mnt", "/ns_pid"] {
            let value = samples.common(field);
            assert_contains(rest, &value);
            rest = rest.split_once(&value).unwrap().1;
        }
    }
}

/// Runs a program in the cgroup, while `file` holds `content`.
#[track_caller]
fn check(cgroup: &str, file: &str, content: Value, mut wanted: Value) {
    let scratch = Scratch::new();
    let host = Host::new(&scratch);
    let id = long_id(&scratch.unique_name());
    let fill = |text: &str| {
        text.replace("U_UID", &POD_UID.replace('-', "_")).replace("UID", POD_UID).replace("ID", &id)
    };
    scratch.write(&fill(file), content.to_string());
    wanted["container"] = json!(id);
    let samples = host.record("", &burn_in(&host, &fill(cgroup), "inner")).samples();
    samples.of("inner").assert_all(&format!("it has {wanted}"), |s| includes(&s.json, &wanted));
}

/// The container `TAG` is in the pod `pod-TAG`, and below the cgroup `TAG`.
fn record_two_pods<'a>(host: &Host<'a>) -> Recording<'a> {
    let script = ["inner", "other"].map(|tag| {
        let id = long_id(tag);
        let file = format!("run/containerd/io.containerd.runtime.v2.task/k8s.io/{id}/config.json");
        host.scratch.write(&file, containerd_spec(tag, &format!("pod-{tag}")).to_string());
        host.scratch.burner(&format!("{tag}/app"), tag);
        visit(host, &format!("{tag}/{id}"), &format!("./contain {tag} /app 100"))
    });
    host.scratch.install_runtime();
    host.record("", &script.join("\n"))
}

fn containerd_spec(name: &str, pod: &str) -> Value {
    json!({ "annotations": {
        "io.kubernetes.cri.container-name": name,
        "io.kubernetes.cri.image-name": "shop:1",
        "io.kubernetes.cri.sandbox-name": pod,
        "io.kubernetes.cri.sandbox-namespace": "prod",
    }})
}

fn in_pod(runtime: &str) -> Value {
    json!({
        "runtime": runtime,
        "container_name": "web",
        "image": "shop:1",
        "pod": "shop-0",
        "pod_namespace": "prod",
    })
}

fn burn_in(host: &Host, cgroup: &str, tag: &str) -> String {
    host.scratch.burner(tag, tag);
    visit(host, cgroup, &format!("./{tag} 100"))
}

/// A script that makes a cgroup, runs the command in it, and removes it.
fn visit(host: &Host, cgroup: &str, command: &str) -> String {
    let folder = host.cgroup.path().join(cgroup).display().to_string();
    format!("mkdir -p {folder}; (echo 0 > {folder}/cgroup.procs; exec {command}); rmdir {folder}")
}
