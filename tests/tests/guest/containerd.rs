//! Debian's containerd, with its own client.

use perfns_tests::{Samples, assert_contains};

use crate::engine::Daemon;
use crate::machine::Machine;

#[track_caller]
fn assert_is_web(samples: &Samples) {
    samples.assert_chain("inner", &["main"]);
    let found = ["/container_name", "/runtime"].map(|field| samples.of("inner").common(field));
    assert_eq!(found, ["web", "containerd"]);
}

fn with_image(machine: &Machine) -> Daemon<'_> {
    let containerd = Daemon::containerd(machine);
    machine.pack_burner("inner");
    machine.sh("ctr images import inner.tar");
    containerd
}

#[test]
#[ignore = "needs a guest"]
fn run_is_recorded_with_either_driver_and_outlasts_its_image() {
    let machine = Machine::take();
    let _containerd = with_image(&machine);
    let by_systemd = "--runc-binary runc --runc-systemd-cgroup --cgroup system.slice:ctr:web";
    for flags in [by_systemd, ""] {
        let recording =
            machine.record_client(&format!("ctr run --rm {flags} localhost/inner:1 web /app 600"));
        assert_is_web(&recording.samples());
        assert_contains(&recording.messages, "also recorded ctr's container web\n");
    }
    machine.sh("ctr images remove --sync localhost/inner:1");
    assert_is_web(&machine.recording().samples());
}

#[test]
#[ignore = "needs a guest"]
fn exec_restart_and_a_quota_are_followed() {
    let machine = Machine::take();
    let _containerd = with_image(&machine);
    machine.sh("ctr run --detach --null-io --cpus 0.5 localhost/inner:1 web /app 600000");
    let entered = machine.record_client("ctr tasks exec --exec-id job web /app 600");
    assert_is_web(&entered.samples());
    assert_eq!(entered.samples().of("inner").values("/pid").len(), 2);
    assert_contains(&entered.read("report --stdio"), "throttled");

    machine.sh("rm perf.data");
    let recorder = machine.start("-g --container web");
    let processes = || machine.recording().samples_so_far().tagged("inner").values("/pid").len();
    recorder.wait_until("the first run", || processes() == 1);
    machine.sh("ctr tasks delete --force web; ctr tasks start --detach --null-io web");
    recorder.wait_until("the second run", || processes() == 2);
    assert_is_web(&machine.stop(recorder).samples());
}
