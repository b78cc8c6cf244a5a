//! The daemons of container engines, and images for them.

use std::ops::Deref;

use perfns_tests::{Recording, Run, Running, Signal, wait_until};
use serde_json::json;

use crate::machine::{GENTLY, Machine};

/// Its folders are in the scratch folder, where no list of usual places has them.
pub struct Daemon<'a> {
    machine: &'a Machine,
    process: Running,
    /// A script that ends its containers.
    clean_up: &'static str,
}

impl<'a> Daemon<'a> {
    /// Runs `script`, and waits until `probe` succeeds.
    pub fn start(machine: &'a Machine, script: &str, probe: &str, clean_up: &'static str) -> Self {
        let process = machine.shell(script).start();
        process.wait_until("the daemon", || machine.shell(probe).finish().status.success());
        Self { machine, process, clean_up }
    }

    /// `setup` runs first, in the shell that becomes dockerd.
    pub fn docker(machine: &'a Machine, setup: &str, flags: &str) -> Self {
        let script = format!(
            "{setup} dockerd --iptables=false --bridge=none --log-level warn --data-root $PWD/docker {flags}"
        );
        let clean_up = "docker ps --all --quiet | xargs --no-run-if-empty docker rm --force";
        Self::start(machine, &script, "test -S /run/docker.sock; docker version", clean_up)
    }

    pub fn containerd(machine: &'a Machine) -> Self {
        let config = format!(
            r#"version = 2
            root = "{0}/containerd/root"
            state = "{0}/containerd/state"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "localhost/pause:1"
            cni.conf_dir = "{0}/containerd/cni"
            containerd.runtimes.runc = {{ runtime_type = "io.containerd.runc.v2", options.SystemdCgroup = true }}"#,
            machine.root().display()
        );
        machine.write("containerd.toml", config);
        let clean_up = "for space in $(ctr namespaces list -q); do
            ctr -n $space tasks list -q | xargs --no-run-if-empty ctr -n $space tasks delete --force
        done";
        let probe = "test -S /run/containerd/containerd.sock; ctr version";
        Self::start(machine, "exec containerd --config containerd.toml", probe, clean_up)
    }
}

impl Deref for Daemon<'_> {
    type Target = Running;

    fn deref(&self) -> &Running {
        &self.process
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let log = self.stderr();
            eprintln!("{}", &log[log.floor_char_boundary(log.len().saturating_sub(2000))..]);
        }
        self.machine.shell(self.clean_up).finish();
        self.signal(Signal::TERM);
        wait_until("the daemon's end", || self.has_exited());
    }
}

impl Machine {
    /// Writes `TAG.tar`, the image `localhost/TAG:1`. It has a `burn.c` of that tag as `/app`.
    pub fn pack_burner(&self, tag: &str) {
        self.burner(&format!("{tag}/app"), tag);
        self.pack_image(tag, &["/app"]);
    }

    /// The same for what is in the folder `name`, which is then removed.
    pub fn pack_image(&self, name: &str, entry_point: &[&str]) {
        let sum = self.sh(&format!(
            "mkdir packing; tar -cf packing/layer.tar -C {name} .; sha256sum packing/layer.tar"
        ));
        let config = json!({
            "architecture": "amd64",
            "os": "linux",
            "config": { "Entrypoint": entry_point },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", &sum[..64])] },
        });
        let manifest = json!([{ "Config": "config.json", "RepoTags": [format!("localhost/{name}:1")], "Layers": ["layer.tar"] }]);
        self.write("packing/config.json", config.to_string());
        self.write("packing/manifest.json", manifest.to_string());
        self.sh(&format!("(cd packing; tar -cf ../{name}.tar *); rm -r packing {name}"));
    }

    /// Starts `record -g -- COMMAND`, with no shell between them.
    pub fn start_client(&self, command: &str) -> Running {
        self.perfns(&format!("record {GENTLY} -g -- {command}")).start()
    }

    #[track_caller]
    pub fn record_client(&self, command: &str) -> Recording<'_> {
        self.finish_recording(self.start_client(command))
    }
}
