//! The packaged unit, under a real systemd.

use perfns_tests::{Cgroup, Fixture, Run, binary};

use crate::machine::Machine;

const UNIT: &str = include_str!("../../../packaging/perfns.service");
/// systemd runs as the first process of a container, and knows no units but the test's.
const BOOT: &str = "mount -t tmpfs run /run; mount -t tmpfs cover /sys/fs/cgroup
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    export container=test SYSTEMD_UNIT_PATH=$PWD/units SYSTEMD_GENERATOR_PATH=$PWD/none
    exec /lib/systemd/systemd --system --unit=job.service --default-standard-output=null";
/// Starting waits for the agent's ready message.
const JOB: &str = "systemctl start perfns
    ./contain image /app 1500
    rm -r image
    systemctl reload perfns
    systemctl show --property WatchdogTimestampMonotonic --value perfns > watchdog
    systemctl stop perfns
    ! systemctl is-failed perfns";

#[test]
#[ignore = "needs a guest"]
fn the_hardened_service_starts_names_a_container_reloads_and_stops() {
    let machine = Machine::take();
    let (folder, program) = (machine.root().display(), binary().display().to_string());
    machine.install_image(&Fixture::burner("inner"));
    machine.write("agent.toml", "freq = 99\n");
    let unit = UNIT
        .replace("/usr/bin/perfns-user", &program)
        .replace("/etc/perfns/agent.toml", &format!("{folder}/agent.toml"))
        .replace("[Service]", &format!("[Service]\nStandardError=append:{folder}/log"));
    machine.write("units/perfns.service", unit);
    machine.write("units/sysinit.target", "[Unit]\n");
    machine.write("job", JOB);
    let job = "ExecStart=/bin/sh -c 'sh -e job >> log 2>&1 && touch passed; touch done'";
    machine.write("units/job.service", format!("[Service]\nWorkingDirectory={folder}\n{job}\n"));

    let cgroup = Cgroup::new(&machine);
    let unshare = "unshare --cgroup --pid --mount-proc --kill-child";
    let boot = format!("{}; exec {unshare} sh -ec '{BOOT}'", cgroup.enter());
    let systemd = machine.shell(&boot).start();
    systemd.wait_until("the job's end", || machine.path("done").exists());
    assert!(machine.path("passed").exists(), "{}", machine.sh("cat log"));
    assert_ne!(machine.sh("cat watchdog").trim(), "0");
    machine.recording_at("/var/lib/perfns").samples().assert_chain("inner", &["main"]);
}
