//! A kubelet on containerd. Its pods are static and on the host's network, so it needs no cluster.

use perfns_tests::{Agent, Run, Samples, Signal, binary, json_lines};
use serde_json::{Value, json};

use crate::engine::Daemon;
use crate::machine::Machine;

const DAEMONSET: &str = include_str!("../../../../packaging/kubernetes/daemonset.yaml");
const DOCKERFILE: &str = include_str!("../../../../packaging/kubernetes/Dockerfile");
/// The kubelet refuses 127.0.0.1, so the guest's loopback device gets this one too.
const NODE_ADDRESS: &str = "192.0.2.1";

fn start_kubelet(machine: &Machine) -> Daemon<'_> {
    machine.sh("install -D /bin/busybox pause/sleep; mkdir -p pods /var/log");
    machine.pack_image("pause", &["/sleep", "1d"]);
    machine.pack_burner("inner");
    machine.sh("for image in *.tar; do ctr -n k8s.io images import $image; done");
    let config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "staticPodPath": machine.path("pods"),
        "cgroupDriver": "systemd",
        "enableServer": false,
        "healthzPort": 0,
        "authentication": { "webhook": { "enabled": false } },
        "authorization": { "mode": "AlwaysAllow" },
        "makeIPTablesUtilChains": false,
        "resolvConf": "",
    });
    machine.write("kubelet.json", config.to_string());
    let script = format!(
        "ip address replace {NODE_ADDRESS}/32 dev lo
        exec kubelet --config kubelet.json --root-dir $PWD/kubelet --hostname-override node --node-ip {NODE_ADDRESS}"
    );
    Daemon::start(machine, &script, "true", "")
}

/// The kubelet adds `-node` to its name.
fn add_pod(machine: &Machine, (namespace, name): (&str, &str), mut spec: Value) {
    spec["hostNetwork"] = true.into();
    spec["containers"][0]["imagePullPolicy"] = "Never".into();
    let metadata = json!({ "name": name, "namespace": namespace, "labels": { "team": name } });
    let pod = json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec });
    machine.write(&format!("pods/{namespace}-{name}.json"), pod.to_string());
}

/// Its quota leaves time for the kubelet.
fn add_shop(machine: &Machine, namespace: &str) {
    let web = json!({
        "name": "web",
        "image": "localhost/inner:1",
        "args": ["6000000"],
        "resources": { "limits": { "cpu": "200m" } },
    });
    add_pod(machine, (namespace, "shop"), json!({ "containers": [web] }));
}

#[track_caller]
fn assert_is_shop(samples: &Samples) {
    samples.assert_chain("inner", &["main"]);
    let fields = ["/pod", "/pod_namespace", "/container_name", "/image", "/runtime"];
    let found = fields.map(|field| samples.of("inner").common(field));
    assert_eq!(found, ["shop-node", "prod", "web", "localhost/inner:1", "containerd"]);
}

