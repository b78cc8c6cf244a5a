//! Stripped programs, whose names are somewhere else.

use perfns_tests::{Fixture, Recording, Run, Samples, Scratch, assert_contains};

use crate::symbols::record_image;

const BY_BUILD_ID: &str = r"id=$(readelf -n app.debug | sed -n 's/.*Build ID: \(..\)/\1\//p')
    install -D app.debug image/usr/lib/debug/.build-id/$id.debug";
const ADD_LINK: &str = "objcopy --add-gnu-debuglink=app.debug image/app";

#[test]
fn a_debug_link_is_followed_inside_the_container() {
    for folder in ["image", "image/.debug", "image/usr/lib/debug"] {
        check_named("", &format!("{ADD_LINK}; install -D -t {folder} app.debug"));
    }
}

#[test]
fn a_debug_link_is_enough_without_a_build_id() {
    check_named("-Wl,--build-id=none", &format!("{ADD_LINK}; cp app.debug image"));
}

#[test]
fn the_build_id_folder_is_searched_inside_the_container() {
    check_named("", BY_BUILD_ID);
}

#[test]
fn mini_debug_info_is_read() {
    check_named(
        "",
        "strip --strip-debug app.debug; xz app.debug
        objcopy --add-section .gnu_debugdata=app.debug.xz image/app",
    );
}

#[test]
fn another_programs_debug_file_is_refused() {
    for flags in ["-g", "-g -Wl,--build-id=none"] {
        let scratch = with_stripped_image(flags);
        scratch.sh(ADD_LINK);
        scratch.install("image/app.debug", &Fixture::burner("decoy").flags(flags));
        record_image(&scratch).samples().assert_unnamed("inner", "stripped");
    }
}

#[test]
fn compressed_debug_sections_give_source_lines() {
    for method in ["zlib", "zstd"] {
        let scratch = with_stripped_image("");
        scratch.sh(&format!("objcopy --compress-debug-sections={method} app.debug; {BY_BUILD_ID}"));
        assert_contains(&record_image(&scratch).read("script -F +srcline"), "spin.h:");
    }
}

#[test]
fn symbol_dir_adds_names_afterwards_by_build_id() {
    let scratch = with_stripped_image("");
    let recording = record_unnamed(&scratch);
    scratch.burner("symbols/app", "decoy");
    recording.samples_with("--symbol-dir symbols").assert_unnamed("inner", "stripped");
    scratch.sh("install -D app.debug symbols/deep/any-name");
    recording.samples_with("--symbol-dir symbols").assert_chain("inner", &["main"]);
    assert_contains(&recording.read("report --stdio --symbol-dir symbols"), "hot_inner");
}

#[test]
fn debuginfod_adds_names_at_report_time() {
    const URL: &str = "http://127.0.0.1:8002";
    let scratch = with_stripped_image("");
    record_unnamed(&scratch);
    // The server listens on every address, so it gets a network that has only loopback.
    let serve = "mkdir served; mv app.debug served; exec unshare -n sh -ec '
        ip link set lo up; echo paused; exec debuginfod -p 8002 -d :memory: -F served'";
    let server = scratch.shell(serve).start().paused();
    let network = format!("--net=/proc/{}/ns/net", server.pid());
    let build_id = scratch.sh("readelf -n served/app.debug | sed -n 's/.*Build ID: //p'");
    let mut probe = scratch
        .shell(&format!("rm -rf probe; nsenter {network} debuginfod-find debuginfo {build_id}"));
    probe.env("DEBUGINFOD_URLS", URL).env("DEBUGINFOD_CACHE_PATH", scratch.path("probe"));
    server.wait_until("the server's scan", || probe.finish().status.success());

    let mut script = scratch.perfns_under(&["nsenter", &network], "script --json");
    Samples::parse(&script.env("DEBUGINFOD_URLS", URL).succeed()).assert_chain("inner", &["main"]);
}

#[test]
fn debuginfod_takes_a_folder_and_fedoras_words_and_remembers_a_miss() {
    let scratch = with_stripped_image("");
    let recording = record_unnamed(&scratch);
    let names = |urls: &str| {
        Samples::parse(&recording.reader("script --json").env("DEBUGINFOD_URLS", urls).succeed())
    };
    let mut server =
        scratch.shell("exec /usr/bin/python3 -u -m http.server --bind 127.0.0.1 -d home 0");
    let server = server.start();
    server.wait_until("its address", || server.stdout().contains(')'));
    let url = server.stdout().split(['(', ')']).nth(1).unwrap().to_owned();
    let requests = [(); 2].map(|()| {
        names(&url).assert_unnamed("inner", "stripped");
        server.stderr().matches("GET /buildid").count()
    });
    assert!(requests[0] > 0 && requests[1] == requests[0], "{requests:?}");

    scratch.sh("install -D app.debug served/buildid/$(readelf -n app.debug | sed -n 's/.*Build ID: //p')/debuginfo");
    let urls = format!("ima:enforcing file://{} ima:ignore", scratch.path("served").display());
    names(&urls).assert_chain("inner", &["main"]);
}

/// `image/app` is stripped, and its debug file is `app.debug`, outside the image.
fn with_stripped_image(flags: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.install_image(&Fixture::burner("inner").flags("-g").flags(flags));
    scratch.sh("objcopy --only-keep-debug image/app app.debug; strip image/app");
    scratch
}

#[track_caller]
fn check_named(flags: &str, arrange: &str) {
    let scratch = with_stripped_image(flags);
    scratch.sh(&format!("{arrange}; rm app.debug*"));
    record_image(&scratch).samples().assert_chain("inner", &["main"]);
}

fn record_unnamed(scratch: &Scratch) -> Recording<'_> {
    let recording = record_image(scratch);
    recording.samples().assert_unnamed("inner", "stripped");
    recording
}
