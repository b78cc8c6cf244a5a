//! Programs in other roots and namespaces. A decoy is another program at the path where a
//! careless reader would look.

use perfns_tests::{AS_NOBODY, Bundle, Fixture, Run, Scratch};

#[test]
fn a_host_program_is_named_with_its_callers() {
    let scratch = Scratch::new();
    scratch.install("app", &Fixture::c("burn.c").tag("host"));
    let samples = scratch.record("-g", "./app 200").samples();
    samples.assert_chain("host", &["main"]);
    assert_eq!(samples.of("host").common("/chrooted"), "false");
    assert_eq!(samples.of("host").common("/ns/mnt"), own_namespace(&scratch, "mnt"));
}

#[test]
fn a_chrooted_program_is_not_taken_for_the_hosts() {
    let scratch = with_decoy();
    scratch.burner(&format!("jail{}", scratch.path("app").display()), "inner");
    let samples = scratch.record("", "chroot jail $PWD/app 200").samples();
    samples.assert_named("inner");
    assert_eq!(samples.of("inner").common("/chrooted"), "true");
    assert_eq!(samples.of("inner").common("/root"), scratch.path("jail").to_str().unwrap());
}

#[test]
fn a_program_that_chroots_away_from_its_file_keeps_its_names() {
    let scratch = Scratch::new();
    scratch.install("app", &Fixture::steps());
    scratch.burner(&format!("jail{}", scratch.path("app").display()), "decoy");
    let samples = scratch.record("", "./app burn 100 chroot jail burn 100").samples();
    samples.assert_named("steps");
    let samples = samples.of("steps");
    assert_eq!(samples.first().unwrap().json["chrooted"], false);
    assert_eq!(samples.last().unwrap().json["chrooted"], true);
}

#[test]
fn one_path_names_two_programs_in_two_mount_namespaces() {
    let scratch = with_decoy();
    let script = "unshare -m sh -ec 'mount --bind inner app; ./app 200'; ./app 200";
    let samples = scratch.record("", script).samples();
    samples.assert_named("inner");
    samples.assert_named("decoy");
    assert_ne!(samples.of("inner").common("/ns/mnt"), samples.of("decoy").common("/ns/mnt"));
}

#[test]
fn a_chroot_inside_a_mount_namespace_is_followed() {
    let scratch = Scratch::new();
    scratch.burner("image/app", "inner");
    scratch.burner("jail/app", "decoy");
    let script = "unshare -m sh -ec 'mount --bind image jail; chroot jail /app 200'";
    scratch.record("", script).samples().assert_named("inner");
}

#[test]
fn an_exited_container_has_its_library_and_program_named() {
    let scratch = Scratch::new();
    scratch.install_runtime();
    scratch.install("base/steps", &Fixture::steps());
    scratch.install_libraries("base", "base/steps");
    scratch.install("top/work.so", &Fixture::plugin("inner"));
    scratch.install("base/work.so", &Fixture::plugin("decoy"));
    let samples = scratch.record("-g", "./contain top:base /steps plugin /work.so 200").samples();
    samples.assert_chain("inner", &["run_plugin", "call_plugin"]);
    let samples = samples.of("inner");
    samples.assert_all("the file is /work.so", |sample| sample.leaf().file == "/work.so");
    assert_eq!(samples.common("/ns_pid"), "1");
    assert_ne!(samples.common("/pid"), "1");
    assert_ne!(samples.common("/ns/pid"), own_namespace(&scratch, "pid"));
    assert_eq!(samples.common("/ns/net"), own_namespace(&scratch, "net"));
}

#[test]
fn an_image_that_is_removed_during_the_recording_is_named() {
    let scratch = Scratch::new();
    scratch.install_runtime();
    scratch.burner("image/app", "inner");
    let recording = scratch.record("-g", "./contain image /app 200; rm -r image");
    recording.samples().assert_chain("inner", &["main"]);
}

#[test]
fn a_runc_container_is_named_after_it_has_gone() {
    let scratch = Scratch::new();
    let bundle = Bundle::new(&scratch, "bundle", &["/app", "200"]);
    scratch.burner("bundle/rootfs/app", "inner");
    let recording = scratch.record("-g", &bundle.run());
    scratch.sh("rm -r bundle");
    let samples = recording.samples();
    samples.assert_chain("inner", &["main"]);
    assert_eq!(samples.of("inner").common("/ns_pid"), "1");
    perfns_tests::assert_contains(&recording.read("report --stdio"), "hot_inner");
}

#[test]
fn a_root_on_tmpfs_is_captured_before_it_dies_with_its_namespace() {
    let scratch = with_decoy();
    let script = "mkdir root
        unshare -m sh -ec 'mount -t tmpfs root root; mv inner root/app; chroot root /app 300'";
    scratch.record("", script).samples().assert_named("inner");
}

#[test]
fn a_program_that_enters_an_older_namespace_is_named() {
    let scratch = with_decoy();
    let mut holder =
        scratch.shell("exec unshare -m sh -ec 'mount --bind inner app; exec ./app pause'").start();
    holder.wait_for_pause();
    let pid = holder.pid();
    let samples = scratch.record("", &format!("nsenter -m -t {pid} $PWD/app 200")).samples();
    samples.assert_named("inner");
    assert_eq!(samples.of("inner").common("/ns/mnt"), namespace(&scratch, &pid.to_string(), "mnt"));
}

#[test]
fn attaching_names_a_container_that_is_older_than_the_recording() {
    let scratch = Scratch::new();
    scratch.install_runtime();
    scratch.burner("image/app", "inner");
    let mut runtime = scratch.shell("exec ./contain image /app warm 200").start();
    runtime.wait_for_pause();
    let init = scratch.sh(&format!("pgrep -P {}", runtime.pid()));
    let recorder = scratch.attach(&format!("-g -p {init}"));
    runtime.resume();
    runtime.succeed();
    let recording = scratch.finish_recording(recorder);
    scratch.sh("rm -r image");
    let samples = recording.samples();
    samples.assert_chain("inner", &["main"]);
    assert_eq!(samples.of("inner").common("/pid"), init.trim());
    assert_eq!(samples.of("inner").common("/ns_pid"), "1");
}

#[test]
fn a_rootless_container_is_named() {
    let scratch = with_decoy();
    let script = format!("{AS_NOBODY} unshare -Urm sh -ec 'mount --bind inner app; ./app 200'");
    let samples = scratch.record("", &script).samples();
    samples.assert_named("inner");
    assert_ne!(samples.of("inner").common("/ns/user"), own_namespace(&scratch, "user"));
}

/// Has the program `inner`, and a decoy as `app`.
pub fn with_decoy() -> Scratch {
    let scratch = Scratch::new();
    scratch.burner("inner", "inner");
    scratch.burner("app", "decoy");
    scratch
}

fn namespace(scratch: &Scratch, process: &str, kind: &str) -> String {
    scratch.sh(&format!("stat -L --printf %i /proc/{process}/ns/{kind}"))
}

fn own_namespace(scratch: &Scratch, kind: &str) -> String {
    namespace(scratch, "self", kind)
}