/// With no network, the base image is made from the few of Debian's files that are needed.
fn build_image(machine: &Machine) {
    let _docker = Daemon::docker(machine, "exec", "--containerd /run/containerd/containerd.sock");
    machine.write("context/Dockerfile", DOCKERFILE);
    machine.sh(&format!(
        "install -D {} context/bin/perfns-user; install -D /bin/sh base/bin/sh
        cp --parents /etc/ssl/certs/ca-certificates.crt base",
        binary().display()
    ));
    machine.install_libraries("base", "context/bin/perfns-user");
    machine.sh("tar -c -C base . | docker import - debian:stable-slim
        docker build --tag localhost/perfns:1 context
        docker save --output perfns.tar localhost/perfns:1");
}

#[test]
#[ignore = "needs a guest"]
fn the_daemonsets_pod_names_another_pods_functions() {
    let machine = Machine::take();
    let _containerd = Daemon::containerd(&machine);
    build_image(&machine);
    machine.write("daemonset.yaml", DAEMONSET);
    let as_json =
        "import json, yaml; print(json.dumps(next(yaml.safe_load_all(open('daemonset.yaml')))))";
    let mut spec = json_lines(&machine.sh(&format!(r#"/usr/bin/python3 -c "{as_json}""#)))[0]["spec"]["template"]["spec"].take();
    spec["containers"][0]["image"] = "localhost/perfns:1".into();
    // Without a cluster, a pod has no address in its status, and can have no secret.
    spec["containers"][0]["env"] = json!([{ "name": "POD_IP", "value": NODE_ADDRESS }]);
    machine.sh("mkdir secret; umask 077; echo open-sesame > secret/token");
    let mut volumes = spec["volumes"].as_array_mut().unwrap().iter_mut();
    *volumes.find(|volume| volume["secret"].is_object()).unwrap() =
        json!({ "name": "token", "hostPath": { "path": machine.path("secret") } });
    add_pod(&machine, ("perfns", "perfns"), spec);
    add_shop(&machine, "prod");

    let kubelet = start_kubelet(&machine);
    let get = |path: &str| {
        machine
            .shell(&format!(
                "curl -sf --oauth2-bearer open-sesame http://{NODE_ADDRESS}:9464{path}"
            ))
            .finish()
    };
    let log = |run| machine.shell(&format!("cat /var/log/pods/perfns_*/agent/{run}.log")).finish();
    kubelet
        .wait_until("the agent", || log(0).stdout.contains("started") || log(1).status.success());
    assert!(get("/healthz").status.success(), "{}", log(0).stdout);
    kubelet
        .wait_until("the pod's samples", || get("/metrics").stdout.contains(r#"pod="shop-node""#));
    let history = machine.recording_at("/var/lib/perfns");
    kubelet.wait_until("enough of them", || history.samples_so_far().tagged("inner").len() >= 10);
    assert_is_shop(&history.samples_with("--pod prod/shop-node"));
    assert!(get("/discovery").stdout.contains("shop-node"));
}

#[test]
#[ignore = "needs a guest"]
fn a_pod_selects_its_containers_and_follows_their_restarts() {
    let machine = Machine::take();
    let _containerd = Daemon::containerd(&machine);
    let (recorder, pod) = (machine.start("-g --pod prod/shop-node"), "--pod prod/shop-node");
    let agent = Agent::start(
        &machine,
        &mut machine.perfns(&Agent::words(&format!("-F 99 {pod} --container web"))),
    );
    let watcher = machine.perfns(&format!("watch --json -o events {pod}")).start();
    ["prod", "test"].iter().for_each(|namespace| add_shop(&machine, namespace));
    let kubelet = start_kubelet(&machine);

    let processes = |samples: Samples| samples.tagged("inner").values("/pid");
    kubelet.wait_until("the first run", || {
        !processes(machine.recording().samples_so_far()).is_empty()
    });
    let listed = json_lines(&machine.perfns(&format!("ps --json {pod}")).succeed());
    let mut names =
        Vec::from_iter(listed.iter().map(|thread| thread["container_name"].as_str().unwrap()));
    names.sort_unstable();
    assert_eq!(names, ["POD", "web"], "{listed:?}");
    assert!(
        listed.iter().all(|thread| thread["pod_labels"] == json!({ "team": "shop" })),
        "{listed:?}"
    );

    let first = processes(machine.recording().samples_so_far()).pop_first().unwrap();
    machine.sh(&format!("kill -KILL {first}"));
    for recording in [machine.recording(), machine.history()] {
        kubelet.wait_until("the second run", || processes(recording.samples_so_far()).len() == 2);
    }
    agent.stop();
    assert_is_shop(&machine.history().samples());
    assert_is_shop(&machine.stop(recorder).samples());
    watcher.signal(Signal::INT);
    watcher.succeed();
    let events = json_lines(&machine.sh("cat events"));
    let killed = events
        .iter()
        .position(|event| event["signal"] == 9 && event["pid"].as_u64() == first.parse().ok());
    assert!(events[killed.unwrap()..].iter().any(|event| event["program"] == "/app"), "{events:?}");
    assert!(events.iter().all(|event| event["pod_namespace"] != "test"), "{events:?}");
}
