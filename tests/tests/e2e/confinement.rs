//! Neither a container nor another user can steer what the recorder reads or writes.

use perfns_tests::{NOBODY, Recording, Run, Scratch, assert_contains};

use crate::jit::{generated, install_jit};

/// The name of a function in the host's files, which no container has.
const SECRET: &str = "hot_secret";
const JIT: &str = "/jit anonymous run code 200";

#[test]
fn a_symlinked_perf_map_or_folder_embeds_no_host_file() {
    let climb = "../".repeat(16);
    for link in [
        "mkdir image/tmp; ln -s $PWD/host/tmp/perf-1.map image/tmp".to_owned(),
        format!("mkdir image/tmp; ln -s {climb}$PWD/host/tmp/perf-1.map image/tmp"),
        "mkdir image/tmp; ln -s /proc/self/cwd/host/tmp/perf-1.map image/tmp".to_owned(),
        "ln -s $PWD/host/tmp image/tmp".to_owned(),
    ] {
        let scratch = with_host_files();
        scratch.sh(&link);
        assert_jit_is_unnamed(&scratch, &scratch.record("", &format!("./contain image {JIT}")));
    }
}

#[test]
fn a_debug_link_that_climbs_out_embeds_no_host_file() {
    let scratch = with_host_files();
    // objcopy keeps only a link's last part, so the slashes go in afterwards.
    let link = format!("{}{}", "../".repeat(8), scratch.path("host/app.debug").display());
    let disguised = link.replace('/', "@");
    scratch.sh(&format!(
        "cp host/app.debug {disguised}
        objcopy --strip-all --add-gnu-debuglink={disguised} {disguised} image/app; rm {disguised}
        sed -i 's|{disguised}|{link}|' image/app"
    ));
    assert_contains(&scratch.sh("readelf -p .gnu_debuglink image/app"), &link);
    let recording = scratch.record("", "./contain image /app 200");
    recording.samples().assert_unnamed("secret", "stripped");
    assert_nothing_leaked(&scratch, &recording);
}

#[test]
fn an_overmounted_proc_embeds_no_host_file() {
    let scratch = with_host_files();
    scratch.sh("mkdir -p image/proc fake/1/task; ln -s $PWD/host fake/1/root
        ln -s .. fake/1/task/1; ln -s 1 fake/self");
    let script = format!(
        "unshare -mpf sh -ec 'mount --bind fake image/proc; mount --bind fake /proc
            exec chroot image {JIT}'"
    );
    assert_jit_is_unnamed(&scratch, &scratch.record("", &script));
}

#[test]
fn an_output_that_another_user_owns_or_has_symlinked_is_refused() {
    for (trap, output) in [
        ("touch trap", "trap"),
        ("ln -s victim/file trap", "trap"),
        ("ln -s victim/new trap", "trap"),
        ("ln -s victim trap", "trap/file"),
    ] {
        assert_refused(trap, &format!("record -o {output} -- touch ran"));
        assert_refused(trap, &format!("watch -o {output} -- touch ran"));
    }
}

#[test]
fn a_store_that_another_user_owns_or_has_symlinked_is_refused() {
    for (trap, store) in
        [("mkdir trap", "trap"), ("ln -s victim trap", "trap"), ("ln -s victim trap", "trap/store")]
    {
        assert_refused(trap, &format!("record --store {store} -- touch ran"));
    }
}

/// `trap` makes a file of that name, which is then given to another user.
#[track_caller]
fn assert_refused(trap: &str, words: &str) {
    let scratch = Scratch::new();
    scratch.write("victim/file", "precious");
    scratch.sh(&format!("{trap}; chown -h {NOBODY} trap"));
    let finished = scratch.perfns(words).finish();
    assert_eq!(finished.status.code(), Some(1), "{trap}; {words}: {finished:?}");
    assert_contains(&finished.stderr, "another user");
    assert_eq!(scratch.sh("ls -A victim; cat victim/file"), "file\nprecious");
    assert!(!scratch.path("ran").exists(), "the command ran");
}

fn with_host_files() -> Scratch {
    let scratch = Scratch::new();
    install_jit(&scratch);
    scratch.burner("host/app.debug", "secret");
    scratch.write("host/tmp/perf-1.map", format!("20000000 100 {SECRET}\n"));
    scratch
}

#[track_caller]
fn assert_jit_is_unnamed(scratch: &Scratch, recording: &Recording) {
    generated(&recording.samples(), "code").assert_stacks_start_with(&["[unknown]"]);
    assert_nothing_leaked(scratch, recording);
}

#[track_caller]
fn assert_nothing_leaked(scratch: &Scratch, recording: &Recording) {
    assert!(!recording.read("script").contains(SECRET));
    let search = scratch.shell(&format!("grep -rl {SECRET} perf.data home")).finish();
    assert_eq!(search.status.code(), Some(1), "{search:?}");
}
